#include "cli/child.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>
#include <thread>

#include "cli/text.hpp"

namespace dapple::tool {

Child::Child(const std::function<int()>& work) {
  // If our parent left SIGCHLD ignored, the status would be lost.
  (void)std::signal(SIGCHLD, SIG_DFL);
  (void)std::fflush(nullptr);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (pid_ > 0) return;

  int status = kExitFailure;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    if (getppid() == parent) status = work();
  } catch (const std::exception& error) {
    complain(error.what());
  }
  (void)std::fflush(nullptr);
  _exit(status);
}

int Child::finish(Seconds patience) {
  const auto give_up = std::chrono::steady_clock::now() + patience;
  while (pid_ > 0 && waitpid(pid_, &status_, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() >= give_up) kill(pid_, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  pid_ = 0;
  return status_;
}

}  // namespace dapple::tool
