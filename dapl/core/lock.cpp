#include "core/lock.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace dapple::core {
namespace {

constexpr int kLockSpins = 100;
// unlock() has no fence, so it can miss a contender that is just falling asleep.
constexpr timespec kLockNap{0, 200'000};

}  // namespace

void Lock::contend() noexcept {
  const std::lock_guard first_in_line(contenders_);
  contender_.store(kSpinning, std::memory_order_relaxed);
  for (int spins = 0; held_.load(std::memory_order_relaxed) != 0 ||
                      held_.exchange(1, std::memory_order_acquire) != 0;) {
    if (spins < kLockSpins) {
      ++spins;
      relax();
      continue;
    }
    contender_.store(kSleeping);
    ::syscall(SYS_futex, &held_, FUTEX_WAIT_PRIVATE, 1, &kLockNap, nullptr, 0);
  }
  contender_.store(kNobody, std::memory_order_relaxed);
  note_owner();
}

void Lock::make_way() noexcept {
  if (contender_.load(std::memory_order_relaxed) == kSleeping) {
    ::syscall(SYS_futex, &held_, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
  }
  for (int spins = 0; spins < kLockSpins; ++spins) {
    if (contender_.load(std::memory_order_relaxed) == kNobody) return;
    relax();
  }
  const std::lock_guard behind_it(contenders_);
}

}  // namespace dapple::core
