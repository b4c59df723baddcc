#include "core/lock.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <optional>

namespace dapple::core {
namespace {

constexpr int kLockSpins = 100;
// unlock() has no fence, so it can miss a contender that is just falling asleep.
constexpr timespec kLockNap{0, 200'000};
// With Turn::soon, a contender's turn comes this long after it first sleeps.
constexpr timespec kLongestWait{0, 4'000'000};

}  // namespace

void Lock::contend() noexcept {
  using Clock = std::chrono::steady_clock;
  const std::lock_guard first_in_line(contenders_);
  std::uint32_t due = turn_ == Turn::next ? kDue : 0;
  std::optional<Clock::time_point> turn_at;
  contender_.store(due, std::memory_order_relaxed);
  for (int spins = 0; held_.load(std::memory_order_relaxed) != 0 ||
                      held_.exchange(1, std::memory_order_acquire) != 0;) {
    if (spins < kLockSpins) {
      ++spins;
      relax();
      continue;
    }
    if (due == 0) {
      const Clock::time_point now = Clock::now();
      turn_at = turn_at.value_or(now + std::chrono::nanoseconds(kLongestWait.tv_nsec));
      if (now >= *turn_at) due = kDue;
    }
    contender_.store(due | kAsleep);
    const timespec& limit = turn_ == Turn::next ? kLockNap : kLongestWait;
    ::syscall(SYS_futex, &held_, FUTEX_WAIT_PRIVATE, 1, &limit, nullptr, 0);
  }
  contender_.store(0, std::memory_order_relaxed);
  note_owner();
}

void Lock::make_way() noexcept {
  if ((contender_.load(std::memory_order_relaxed) & kAsleep) != 0) {
    ::syscall(SYS_futex, &held_, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
  }
  for (int spins = 0; spins < kLockSpins; ++spins) {
    if (!owes_turn()) return;
    relax();
  }
  const std::lock_guard behind_it(contenders_);
}

}  // namespace dapple::core
