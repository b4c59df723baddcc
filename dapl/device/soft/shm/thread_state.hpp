// Naming our thread to a peer, and asking the kernel what a peer's thread is doing.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <optional>

namespace dapple::device::soft {

// gettid is a system call, which glibc 2.28 does not wrap. The cache notes the process too, since a
// fork copies it.
inline std::uint32_t current_thread_id(pid_t process) noexcept {
  struct Known {
    pid_t process;
    pid_t thread;
  };
  [[gnu::tls_model("initial-exec")]] static thread_local Known known{};
  if (known.process != process) [[unlikely]] {
    known = {process, static_cast<pid_t>(::syscall(SYS_gettid))};
  }
  return static_cast<std::uint32_t>(known.thread);
}

// To both of these, a `process` of 0 is one in another PID namespace, of which nothing is known.

// Whether the thread is stopped, frozen or gone, and so certainly not in the middle of a system
// call.
bool is_stopped_or_gone(pid_t process, std::uint32_t thread) noexcept;

// The next instruction of a thread that is off its processor and not waiting for one: stopped,
// frozen or blocked. Empty if it can run, or if we may not know.
std::optional<std::uint64_t> suspended_at(pid_t process, std::uint32_t thread) noexcept;

}  // namespace dapple::device::soft
