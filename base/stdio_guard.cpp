#include "base/stdio_guard.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <mutex>
#include <utility>

#include "base/cancel_state.hpp"

namespace dapple {
namespace {

// A closed number is held by an O_PATH descriptor, on which reads and writes fail with EBADF just
// as they did. The guards of all threads share these placeholders, and the last one closes them.
struct Placeholders {
  std::mutex mutex;
  int guards = 0;
  std::array<bool, 3> held{};
};
constinit Placeholders placeholders;

bool any_stdio_is_closed() noexcept {
  std::array<pollfd, 3> stdio{{{STDIN_FILENO, 0, 0}, {STDOUT_FILENO, 0, 0}, {STDERR_FILENO, 0, 0}}};
  return ::poll(stdio.data(), stdio.size(), 0) < 0 ||
         std::any_of(stdio.begin(), stdio.end(),
                     [](const pollfd& each) { return (each.revents & POLLNVAL) != 0; });
}

void open_placeholders() noexcept {
  for (std::size_t tries = 0; tries < placeholders.held.size(); ++tries) {
    // Not open(), which takes a guard itself.
    const auto number = static_cast<int>(::syscall(SYS_openat, AT_FDCWD, "/", O_PATH | O_CLOEXEC));
    if (number > STDERR_FILENO) ::close(number);
    if (number < 0 || number > STDERR_FILENO) return;
    placeholders.held[static_cast<std::size_t>(number)] = true;
  }
}

void close_placeholders() noexcept {
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    if (!std::exchange(placeholders.held[static_cast<std::size_t>(number)], false)) continue;
    // Meanwhile the program may have put a file of its own there, with dup2.
    const int flags = ::fcntl(number, F_GETFL);
    if (flags >= 0 && (flags & O_PATH) != 0) ::close(number);
  }
}

// The threads that held guards do not exist in a child.
[[gnu::constructor]] void drop_placeholders_at_fork() {
  ::pthread_atfork(nullptr, nullptr, [] {
    close_placeholders();
    std::construct_at(&placeholders);
  });
}

}  // namespace

StdioGuard::StdioGuard() noexcept {
  const int saved_errno = errno;
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  const std::lock_guard lock(placeholders.mutex);
  ++placeholders.guards;
  if (any_stdio_is_closed()) open_placeholders();
  errno = saved_errno;
}

StdioGuard::~StdioGuard() {
  const int saved_errno = errno;
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  const std::lock_guard lock(placeholders.mutex);
  if (--placeholders.guards == 0) close_placeholders();
  errno = saved_errno;
}

}  // namespace dapple
