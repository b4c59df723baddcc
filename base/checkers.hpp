// Tells the tools that a program may run under what they cannot see for themselves.
#pragma once

#include <cstddef>

// valgrind's memcheck. Without it, each call is a few instructions that do nothing.
namespace dapple::memcheck {

// Another process may write these bytes at any time, so they never count as uninitialised.
void written_by_peer(const void* start, std::size_t size) noexcept;

// A block inside a larger one from malloc, which would otherwise count as possibly lost.
void allocated(const void* start, std::size_t size) noexcept;
void freed(const void* start) noexcept;

}  // namespace dapple::memcheck
