// Tells the posts of a burst, which may wait for their followers, from those that must go at once.
//
// A burst is posts in quick succession with no poll between them. Its first never waits.
#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

namespace dapple::device::soft {

class BurstDetector {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // About the cost of a send. A program that is slower than this gains little from batches.
  static constexpr std::chrono::microseconds kLongestGap{10};
  // Holding needs a timer, which costs more than a few sends save.
  static constexpr std::uint32_t kShortestBurst = 4;

  // `polls` is any count that changes with each poll.
  [[nodiscard]] bool may_hold(TimePoint now, std::uint32_t polls) noexcept {
    const bool follows = polls_ == polls && now - last_post_ < kLongestGap;
    if (!follows) {
      begin(now, polls);
      return false;
    }
    last_post_ = now;
    if (length_ < kShortestBurst) ++length_;
    return expects_burst_ || length_ == kShortestBurst;
  }
  // For a post that is known to follow no other.
  void begin(TimePoint now, std::uint32_t polls) noexcept {
    last_post_ = now;
    polls_ = polls;
    expects_burst_ = std::exchange(length_, 1) >= kShortestBurst;
  }
  // The time that a send took is no gap.
  void note_sent(TimePoint now) noexcept { last_post_ = now; }

 private:
  TimePoint last_post_;
  std::uint32_t polls_ = 0;
  std::uint32_t length_ = 0;
  bool expects_burst_ = false;  // the last one was long
};

}  // namespace dapple::device::soft
