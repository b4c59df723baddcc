// Everything that the soft device does differently from one processor to another. Each choice has
// a variable that overrides it, so that any machine can run it both ways.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace dapple::device::soft {

struct Tuning {
  // DAPL_SHM_PREFETCH. Take ownership of a shared cache line before it is written.
  bool prefetch = true;
  // DAPL_SHM_HAND_BACK. On AMD's cores that prefetch does nothing for a line that another core
  // holds too, and stores to such lines wait their turns. So the ring uses stores to move lines.
  bool hand_back_lines = false;
  // DAPL_SPLIT_COPIES. On AMD's Zen 3, `rep movsb` is twenty times slower when the target lies 1
  // to 31 bytes further into its page than the source. Such copies do without it.
  bool split_aliased_copies = true;
  // DAPL_SHM_EAGER. Whether small RDMA operations use the ring. Unset, EagerPolicy decides.
  std::optional<bool> eager_rdma = std::nullopt;
  // DAPL_SHM_PLACE. Whether receives are advertised to their senders. Unset, WatchDetector decides.
  std::optional<bool> place_sends = std::nullopt;
};

// Written once, before the process has a soft adapter.
inline constinit Tuning tuning;

// Fills in `tuning`, on the first call that succeeds. Throws Error for a bad value.
void load_tuning();

// Starts taking ownership of a cache line. Any address is harmless, mapped or not.
[[gnu::always_inline]] inline void prefetch_for_write(const void* line) noexcept {
  if (!tuning.prefetch) return;
#ifdef __x86_64__
  // The builtin gives a read prefetch unless the build names a recent processor.
  asm volatile("prefetchw (%0)" : : "r"(line));
#else
  __builtin_prefetch(line, 1);
#endif
}

inline void prefetch_for_read(const void* line) noexcept {
  if (tuning.prefetch) __builtin_prefetch(line);
}

// Whether a copy should keep away from `rep movsb`.
inline bool is_aliased_copy(const void* to, const void* from) noexcept {
  constexpr std::uintptr_t kPage = 4096;
  constexpr std::uintptr_t kSlowDistances = 31;
  const std::uintptr_t distance =
      reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  return (distance - 1) % kPage < kSlowDistances && tuning.split_aliased_copies;
}

}  // namespace dapple::device::soft
