// Chooses how a small RDMA operation reaches heap memory whose owner says that it is polling.
//
// The ring is several times quicker than a system call, but only if the target does poll, and it
// may stop at any moment. If the writer makes no further call either, a write waits for a timer.
// So writes are left alone only in unbroken traffic, and whatever looks like a wait is followed by
// hundreds of writes that cannot have one. That keeps long waits rarer than 1 write in 100.
//
//                 enough have gone
//   attended -----------------------> unattended
//            <-----------------------
//                 the writer made no call for a while, and a write may have been waiting
//
// A miss puts `direct` ahead of either for a while: twice as long if the last miss was recent.
//
//   direct      cross-memory attach
//   attended    through the ring; the post waits until it is picked up, or recalls it
//   unattended  through the ring; a later post or poll recalls it if need be, or else the timer
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace dapple::device::soft {

class EagerPolicy {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;
  enum class Mode : std::uint8_t { direct, attended, unattended };

  // A target that has picked nothing up for this long has missed. A poll can afford to wait longer.
  static constexpr std::chrono::microseconds kPostPatience{16};
  static constexpr std::chrono::microseconds kPollPatience{40};
  static constexpr std::chrono::microseconds kGap{60};
  static constexpr std::uint32_t kProbation = 256;
  static constexpr std::uint32_t kLeastBackoff = 8;
  static constexpr std::uint32_t kMostBackoff = 1024;

  [[nodiscard]] Mode mode() const {
    if (direct_left_ != 0) return Mode::direct;
    return attended_left_ != 0 ? Mode::attended : Mode::unattended;
  }

  void note_direct() { direct_left_ -= std::min(direct_left_, 1U); }
  void note_eager() {
    attended_left_ -= std::min(attended_left_, 1U);
    ++eager_since_miss_;
  }
  // The time of an eager write. In a burst, every sixteenth will do.
  void note_time(TimePoint now) {
    if (is_gap(now)) attend(kProbation);
    last_call_ = now;
    history_ = History::writing;
  }
  // The same for a poll, while is_writing().
  void note_poll(TimePoint now, bool writes_outstanding) {
    note_time(now);
    if (!writes_outstanding) history_ = History::idle;
  }
  // Whether a write may have been waiting since the last time that was noted.
  [[nodiscard]] bool is_writing() const { return history_ == History::writing; }
  [[nodiscard]] bool is_gap(TimePoint now) const { return is_writing() && now - last_call_ > kGap; }

  void note_miss() {
    // About as many as it takes to win back the time that a miss wastes.
    constexpr std::uint32_t kWorthwhile = 32;
    backoff_ = eager_since_miss_ >= kWorthwhile
                   ? kLeastBackoff
                   : std::clamp(2 * backoff_, kLeastBackoff, kMostBackoff);
    direct_left_ = backoff_;
    eager_since_miss_ = 0;
  }
  // It took the timer to find a miss. A whole burst may have waited, so probation is not enough.
  void note_stall() {
    constexpr std::uint32_t kMostPenalty = 1U << 18;
    attend(penalty_);
    penalty_ = std::min(4 * penalty_, kMostPenalty);
  }

 private:
  enum class History : std::uint8_t { idle, writing };

  void attend(std::uint32_t writes) { attended_left_ = std::max(attended_left_, writes); }

  std::uint32_t direct_left_ = 0;
  std::uint32_t attended_left_ = kProbation;
  std::uint64_t eager_since_miss_ = 0;
  std::uint32_t backoff_ = 0;
  std::uint32_t penalty_ = 1U << 14;
  History history_ = History::idle;
  TimePoint last_call_;
};

// Times how long the oldest eager operation has been the oldest. It reads the clock rarely.
class PickupTimer {
 public:
  // True for one call in many.
  bool is_due() {
    constexpr std::uint32_t kCallsPerLook = 32;
    return ++calls_ % kCallsPerLook == 0;
  }
  // Called for each poll or spin that finds `oldest` still waiting. Zero unless it has looked.
  std::chrono::nanoseconds waited(std::uint64_t oldest) {
    return is_due() ? waited(oldest, std::chrono::steady_clock::now()) : std::chrono::nanoseconds{};
  }
  std::chrono::nanoseconds waited(std::uint64_t oldest, EagerPolicy::TimePoint now) {
    if (oldest != oldest_) {
      oldest_ = oldest;
      since_ = now;
    }
    return now - since_;
  }

 private:
  std::uint32_t calls_ = 0;
  std::uint64_t oldest_ = ~std::uint64_t{0};
  std::chrono::steady_clock::time_point since_;
};

}  // namespace dapple::device::soft
