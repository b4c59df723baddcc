#pragma once

#include <csignal>

namespace dapple {

// Discards any SIGPIPE that this thread's system calls raise in a scope, for those that have no
// MSG_NOSIGNAL: a write to stderr, or a call into a driver that sends on a socket. It keeps errno.
class SigpipeGuard {
 public:
  SigpipeGuard() noexcept;
  SigpipeGuard(const SigpipeGuard&) = delete;
  SigpipeGuard& operator=(const SigpipeGuard&) = delete;
  ~SigpipeGuard();

 private:
  bool was_blocked_;
  bool was_pending_;  // the program's own, which must stay
};

}  // namespace dapple
