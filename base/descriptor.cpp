#include "base/descriptor.hpp"

#include "base/checkers.hpp"
#include "base/newer_linux.hpp"
#include "base/stdio_guard.hpp"

namespace dapple {

Descriptor open_process(pid_t process) {
  // valgrind 3.19 does not know the call, and prints five lines to say so.
  if (memcheck::is_running()) return {};
  const StdioGuard stdio;
  return Descriptor(static_cast<int>(::syscall(SYS_pidfd_open, process, 0)));
}

}  // namespace dapple
