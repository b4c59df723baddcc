// Notices a consumer that polls whenever it can, but is mostly waiting for a processor.
//
// To the progress thread, that looks like one that has stopped polling. But with many processes on
// a core, threads that take over only lengthen the queue, until all of them take over all the time.
// So the thread then gives its consumer several turns of that queue before it steps in, and more
// for as long as this lasts.
#pragma once

#include <algorithm>
#include <chrono>

namespace dapple::core {

class Crowding {
 public:
  using Clock = std::chrono::steady_clock;

  // A thread's totals, as getrusage gives them. Yielding counts as being switched out.
  struct Usage {
    Clock::time_point at;
    std::chrono::microseconds on_processor;
    long sleeps;
    long switched_out;
  };

  static constexpr std::chrono::milliseconds kLongAbsence{1};
  static constexpr std::chrono::milliseconds kMostPatience{64};

  // For the first poll since the thread last looked, `absence` ago. Only a long one costs a call.
  // True if that one was a wait for a processor.
  template <typename ReadUsage>
  bool note_poll(Clock::duration absence, ReadUsage read_usage) noexcept {
    patience_ = patience_ * 3 / 4;
    if (absence < kLongAbsence) return false;
    const Usage now = read_usage();
    const bool starved = last_.at != Clock::time_point() &&
                         (now.on_processor - last_.on_processor) * 8 < now.at - last_.at &&
                         now.switched_out - last_.switched_out > now.sleeps - last_.sleeps;
    const auto turns = std::chrono::duration_cast<std::chrono::milliseconds>(16 * absence);
    patience_ =
        starved ? std::min(std::max(turns, 2 * patience_), kMostPatience) : decltype(patience_){};
    last_ = now;
    return starved;
  }

  // The least time that the thread should leave between its looks. Usually zero.
  [[nodiscard]] std::chrono::milliseconds patience() const { return patience_; }

 private:
  Usage last_{};
  std::chrono::milliseconds patience_{};
};

}  // namespace dapple::core
