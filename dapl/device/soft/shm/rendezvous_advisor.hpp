// Finds out whether messages of middling size arrive sooner through the ring or by rendezvous.
//
// No constant can say. The ring is several times slower between distant cores than between close
// ones, and a rendezvous is four times slower for data that the sender has just written than for
// data that it has sent before. So the receiver times both ways, and advises the sender.
//
//   settled --- a period of messages ---> timing the way in use ---> timing the other ---> settled
//
// The period doubles each time that the advice stands. While settled, it reads no clock.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdint>

namespace dapple::device::soft {

class RendezvousAdvisor {
 public:
  // Shorter messages always take the ring, and those from kEndSize on never do.
  static constexpr std::uint32_t kLeastSize = 12 * 1024;
  static constexpr std::uint32_t kEndSize = 16 * kLeastSize;
  static constexpr std::uint8_t kSamples = 7;
  // The ring's first lap is all page faults.
  static constexpr std::uint16_t kFirstPeriod = 24;
  static constexpr std::uint16_t kLongestPeriod = 2048;
  // After a change of way, these many messages fill the caches.
  static constexpr std::uint16_t kWarmUp = 2;

  static bool covers(std::uint32_t size) { return size >= kLeastSize && size < kEndSize; }
  static bool advises_rendezvous(std::uint32_t advice, std::uint32_t size) {
    return (advice >> band_of(size) & 1) != 0;
  }

  // One bit for each band of sizes.
  [[nodiscard]] std::uint32_t advice() const { return advice_; }

  // Asked as each message that it covers begins to arrive. If true, note_time() is to follow.
  bool wants_time(std::uint32_t size, bool by_rendezvous) noexcept {
    // The sender has not seen the advice yet, or cannot follow it.
    if (by_rendezvous != advises_rendezvous(advice_, size)) return false;
    Band& band = bands_[band_of(size)];
    if (band.untimed == 0) return true;
    --band.untimed;
    return false;
  }

  void note_time(std::uint32_t size, std::chrono::nanoseconds time) noexcept {
    Band& band = bands_[band_of(size)];
    const std::int64_t cost = std::clamp<std::int64_t>(time.count() * 1024 / size, 0, UINT16_MAX);
    band.costs[band.sampled++] = static_cast<std::uint16_t>(cost);
    if (band.sampled < kSamples) return;
    band.sampled = 0;
    std::nth_element(band.costs.begin(), band.costs.begin() + kSamples / 2, band.costs.end());
    const bool by_rendezvous = advises_rendezvous(advice_, size);
    (by_rendezvous ? band.rendezvous_cost : band.ring_cost) = band.costs[kSamples / 2];

    band.on_trial = !band.on_trial;
    // A rendezvous leaves half the message in the sender's cache, which the program then pays for.
    const bool rendezvous_wins = band.rendezvous_cost * 8 < band.ring_cost * 7;
    if (band.on_trial) {
      band.untimed = kWarmUp;
    } else if (rendezvous_wins == by_rendezvous) {
      band.untimed = band.period = 4 * kFirstPeriod;
      return;
    } else {
      band.untimed = band.period = std::min<std::uint16_t>(2 * band.period, kLongestPeriod);
    }
    advice_ ^= 1U << band_of(size);
  }

 private:
  struct Band {
    std::array<std::uint16_t, kSamples> costs{};  // nanoseconds for each KiB
    std::uint16_t ring_cost = 0;
    std::uint16_t rendezvous_cost = 0;
    std::uint16_t period = kFirstPeriod;
    std::uint16_t untimed = kFirstPeriod;
    std::uint8_t sampled = 0;
    bool on_trial = false;
  };

  // Each is twice as wide as the last, and has a power of two in its middle.
  static unsigned band_of(std::uint32_t size) { return std::bit_width(size / kLeastSize) - 1; }

  std::array<Band, 4> bands_;
  std::uint32_t advice_ = 0;
};

}  // namespace dapple::device::soft
