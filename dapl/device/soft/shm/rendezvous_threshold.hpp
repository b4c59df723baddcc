// Finds the size from which a rendezvous is quicker than the ring.
//
// A rendezvous costs much the same wherever the two processes run. The ring is several times slower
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
  // Shorter messages are not timed, and always take the ring.
  static constexpr std::uint32_t kLeastSize = 12 * 1024;
  // Over two laps of the ring, so that the page faults of the first decide nothing.
  static constexpr std::uint32_t kSamples = 43;
  // A rendezvous says nothing about the ring, and processes move. After this many it gets another
  // trial.
  static constexpr std::uint32_t kMessagesPerTrial = 2048;

  void note_copy(std::uint32_t size, std::chrono::nanoseconds time) noexcept {
    const std::int64_t cost = time.count() * kKiB / size;
    costs_[sampled_] = static_cast<std::uint16_t>(std::clamp<std::int64_t>(cost, 0, UINT16_MAX));
    if (++sampled_ == kSamples) judge();
  }

  // Asked once for each message.
  bool chooses_rendezvous(std::uint32_t size) noexcept {
    if (until_trial_ == 0 || size < break_even_) return false;
    --until_trial_;
    return true;
  }

 private:
  static constexpr std::uint32_t kKiB = 1024;
  // In nanoseconds: the system call and the extra exchange, and then pinning and copying each KiB.
  static constexpr std::uint32_t kFixedCost = 3000;
  static constexpr std::uint32_t kCostPerKiB = 50;

  void judge() noexcept {
    sampled_ = 0;
    std::nth_element(costs_.begin(), costs_.begin() + kSamples / 2, costs_.end());
    const std::uint32_t median = costs_[kSamples / 2];
    until_trial_ = median > kCostPerKiB ? kMessagesPerTrial : 0;
    if (until_trial_ != 0) {
      break_even_ = std::max(kLeastSize, kFixedCost * kKiB / (median - kCostPerKiB));
    }
  }

  std::array<std::uint16_t, kSamples> costs_{};  // nanoseconds for each KiB
  std::uint32_t sampled_ = 0;
  std::uint32_t break_even_ = 0;
  std::uint32_t until_trial_ = 0;
};

}  // namespace dapple::device::soft
