#include "device/soft/shm/thread_state.hpp"

#include <fcntl.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <string_view>

#include "base/cancel_state.hpp"
#include "base/descriptor.hpp"

namespace dapple::device::soft {
namespace {

// One of a thread's files in /proc, read without allocating.
class TaskFile {
 public:
  TaskFile(pid_t process, std::uint32_t thread, const char* name) noexcept {
    if (process == 0) return;
    // A poll or a post can get here.
    const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
    static_cast<void>(
        std::snprintf(text_.data(), text_.size(), "/proc/%d/task/%u/%s", process, thread, name));
    const Descriptor file(::open(text_.data(), O_RDONLY | O_CLOEXEC));
    const ssize_t size = file ? ::read(file.get(), text_.data(), text_.size()) : -1;
    gone_ = size < 0 && (errno == ENOENT || errno == ESRCH);
    size_ = size < 0 ? 0 : static_cast<std::size_t>(size);
  }

  [[nodiscard]] bool gone() const { return gone_; }
  [[nodiscard]] std::string_view text() const { return {text_.data(), size_}; }
  // What follows the last `separator`, if there is one.
  [[nodiscard]] std::string_view after_last(std::string_view separator) const {
    const std::size_t at = text().rfind(separator);
    return at == std::string_view::npos ? std::string_view() : text().substr(at + separator.size());
  }

 private:
  std::array<char, 512> text_{};
  std::size_t size_ = 0;
  bool gone_ = false;
};

}  // namespace

bool is_stopped_or_gone(pid_t process, std::uint32_t thread) noexcept {
  const TaskFile status(process, thread, "stat");
  // The state follows the name, which is in brackets and may hold anything.
  if (status.gone() || status.after_last(") ").find_first_of("TtZX") == 0) return true;
  // A cgroup's freezer shows only in where the thread sleeps. The second version's may be inlined.
  const TaskFile place(process, thread, "wchan");
  return place.text() == "get_signal" || place.text() == "do_freezer_trap" ||
         place.text() == "__refrigerator";
}

// proc(5): the file holds "running", or numbers that end with the program counter. The kernel gives
// those only once the thread has been switched out (wait_task_inactive in task_current_syscall).
std::optional<std::uint64_t> suspended_at(pid_t process, std::uint32_t thread) noexcept {
  const TaskFile call(process, thread, "syscall");
  const std::string_view digits = call.after_last(" 0x");
  std::uint64_t address = 0;
  const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), address, 16);
  return parsed.ec == std::errc() ? std::optional(address) : std::nullopt;
}

}  // namespace dapple::device::soft
