// Decides who places an eager write: the target, from the ring, or the writer, which has taken it
// back ("recalled" it). Exactly one of them does, even if the target is stopped half way through.
//
// Eager writes are numbered from 0. Each side writes one word, fences, and reads the other's:
//
//   target: Claim::word  = {n, its thread}    then gives way if the recall word has changed
//   writer: recall word  = {count, locked}    then waits while a claim names a thread
//
// A claim costs the target no cache miss, since the writer reads it only when it is tired of
// waiting. The claim, the check and the copy are one restartable sequence (rseq(2)): if the thread
// is switched out in the middle, the kernel sends it to an abort handler, not back into the copy.
// So when /proc shows it suspended in there, the writer knows that the copy will never go on.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <optional>

#include "device/soft/cursor.hpp"

namespace dapple::device::soft {

struct Claim {
  // High half: the next write to place, modulo 2^32. Low half: the thread that is at it, or 0.
  std::atomic<std::uint64_t> word;
  // In the target's address space: the code that holds a claim, and the instruction that follows
  // the store of the write's last word.
  std::atomic<std::uint64_t> code_start;
  std::atomic<std::uint64_t> code_placed;
};

// Bit 0: locked. The rest: writes before this number are not the target's to place.
using RecallWord = std::atomic<std::uint64_t>;

// Whether this process can be the target of eager writes. It needs x86-64, and a C library that has
// registered its threads for restartable sequences, which valgrind prevents.
bool can_place_eager_writes() noexcept;

// The target's side.
class EagerPlacer {
 public:
  enum class Turn : std::uint8_t { ours, recalled, undecided };

  EagerPlacer(Claim& claim, const RecallWord& recall, pid_t process)
      : claim_(claim), recall_(recall), process_(process) {}

  // Whose the next write is.
  Turn look() noexcept {
    seen_ = recall_.load(std::memory_order_acquire);
    if ((seen_ & 1) != 0) return Turn::undecided;
    return seen_ >> 1 > next_ ? Turn::recalled : Turn::ours;
  }
  // After Turn::ours. False if it was interrupted, and must look() again.
  bool place(std::byte* to, const std::byte* from, std::uint32_t size) noexcept;
  // After Turn::recalled.
  void skip() noexcept { ++next_; }

 private:
  Claim& claim_;
  const RecallWord& recall_;
  pid_t process_;
  std::uint64_t seen_ = 0;
  std::uint64_t next_ = 0;
};

// The writer's side.
class EagerRecaller {
 public:
  EagerRecaller(const Claim& claim, RecallWord& recall, pid_t target)
      : claim_(claim), recall_(recall), target_(target) {}

  // How many of the `count` writes from number `first` on the target has placed.
  [[nodiscard]] std::uint32_t placed(std::uint64_t first, std::uint32_t count) const noexcept;
  // The same, having shut the target out until unlock(). Empty, and not locked, if the target is
  // placing one of them and may go on.
  std::optional<std::uint32_t> lock(std::uint64_t first, std::uint32_t count) noexcept;
  // The target is to skip whatever it has not placed before write number `next`.
  void unlock(std::uint64_t next) noexcept { recall_.store(next << 1, std::memory_order_release); }

 private:
  const Claim& claim_;
  RecallWord& recall_;
  pid_t target_;
};

}  // namespace dapple::device::soft
