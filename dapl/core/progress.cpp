#include "core/progress.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "base/unlocked.hpp"
#include "core/waiter.hpp"

namespace dapple::core {
namespace {

constexpr int kFirstTickMs = 1;
constexpr int kLongestTickMs = 4;

// A thread that wakes takes the processor from one that spins only if its own time slice is the
// shorter. Linux heeds this from 6.12 on, and needs no privilege for it.
void ask_for_short_slices() {
  // struct sched_attr, which the C library does not declare.
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (::syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
      attributes.policy != SCHED_OTHER)
    return;
  attributes.runtime = 100'000;
  ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

Crowding::Usage own_usage() noexcept {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  const auto span = [](const timeval& time) {
    return std::chrono::seconds(time.tv_sec) + std::chrono::microseconds(time.tv_usec);
  };
  return {Crowding::Clock::now(), span(usage.ru_utime) + span(usage.ru_stime), usage.ru_nvcsw,
          usage.ru_nivcsw};
}

}  // namespace

Progress::Progress(const LockRef& lock, device::Worker& worker, bool needs_progress,
                   const std::atomic<std::uint32_t>& bystanders)
    : lock_(lock),
      worker_(worker),
      needs_progress_(needs_progress),
      bystanders_(bystanders),
      thread_("dapple-progress", [this] { run(); }) {}

void Progress::stop() noexcept {
  {
    const std::lock_guard guard(lock_);
    stopping_ = true;
    kick();
  }
  thread_.join();
}

void Progress::note_poll_fully() noexcept {
  lease_.note_poll();
  may_skip_note_.store(!lease_.in_use(), std::memory_order_relaxed);
  if (polled_.load(std::memory_order_relaxed)) return;
  polled_.store(true, std::memory_order_relaxed);
  if (const auto looked_at = looked_at_.exchange({}); looked_at != Clock::time_point()) {
    if (crowding_.note_poll(Clock::now() - looked_at, own_usage)) worker_.note_starved();
    patience_ms_.store(static_cast<int>(crowding_.patience().count()), std::memory_order_relaxed);
  }
  if (!is_polled_by_caller()) poller_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

bool Progress::check_polled() noexcept {
  const bool polled = polled_.exchange(false);
  may_skip_note_.store(false, std::memory_order_relaxed);
  return polled;
}

void Progress::hand_over() noexcept {
  check_polled();
  poller_.store({}, std::memory_order_relaxed);
  if (leader_ == nullptr && state_ == State::ticking) kick();
  ensure_served();
}

void Progress::set_prompt(bool& is_prompt, bool wanted) noexcept {
  DAPPLE_ASSERT(lock_.get().is_mine());
  if (std::exchange(is_prompt, wanted) == wanted) return;
  if (wanted) {
    ++prompt_;
    recall();
  } else {
    --prompt_;
  }
}

void Progress::set_backlog(std::uint32_t& counted, std::uint32_t backlog) noexcept {
  DAPPLE_ASSERT(lock_.get().is_mine());
  backlog_ += backlog;
  backlog_ -= std::exchange(counted, backlog);
  if (lent_) recall();
}

bool Progress::can_lend() const noexcept {
  DAPPLE_ASSERT(lock_.get().is_mine());
  return prompt_ == 0 && leader_ == nullptr && followers_.empty() &&
         worker_.keeps_datagrams(backlog_);
}

void Progress::lend(bool& is_prompt) noexcept {
  DAPPLE_ASSERT(!is_prompt);
  is_prompt = true;
  ++prompt_;
  set_lent(true);
  if (state_ != State::parked) kick();
}

void Progress::note_borrower_awake() noexcept {
  if (lent_) worker_.service();
}

void Progress::recall() noexcept {
  set_lent(false);
  ensure_served();
}

void Progress::set_lent(bool lent) noexcept {
  if (std::exchange(lent_, lent) != lent) worker_.set_unattended(lent);
}

bool Progress::take_seat(Seat& seat) noexcept {
  DAPPLE_ASSERT(lock_.get().is_mine());
  set_lent(false);
  if (leader_ != nullptr && leader_ != &seat) {
    if (!seat.is_linked()) followers_.push_back(seat);
    return false;
  }
  seat.unlink();
  leader_ = &seat;
  // The leader will disarm the worker under the thread, which must be kicked when the leader goes.
  if (state_ == State::armed) state_ = State::parked;
  return true;
}

void Progress::leave_seat(Seat& seat) noexcept {
  DAPPLE_ASSERT(lock_.get().is_mine());
  seat.unlink();
  if (leader_ == &seat) leader_ = nullptr;
  if (leader_ != nullptr) return;
  if (followers_.empty()) {
    ensure_served();
  } else {
    followers_.front().waiter->promote();
  }
}

// A waiter for connection events needs the failed completions that would end a connection.
bool Progress::has_duty() const noexcept {
  return !lent_ && (needs_progress_ || prompt_ != 0 || bystanders_.load() != 0);
}

void Progress::kick() noexcept {
  if (!std::exchange(kicked_, true)) thread_bell_.ring();
}

void Progress::ensure_served() noexcept {
  if (leader_ != nullptr || !has_duty()) return;
  if (state_ == State::parked || (state_ == State::ticking && prompt_ != 0)) kick();
}

void Progress::run() noexcept {
  ask_for_short_slices();
  const std::lock_guard guard(lock_);
  Woken woken{};
  for (State previous = State::working; !stopping_;) {
    state_ = choose_state(previous, woken);
    worker_.stand_in(false);
    woken = sleep();
    worker_.stand_in(leader_ == nullptr && prompt_ == 0 && !stopping_);
    if (woken.by_lease) lease_.acknowledge_timer(Clock::now());
    previous = std::exchange(state_, State::working);
    if (std::exchange(kicked_, false)) thread_bell_.clear();
    if (woken.by_control) {
      set_lent(false);
      worker_.service_control();
    }
  }
}

Progress::State Progress::choose_state(State previous, Woken woken) noexcept {
  const Clock::time_point start = Clock::now();
  lease_.update(start);
  const bool polled = check_polled();
  if (!polled) poller_.store({}, std::memory_order_relaxed);
  if (lent_) return State::parked;
  const bool polling = polled && prompt_ == 0;
  // Ticking spares a busy leader from waking this thread each time that it leaves.
  if (leader_ != nullptr) return polling && has_duty() ? State::ticking : State::parked;

  const bool was_armed = previous == State::armed || previous == State::busy;
  const bool unattended = !polling || lease_.lapsed();
  if (was_armed || (has_duty() && (unattended || woken.by_control))) {
    const device::Served served = worker_.service();
    const bool late =
        served == device::Served::late || (!was_armed && !polling && !lease_.in_use());
    if (served != device::Served::ordinary) lease_.note_service(Clock::now(), late);
  }
  if (!has_duty()) return State::parked;
  if (polling && prompt_ == 0 && !lease_.lapsed()) return State::ticking;
  if (prompt_ == 0 && lease_.wants_naps(start)) {
    lease_.start_nap(Clock::now() - start);
    return State::ticking;
  }
  return worker_.arm() ? State::armed : State::busy;
}

Progress::Woken Progress::sleep() noexcept {
  std::array<pollfd, 4> watched{{{worker_.control_descriptor(), POLLIN, 0},
                                 {thread_bell_.descriptor(), POLLIN, 0},
                                 {lease_.descriptor(), POLLIN, 0},
                                 {worker_.data_descriptor(), POLLIN, 0}}};
  const State state = state_;
  const bool lease_in_use = lease_.in_use();
  const Unlocked unlocked(lock_);
  if (state == State::ticking) {
    for (int tick = kFirstTickMs;; tick = std::min(2 * tick, kLongestTickMs)) {
      if (needs_progress_ && !polled_.load()) looked_at_.store(Clock::now());
      const int patience = patience_ms_.load(std::memory_order_relaxed);
      if (::poll(watched.data(), 3, std::max(tick, patience)) != 0 || !check_polled()) break;
    }
  } else {
    ::poll(watched.data(), state == State::armed ? 4 : 3, state == State::busy ? 0 : -1);
  }
  const bool napped = lease_in_use && watched[1].revents == 0 && nap_while_locked();
  return {watched[0].revents != 0, napped || watched[2].revents != 0};
}

// If the lock stays held, we have probably taken its holder's processor. Were we to sleep on it,
// each would wake the other, and we might be the one left waiting for a time slice to end.
bool Progress::nap_while_locked() const noexcept {
  constexpr int kLooks = 32;
  constexpr int kMostNaps = 32;
  for (int naps = 0; naps < kMostNaps; ++naps) {
    for (int looks = 0; looks < kLooks; ++looks, relax()) {
      if (!lock_.get().is_held()) return naps != 0;
    }
    lease_.start_nap({});
    pollfd timer{lease_.descriptor(), POLLIN, 0};
    ::poll(&timer, 1, kFirstTickMs);
  }
  return true;
}

}  // namespace dapple::core
