#include "core/poll_lease.hpp"

#include <sys/timerfd.h>

#include <algorithm>

namespace dapple::core {

PollLease::PollLease()
    : timer_(Descriptor::checked(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
                                 "creating a timer")) {}

void PollLease::note_service(Clock::time_point now, bool late) noexcept {
  // A consumer that has once kept a peer waiting is watched for as long as it goes on pausing.
  const bool watched = in_use_until_ - now > kUseAfterService;
  in_use_until_ = now + (late || watched ? kUseAfterStall : kUseAfterService);
  last_service_ = now;
  if (state_ == State::off) leave_for(State::lapsed);
}

void PollLease::acknowledge_timer(Clock::time_point now) const noexcept {
  // A nap may have cut the term short. If that is over too, update() stops the timer.
  set_timer(state_ == State::held ? std::max<Clock::duration>(expiry_ - now, kNap)
                                  : Clock::duration{});
}

bool PollLease::wants_naps(Clock::time_point now) const noexcept {
  using namespace std::chrono_literals;
  // A consumer that never polls steadily is served soonest by a thread that waits for data.
  return lapsed() && now - last_steady_poll_ < 20ms &&
         now - std::max(last_service_, last_steady_poll_) < 500us;
}

void PollLease::update(Clock::time_point now) noexcept {
  // A shorter lease saves fewer wake-ups than its end costs in waiting.
  constexpr auto kWorthwhile = 4 * kTerm;
  constexpr std::uint32_t kMostRun = 16 * 1024;
  if (state_ != State::off && now >= in_use_until_) return leave_for(State::off);
  if (state_ != State::held || now < expiry_) return;
  run_needed_ = expiry_ - taken_at_ < kWorthwhile ? std::min(2 * run_needed_, kMostRun) : kLeastRun;
  leave_for(State::lapsed);
}

void PollLease::note_polls(Clock::time_point now) noexcept {
  if (now >= in_use_until_) return leave_for(State::off);
  if (state_ == State::held) {
    if (expiry_ - now < kTerm / 2) renew(now);
  } else if (now - last_poll_ > kTerm / 2) {
    run_ = 0;
  } else if ((run_ += kPollsPerClockReading) >= run_needed_) {
    state_ = State::held;
    taken_at_ = now;
    renew(now);
  }
  last_poll_ = now;
  if (state_ == State::held || run_ >= kLeastRun) last_steady_poll_ = now;
}

void PollLease::renew(Clock::time_point now) noexcept {
  expiry_ = now + kTerm;
  set_timer(kTerm);
}

void PollLease::leave_for(State state) noexcept {
  if (state_ == State::held) set_timer({});
  state_ = state;
  run_ = 0;
}

// Setting the timer, even to zero, also takes back an expiry that has not been read.
void PollLease::set_timer(std::chrono::nanoseconds delay) const noexcept {
  const itimerspec setting{{}, {0, delay.count()}};
  ::timerfd_settime(timer_.get(), 0, &setting, nullptr);
}

}  // namespace dapple::core
