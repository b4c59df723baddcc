// When to look at the engines that nobody waits on.
//
// A thread that waits on one engine sees no event of another. Yet handshakes must be answered, and
// streams must return credit, while any operation on the adapter waits or polls. So once there are
// several engines, whoever waits also sweeps them all: soon after a handshake begins, and then less
// and less often.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>

namespace dapple::detail {

class Sweeper : public std::enable_shared_from_this<Sweeper> {
 public:
  using Clock = std::chrono::steady_clock;

  Sweeper(const Sweeper&) = delete;
  Sweeper& operator=(const Sweeper&) = delete;

  [[nodiscard]] bool enabled() const noexcept { return enabled_.load(); }
  [[nodiscard]] Clock::time_point next_sweep() const noexcept { return next_.load(); }

  void hurry() noexcept { schedule(kShortest); }

  // No engine's lock may be held.
  void sweep_if_due() {
    if (enabled() && Clock::now() >= next_sweep()) [[unlikely]] {
      schedule(std::min(2 * interval_.load(), kLongest));
      if (sweep()) hurry();
    }
  }

 protected:
  Sweeper() = default;
  ~Sweeper() = default;

  void enable() noexcept { enabled_ = true; }
  // Returns whether it found events that nobody else would have taken.
  virtual bool sweep() = 0;

 private:
  static constexpr Clock::duration kShortest = std::chrono::microseconds(100);
  static constexpr Clock::duration kLongest = std::chrono::milliseconds(100);

  // If two threads race here, a sweep is repeated or comes one interval late.
  void schedule(Clock::duration interval) noexcept {
    interval_ = interval;
    next_ = Clock::now() + interval;
  }

  std::atomic<bool> enabled_{false};
  std::atomic<Clock::duration> interval_{kShortest};
  std::atomic<Clock::time_point> next_{Clock::time_point()};
};

}  // namespace dapple::detail
