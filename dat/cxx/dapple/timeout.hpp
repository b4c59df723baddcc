// How long a blocking call may wait.
#pragma once

#include <chrono>

namespace dapple {

// Made from any std::chrono::duration. A call that runs out of time fails with timed_out, and
// leaves its object open. With a timeout of zero it only looks.
class Timeout {
 public:
  using Clock = std::chrono::steady_clock;

  template <class Rep, class Period>
  Timeout(
      std::chrono::duration<Rep, Period> length) noexcept  // NOLINT(google-explicit-constructor)
      : length_(length) {}

  static Timeout never() noexcept { return std::chrono::hours::max(); }

  // For a call that begins now.
  [[nodiscard]] Clock::time_point deadline() const noexcept {
    if (length_ >= kForever) return Clock::time_point::max();
    if (length_ <= Seconds::zero()) return Clock::now();
    return Clock::now() + std::chrono::ceil<Clock::duration>(length_);
  }

 private:
  using Seconds = std::chrono::duration<double>;  // no duration overflows it
  static constexpr Seconds kForever = std::chrono::years(100);

  Seconds length_;
};

}  // namespace dapple
