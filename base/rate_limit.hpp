#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace dapple {

// For log lines that a stranger can cause: five at once, and then one every ten seconds.
class RateLimit {
 public:
  using Clock = std::chrono::steady_clock;

  // Empty if this line must be left out. Otherwise, how many were since the last one.
  std::optional<std::uint64_t> admit(Clock::time_point now = Clock::now()) noexcept {
    if (paid_until_ > now + (kBurst - 1) * kInterval) {
      ++left_out_;
      return std::nullopt;
    }
    paid_until_ = std::max(paid_until_, now) + kInterval;
    return std::exchange(left_out_, 0);
  }

  // What an admitted line ends with.
  static std::string suffix(std::uint64_t left_out) {
    return left_out == 0 ? "" : " (" + std::to_string(left_out) + " more were not logged)";
  }

 private:
  static constexpr int kBurst = 5;
  static constexpr std::chrono::seconds kInterval{10};

  Clock::time_point paid_until_;
  std::uint64_t left_out_ = 0;
};

}  // namespace dapple
