#pragma once

#include <cstddef>

namespace dapple::device::soft {

// Starts taking ownership of a cache line. Any address is harmless, mapped or not.
[[gnu::always_inline]] inline void prefetch_for_write(const void* line) noexcept {
#ifdef __x86_64__
  // The builtin gives a read prefetch unless the build names a recent processor.
  asm volatile("prefetchw (%0)" : : "r"(line));
#else
  __builtin_prefetch(line, 1);
#endif
}

// On AMD's cores that prefetch does nothing for a line that another core holds too. Stores to such
// lines then wait their turns, one crossing each.
inline bool prefetch_skips_shared_lines() noexcept {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

}  // namespace dapple::device::soft
