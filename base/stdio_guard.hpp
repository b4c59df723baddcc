#pragma once

namespace dapple {

// Keeps descriptors 0, 1 and 2 from being handed out in a scope, even if the program has closed
// them: its next printf would otherwise go into our socket or shared memory. Hold one around every
// call that makes a descriptor, a library's included. It keeps errno, and costs one system call.
class StdioGuard {
 public:
  StdioGuard() noexcept;
  StdioGuard(const StdioGuard&) = delete;
  StdioGuard& operator=(const StdioGuard&) = delete;
  ~StdioGuard();
};

// Makes one such call.
template <typename Call>
auto above_stdio(Call call) {
  const StdioGuard guard;
  return call();
}

}  // namespace dapple
