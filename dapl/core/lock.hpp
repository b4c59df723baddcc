#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>

#include "base/assert.hpp"
#include "base/cache_lines.hpp"
#include "base/relax.hpp"

namespace dapple::core {

// Uncontended, this costs one atomic step to take and a plain store to drop: a fence on release
// would wait for the stores that the holder just made to shared memory.
class alignas(kCacheLine) Lock {
 public:
  // When a contender gets the lock from a holder that takes it again and again.
  enum class Turn : std::uint8_t {
    next,
    // For holds that are full of system calls: changing hands at each would cost as much again.
    soon,
  };

  explicit Lock(Turn turn = Turn::next) : turn_(turn) {}

  [[nodiscard]] bool try_lock() noexcept {
    if ((held_.fetch_or(1, std::memory_order_acquire) & 1) != 0) return false;
    note_owner();
    return true;
  }
  void lock() noexcept {
    DAPPLE_ASSERT(!is_mine());
    if (!try_lock()) [[unlikely]] {
      contend();
    }
  }
  void unlock() noexcept {
    if (release() != 0) [[unlikely]] {
      make_way();
    }
  }

  // The first half of unlock(). It gives zero unless somebody is waiting, who without the second
  // half may sleep on for up to a few milliseconds.
  [[nodiscard]] std::uint32_t release() noexcept {
    DAPPLE_ASSERT(is_mine());
    if constexpr (kAssertions) owner_.store({}, std::memory_order_relaxed);
    held_.store(0, std::memory_order_release);
    return contender_.load(std::memory_order_relaxed);
  }
  // Wakes the first contender and, if its turn has come, returns only once it has had it. So
  // polling flat out starves nobody.
  void make_way() noexcept;

  // Whether a contender's turn has come.
  [[nodiscard]] bool owes_turn() const noexcept {
    return (contender_.load(std::memory_order_relaxed) & kDue) != 0;
  }
  // Only a hint: it may change at once.
  [[nodiscard]] bool is_held() const noexcept { return held_.load(std::memory_order_relaxed) != 0; }
  // For assertions alone: other builds keep no owner.
  [[nodiscard]] bool is_mine() const noexcept {
    return owner_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

 private:
  // The bits of contender_.
  static constexpr std::uint32_t kAsleep = 1;
  static constexpr std::uint32_t kDue = 2;

  void contend() noexcept;
  void note_owner() noexcept {
    if constexpr (kAssertions) owner_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }

  std::atomic<std::uint32_t> held_{0};
  std::atomic<std::uint32_t> contender_{0};
  std::atomic<std::thread::id> owner_;
  std::mutex contenders_;  // held by the first in line
  const Turn turn_;
};

// Names the lock that guards something. The holder of that lock may name another, so whoever takes
// it checks afterwards that it is still the right one. Locks are never freed (see handle.hpp).
class LockRef {
 public:
  LockRef() = default;
  explicit LockRef(Lock& lock) noexcept : lock_(&lock) {}

  [[nodiscard]] Lock& get() const noexcept { return *lock_.load(std::memory_order_acquire); }
  void set(Lock& lock) noexcept { lock_.store(&lock, std::memory_order_release); }

  [[nodiscard, gnu::always_inline]] bool try_lock() const noexcept {
    Lock& lock = get();
    if (!lock.try_lock()) [[unlikely]] {
      return false;
    }
    if (&get() == &lock) [[likely]] {
      return true;
    }
    static_cast<void>(lock.release());
    return false;
  }
  void lock() const noexcept {
    for (;;) {
      Lock& lock = get();
      lock.lock();
      if (&get() == &lock) return;
      lock.unlock();
    }
  }
  void unlock() const noexcept { get().unlock(); }

 private:
  std::atomic<Lock*> lock_{nullptr};
};

}  // namespace dapple::core
