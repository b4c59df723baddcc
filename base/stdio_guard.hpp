#pragma once

namespace dapple {

// Keeps descriptors 0, 1 and 2 from being handed out in a scope, even if the program has closed
// them: its next printf would otherwise go into our socket or shared memory. It keeps errno, and
// costs one system call.
//
// runtime/descriptor_calls.cpp holds one for the plain calls, such as socket() and open(). Hold one
// yourself around syscall(), and around a library call that makes descriptors inside.
class StdioGuard {
 public:
  StdioGuard() noexcept;
  StdioGuard(const StdioGuard&) = delete;
  StdioGuard& operator=(const StdioGuard&) = delete;
  ~StdioGuard();
};

}  // namespace dapple
