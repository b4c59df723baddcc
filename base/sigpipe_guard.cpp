#include "base/sigpipe_guard.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

namespace dapple {
namespace {

sigset_t only_sigpipe() noexcept {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGPIPE);
  return signals;
}

// Returns whether it was blocked before.
bool mask_sigpipe(int how) noexcept {
  const sigset_t signals = only_sigpipe();
  sigset_t previous;
  ::pthread_sigmask(how, &signals, &previous);
  return ::sigismember(&previous, SIGPIPE) == 1;
}

bool sigpipe_is_pending() noexcept {
  sigset_t pending;
  return ::sigpending(&pending) == 0 && ::sigismember(&pending, SIGPIPE) == 1;
}

}  // namespace

// A signal that was not blocked cannot have been pending, which saves a system call.
SigpipeGuard::SigpipeGuard() noexcept
    : was_blocked_(mask_sigpipe(SIG_BLOCK)), was_pending_(was_blocked_ && sigpipe_is_pending()) {}

SigpipeGuard::~SigpipeGuard() {
  const int saved_errno = errno;
  if (!was_pending_) {
    const sigset_t signals = only_sigpipe();
    const timespec no_wait{};
    // Not sigtimedwait(), which is a cancellation point: posts run with cancellation enabled.
    ::syscall(SYS_rt_sigtimedwait, &signals, nullptr, &no_wait, _NSIG / CHAR_BIT);
  }
  if (!was_blocked_) mask_sigpipe(SIG_UNBLOCK);
  errno = saved_errno;
}

}  // namespace dapple
