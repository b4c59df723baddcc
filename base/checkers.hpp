// Tells the tools that a program may run under what they cannot see for themselves.
#pragma once

#include <cstddef>

// valgrind's memcheck. Without it, each call is a few instructions that do nothing.
namespace dapple::memcheck {

// Another process may write these bytes at any time, so they never count as uninitialised.
void written_by_peer(const void* start, std::size_t size) noexcept;

bool is_running() noexcept;

// For a system call that names memory without using it, which memcheck would report.
class Unchecked {
 public:
  Unchecked() noexcept;
  Unchecked(const Unchecked&) = delete;
  Unchecked& operator=(const Unchecked&) = delete;
  ~Unchecked();
};

// A block inside a larger one from malloc, which would otherwise count as possibly lost.
void allocated(const void* start, std::size_t size) noexcept;
void freed(const void* start) noexcept;

}  // namespace dapple::memcheck

// The program's ThreadSanitizer. It sees our calls of memcpy, free, recv and close, but not the
// atomic operations that order them, so it would report races that are not there.
namespace dapple::tsan {

// Whether the program has that sanitizer and this library was built without it.
bool needs_hints() noexcept;

// For a DAT call, or the life of one of our threads. The sanitizer ignores accesses in this scope,
// as it would an adapter's DMA, and orders the scope's start before the end of every later one.
class InsideProvider {
 public:
  InsideProvider() noexcept;
  InsideProvider(const InsideProvider&) = delete;
  InsideProvider& operator=(const InsideProvider&) = delete;
  ~InsideProvider();
};

}  // namespace dapple::tsan
