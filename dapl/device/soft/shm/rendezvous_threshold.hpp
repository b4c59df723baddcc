// Finds the size from which a pull is quicker than the ring.
//
// A pull costs much the same wherever the two processes run. The ring is several times slower
// between distant cores than between close ones, and a virtual machine hides which they are. So the
// writer times its own copies.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

namespace dapple::device::soft {

class RendezvousThreshold {
 public:
  // Shorter messages are neither timed nor pulled.
  static constexpr std::uint32_t kLeastSize = 12 * 1024;
  // Over two laps of the ring, so that the page faults of the first decide nothing.
  static constexpr std::uint32_t kSamples = 43;
  // Pulls say nothing about the ring, and processes move. After this many it gets another trial.
  static constexpr std::uint32_t kPullsPerTrial = 2048;

  void note_copy(std::uint32_t size, std::chrono::nanoseconds time) noexcept {
    const std::int64_t cost = time.count() * kKiB / size;
    costs_[sampled_] = static_cast<std::uint16_t>(std::clamp<std::int64_t>(cost, 0, UINT16_MAX));
    if (++sampled_ == kSamples) judge();
  }

  // Asked once for each message.
  bool chooses_pull(std::uint32_t size) noexcept {
    if (pulls_left_ == 0 || size < break_even_) return false;
    --pulls_left_;
    return true;
  }

 private:
  static constexpr std::uint32_t kKiB = 1024;
  // In nanoseconds: the system call and the extra exchange, and then pinning and copying each KiB.
  static constexpr std::uint32_t kPullStart = 3000;
  static constexpr std::uint32_t kPullPerKiB = 50;

  void judge() noexcept {
    sampled_ = 0;
    std::nth_element(costs_.begin(), costs_.begin() + kSamples / 2, costs_.end());
    const std::uint32_t median = costs_[kSamples / 2];
    pulls_left_ = median > kPullPerKiB ? kPullsPerTrial : 0;
    if (pulls_left_ != 0) {
      break_even_ = std::max(kLeastSize, kPullStart * kKiB / (median - kPullPerKiB));
    }
  }

  std::array<std::uint16_t, kSamples> costs_{};  // nanoseconds for each KiB
  std::uint32_t sampled_ = 0;
  std::uint32_t break_even_ = 0;
  std::uint32_t pulls_left_ = 0;
};

}  // namespace dapple::device::soft
