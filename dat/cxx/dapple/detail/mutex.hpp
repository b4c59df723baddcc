// The lock of an Engine, made for threads that poll.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

namespace dapple::detail {

// std::mutex takes two atomic operations to lock and unlock, which shows beside the time that a
// datagram spends in shared memory, and it lets a thread that polls flat out starve the rest. This
// takes one, and a thread that finds another waiting gets in line behind it.
class Mutex {
 public:
  void lock() {
    if (wanted_.load(std::memory_order_relaxed) || !try_lock()) [[unlikely]] {
      wait_in_line();
    }
  }

  bool try_lock() noexcept { return !held_.exchange(true, std::memory_order_acquire); }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  // Unlocking wakes nobody, so the first in line has to keep looking.
  [[gnu::noinline]] void wait_in_line() {
    const std::lock_guard first(line_);
    wanted_.store(true, std::memory_order_relaxed);
    for (unsigned looks = 0; held_.load(std::memory_order_relaxed) || !try_lock(); ++looks) {
      if (looks > kLooksBeforeNapping) std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    wanted_.store(false, std::memory_order_relaxed);
  }

  static constexpr unsigned kLooksBeforeNapping = 20'000;

  std::atomic<bool> held_{false};
  std::atomic<bool> wanted_{false};
  std::mutex line_;
};

}  // namespace dapple::detail
