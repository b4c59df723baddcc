// Keeps a peer's RDMA operations from waiting for a consumer that has stopped polling.
//
// While the consumer polls, the progress thread stands back, and takes milliseconds to notice that
// it has stopped. That is too slow for a program that goes on to spin on memory. But waking the
// thread for each operation is too slow for one that does poll. So once the thread has had to serve
// such an operation, the consumer's polls keep it away only by renewing a short lease: they push a
// timer ahead of them, which wakes the thread as soon as they stop.
//
//         the thread serves one             a long run of polls
//   off ------------------------> lapsed -----------------------> held
//    ^                              |    <----------------------   |
//    |                              |        the timer fires       |
//    `------------------------------+------------------------------'
//                   the thread has served none for a while
//
// Just after a lapse, the thread takes short naps instead of waiting for data. It often shares a
// processor with the spinning consumer, and Linux then lets it cut in only if it has slept for as
// long as it last ran. Data that came too soon would wait for the end of a time slice.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "base/descriptor.hpp"

namespace dapple::core {

// Every method but start_nap needs the lock.
class PollLease {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::microseconds kTerm{40};
  static constexpr std::chrono::microseconds kNap{32};
  static constexpr std::uint32_t kPollsPerClockReading = 4;
  // How many polls, with no pause of half a term, take the lease. It grows while leases are short.
  static constexpr std::uint32_t kLeastRun = 32;
  // How long the lease stays in use after the thread has served an operation promptly, or late.
  static constexpr std::chrono::milliseconds kUseAfterService{4};
  static constexpr std::chrono::milliseconds kUseAfterStall{1000};

  PollLease();

  // Wakes the thread, which must then call acknowledge_timer() and update().
  [[nodiscard]] int descriptor() const { return timer_.get(); }
  // Whether the thread must watch the device, though the consumer has polled lately.
  [[nodiscard]] bool lapsed() const { return state_ == State::lapsed; }
  // If not, note_poll() does nothing until the next note_service().
  [[nodiscard]] bool in_use() const { return state_ != State::off; }

  void note_poll() noexcept {
    if (state_ != State::off && ++polls_ % kPollsPerClockReading == 0) [[unlikely]] {
      note_polls(Clock::now());
    }
  }
  // The thread has served a one-sided operation. It was `late` if it had been standing back.
  void note_service(Clock::time_point now, bool late) noexcept;
  void acknowledge_timer(Clock::time_point now) const noexcept;
  [[nodiscard]] bool wants_naps(Clock::time_point now) const noexcept;
  // The longer the thread has just `worked`, the longer the nap.
  void start_nap(std::chrono::nanoseconds worked) const noexcept {
    set_timer(kNap + std::min<std::chrono::nanoseconds>(worked, kTerm));
  }
  void update(Clock::time_point now) noexcept;
  // What note_poll() does for each kPollsPerClockReading of them.
  void note_polls(Clock::time_point now) noexcept;

 private:
  enum class State : std::uint8_t { off, lapsed, held };

  void renew(Clock::time_point now) noexcept;
  void leave_for(State state) noexcept;
  void set_timer(std::chrono::nanoseconds delay) const noexcept;

  State state_ = State::off;
  std::uint32_t polls_ = 0;
  std::uint32_t run_ = 0;
  std::uint32_t run_needed_ = kLeastRun;
  Clock::time_point last_poll_;
  Clock::time_point last_steady_poll_;
  Clock::time_point last_service_;
  Clock::time_point taken_at_;
  Clock::time_point expiry_;
  Clock::time_point in_use_until_;
  Descriptor timer_;
};

}  // namespace dapple::core
