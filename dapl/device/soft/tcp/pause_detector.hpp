// Notices a consumer whose pauses between polls keep the peer's RDMA operations waiting. The
// progress thread cannot: a pause that is shorter than its tick looks like steady polling.
#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

namespace dapple::device::soft {

class PauseDetector {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  static constexpr std::chrono::microseconds kPause{80};
  // Any program is interrupted now and then. Two waits within this many operations are a habit.
  static constexpr std::uint64_t kWindow = 200;

  void begin_poll(TimePoint now) { pause_ = now - std::exchange(last_call_, now); }
  // For the end of a call that may itself have taken long.
  void note_call(TimePoint now) { last_call_ = now; }

  // A poll has served an operation. Returns whether to report the consumer.
  bool note_operation() {
    ++operations_;
    if (std::exchange(pause_, {}) < kPause) return false;
    return operations_ - std::exchange(last_late_, operations_) < kWindow;
  }

 private:
  TimePoint last_call_;
  TimePoint::duration pause_{};
  std::uint64_t operations_ = kWindow;
  std::uint64_t last_late_ = 0;
};

}  // namespace dapple::device::soft
