#include "core/lock.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>

namespace dapple::core {
namespace {

constexpr int kLockSpins = 100;
// unlock() has no fence, so it can miss a contender that is just falling asleep.
constexpr timespec kLockNap{0, 200'000};
// With Turn::soon, a contender's turn comes after one such wait, or this many wake-ups in vain.
constexpr timespec kLongestWait{0, 4'000'000};
constexpr int kMostPassed = 16;

}  // namespace

void Lock::contend() noexcept {
  const std::lock_guard first_in_line(contenders_);
  std::uint32_t due = turn_ == Turn::next ? kDue : 0;
  contender_.store(due, std::memory_order_relaxed);
  for (int spins = 0, passed = 0; held_.load(std::memory_order_relaxed) != 0 ||
                                  held_.exchange(1, std::memory_order_acquire) != 0;) {
    if (spins < kLockSpins) {
      ++spins;
      relax();
      continue;
    }
    contender_.store(due | kAsleep);
    const timespec& limit = turn_ == Turn::next ? kLockNap : kLongestWait;
    const bool timed_out =
        ::syscall(SYS_futex, &held_, FUTEX_WAIT_PRIVATE, 1, &limit, nullptr, 0) != 0 &&
        errno == ETIMEDOUT;
    if (timed_out || ++passed == kMostPassed) due = kDue;
  }
  contender_.store(0, std::memory_order_relaxed);
  note_owner();
}

void Lock::make_way() noexcept {
  const std::uint32_t contender = contender_.load(std::memory_order_relaxed);
  if ((contender & kAsleep) != 0) {
    ::syscall(SYS_futex, &held_, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
  }
  if ((contender & kDue) == 0) return;
  for (int spins = 0; spins < kLockSpins; ++spins) {
    if (contender_.load(std::memory_order_relaxed) == 0) return;
    relax();
  }
  const std::lock_guard behind_it(contenders_);
}

}  // namespace dapple::core
