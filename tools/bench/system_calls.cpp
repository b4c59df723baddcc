#include "system_calls.hpp"

#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <set>
#include <system_error>

namespace dapple::bench {
namespace {

[[noreturn]] void trace(pid_t child, std::atomic<std::uint64_t>& count) {
  constexpr long kOptions = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL;
  std::set<pid_t> in_call;  // a thread stops on its way in, and on its way out
  for (;;) {
    int status = 0;
    const pid_t thread = ::waitpid(-1, &status, __WALL);
    if (thread < 0 || (thread == child && !WIFSTOPPED(status))) {
      ::_exit(thread == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1);
    }
    if (!WIFSTOPPED(status)) continue;
    const int cause = WSTOPSIG(status);
    long signal = 0;
    if (cause == (SIGTRAP | 0x80)) {
      if (in_call.erase(thread) == 0) {
        in_call.insert(thread);
        ++count;
      }
    } else if (cause == SIGSTOP) {  // each thread's first stop
      ::ptrace(PTRACE_SETOPTIONS, thread, nullptr, kOptions);
    } else if (cause != SIGTRAP) {
      signal = cause;
    }
    ::ptrace(PTRACE_SYSCALL, thread, nullptr, signal);
  }
}

}  // namespace

const std::atomic<std::uint64_t>* count_system_calls() {
  using Count = std::atomic<std::uint64_t>;
  void* shared =
      ::mmap(nullptr, sizeof(Count), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const pid_t child = shared == MAP_FAILED ? -1 : ::fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "starting a tracer");
  auto* count = static_cast<Count*>(shared);
  if (child != 0) trace(child, *count);
  if (::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) return nullptr;
  ::raise(SIGSTOP);
  return count;
}

}  // namespace dapple::bench
