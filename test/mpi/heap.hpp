// The program's own allocator, as old MPI libraries bring to learn when pages are given back.
// It was written before C11, so it has no aligned_alloc, and its free knows only its own blocks.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dapple::test {

// Freeing a block of this size or more gives its pages back. Its address is used again.
inline constexpr std::size_t kUnmapFrom = std::size_t{128} * 1024;

// Differs between two allocations at one address, unless they are sure to have the same pages.
[[nodiscard]] std::uint64_t mapping_of(const void* allocation);

}  // namespace dapple::test
