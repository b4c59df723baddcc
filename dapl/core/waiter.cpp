#include "core/waiter.hpp"

#include <poll.h>

#include <algorithm>
#include <array>

#include "core/progress.hpp"

namespace dapple::core {
namespace {

constexpr std::chrono::microseconds kSpinTime{50};
constexpr int kPollsPerClockReading = 8;
// After this many spins in a row have failed, only one wait in 64 tries again.
constexpr std::uint32_t kMaxFailedSpins = 8;

timespec as_timespec(std::chrono::nanoseconds time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return {seconds.count(), (time - seconds).count()};
}

}  // namespace

Waiter::Waiter(Progress& progress, DAT_TIMEOUT timeout, bool wants_completions) noexcept
    : progress_(progress),
      deadline_(timeout == DAT_TIMEOUT_INFINITE ? Clock::time_point::max()
                                                : start_ + std::chrono::microseconds(timeout)),
      wants_completions_(wants_completions && !progress.is_own_thread()) {
  ::sem_init(&semaphore_, 0, 0);
  ++progress_.waiters_;
  // An agent cannot lead, and another thread's polls may never reach its queue.
  progress_.set_prompt(prompt_, wants_completions && !wants_completions_);
  if (!wants_completions_) {
    ++progress_.bystanders_;
    // This caller has stopped polling, which the thread would take a tick or two to notice.
    progress_.polled_.store(false, std::memory_order_relaxed);
    if (progress_.leader_ == nullptr && progress_.plan_ == Progress::Plan::tick) progress_.kick();
    progress_.ensure_served();
  }
}

Waiter::~Waiter() {
  unlink();
  ::sem_destroy(&semaphore_);
  --progress_.waiters_;
  progress_.set_prompt(prompt_, false);
  if (!wants_completions_) --progress_.bystanders_;
  if (rang_leader_bell_) progress_.leader_bell_.clear();
  if (progress_.leader_ == this) progress_.leader_ = nullptr;
  if (progress_.leader_ != nullptr) return;
  if (progress_.followers_.empty()) {
    progress_.ensure_served();
  } else {
    progress_.followers_.front().rouse();
  }
}

bool Waiter::wait(device::CompletionQueue* queue) {
  woken_ = false;
  if (wants_completions_) spin(queue);
  while (!woken_ && Clock::now() < deadline_) {
    if (wants_completions_ && (progress_.leader_ == nullptr || progress_.leader_ == this)) {
      lead();
    } else if (progress_.is_own_thread()) {
      serve();
    } else {
      follow();
    }
  }
  // An agent's turns may have swallowed a call for the thread's own loop.
  if (progress_.is_own_thread()) progress_.kick();
  return woken_;
}

void Waiter::spin(device::CompletionQueue* queue) noexcept {
  if (progress_.spins_to_skip_ != 0) {
    --progress_.spins_to_skip_;
    return;
  }
  const Clock::time_point limit = std::min(start_ + kSpinTime, deadline_);
  do {
    for (int i = 0; i < kPollsPerClockReading; ++i) {
      { const Unlocked let_others_in(progress_.lock_); }
      if (dismissed()) return;
      progress_.note_poll();
      if (queue != nullptr) {
        queue->poll();
      } else {
        progress_.poll_next_queue();
      }
      if (woken_) {
        progress_.failed_spins_ = 0;
        return;
      }
    }
  } while (Clock::now() < limit);
  // With more processes than cores, the peer cannot answer until we sleep.
  progress_.failed_spins_ = std::min(progress_.failed_spins_ + 1, kMaxFailedSpins);
  progress_.spins_to_skip_ = ((1U << progress_.failed_spins_) - 1) / 4;
}

void Waiter::lead() {
  device::Device& device = progress_.device_;
  progress_.leader_ = this;
  // Our call to service() will disarm the device under the thread, so it must be told when we go.
  progress_.thread_armed_ = false;
  if (progress_.plan_ == Progress::Plan::armed) progress_.plan_ = Progress::Plan::park;

  if (device.arm() && !woken_) {
    std::array<pollfd, 2> watched{
        {{device.data_descriptor(), POLLIN, 0}, {progress_.leader_bell_.descriptor(), POLLIN, 0}}};
    const bool timed = deadline_ != Clock::time_point::max();
    const timespec left = as_timespec(timed ? std::max(deadline_ - Clock::now(), Clock::duration{})
                                            : Clock::duration{});
    sleep_ = Sleep::leading;
    const Unlocked unlocked(progress_.lock_);
    const CancelState callers(cancellation_.previous());
    ::ppoll(watched.data(), watched.size(), timed ? &left : nullptr, nullptr);
  } else if (!woken_) {
    const Unlocked let_others_in(progress_.lock_);
  }
  sleep_ = Sleep::none;
  if (std::exchange(rang_leader_bell_, false)) progress_.leader_bell_.clear();
  progress_.polled_.store(true, std::memory_order_relaxed);
  device.service();
}

void Waiter::follow() {
  if (wants_completions_) progress_.followers_.push_back(*this);
  sleep_ = Sleep::following;
  {
    const timespec until = as_timespec(deadline_.time_since_epoch());
    const Unlocked unlocked(progress_.lock_);
    const CancelState callers(cancellation_.previous());
    ::sem_clockwait(&semaphore_, CLOCK_MONOTONIC, &until);
  }
  sleep_ = Sleep::none;
  unlink();
}

// An agent is keeping the adapter's thread from its work, on which the event may depend.
void Waiter::serve() noexcept {
  sleep_ = Sleep::serving;
  progress_.take_turn(deadline_);
  sleep_ = Sleep::none;
}

void Waiter::wake() noexcept {
  woken_ = true;
  rouse();
}

void Waiter::dismiss(DAT_RETURN verdict) noexcept {
  verdict_ = verdict;
  wake();
}

void Waiter::rouse() noexcept {
  switch (std::exchange(sleep_, Sleep::none)) {
    case Sleep::leading:
      rang_leader_bell_ = true;
      progress_.leader_bell_.ring();
      break;
    case Sleep::following: ::sem_post(&semaphore_); break;
    case Sleep::serving: progress_.kick(); break;
    case Sleep::none: break;
  }
}

}  // namespace dapple::core
