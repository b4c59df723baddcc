// The linker sends here every call of ours, Asio's or libstdc++'s that makes a descriptor, so that
// no call site can forget the guard. base/CMakeLists.txt lists the same names.
#include <fcntl.h>
#include <sys/socket.h>

#include <cstdarg>

#include "base/stdio_guard.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names
#define DAPPLE_ABOVE_STDIO(name, parameters, arguments) \
  extern "C" int __real_##name parameters;              \
  extern "C" int __wrap_##name parameters {             \
    const dapple::StdioGuard guard;                     \
    return __real_##name arguments;                     \
  }

DAPPLE_ABOVE_STDIO(accept4, (int a, sockaddr* b, socklen_t* c, int d), (a, b, c, d))
DAPPLE_ABOVE_STDIO(epoll_create1, (int a), (a))
DAPPLE_ABOVE_STDIO(eventfd, (unsigned a, int b), (a, b))
DAPPLE_ABOVE_STDIO(memfd_create, (const char* a, unsigned b), (a, b))
DAPPLE_ABOVE_STDIO(pipe2, (int* a, int b), (a, b))
DAPPLE_ABOVE_STDIO(socket, (int a, int b, int c), (a, b, c))
DAPPLE_ABOVE_STDIO(timerfd_create, (int a, int b), (a, b))

extern "C" int __real_open(const char* path, int flags, ...);
extern "C" int __wrap_open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  const dapple::StdioGuard guard;
  return __real_open(path, flags, mode);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
