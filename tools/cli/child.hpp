#pragma once

#include <sys/types.h>

#include <functional>

#include "cli/command.hpp"

namespace dapple::tool {

// A forked copy of this process, which runs one function and never outlives its owner. Make it
// before any adapter is open: a provider's threads do not survive fork().
class Child {
 public:
  // The function's result is the child's exit status.
  explicit Child(const std::function<int()>& work);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { finish(Seconds(0)); }

  [[nodiscard]] pid_t pid() const { return pid_; }
  // Waits for the end, kills the child after `patience`, and gives its status as waitpid() does.
  int finish(Seconds patience);

 private:
  pid_t pid_ = 0;
  int status_ = 0;
};

}  // namespace dapple::tool
