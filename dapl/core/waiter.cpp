#include "core/waiter.hpp"

#include <algorithm>
#include <cerrno>
#include <mutex>

#include "base/unlocked.hpp"
#include "core/ia.hpp"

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

bool SpinBackoff::allows_spin() noexcept {
  if (to_skip_ == 0) return true;
  --to_skip_;
  return false;
}

void SpinBackoff::note(bool succeeded) noexcept {
  failures_ = succeeded ? 0 : std::min(failures_ + 1, kMaxFailedSpins);
  to_skip_ = ((1U << failures_) - 1) / 4;
}

// The time without the object's lock, during which the waiter is counted so that a closing adapter
// keeps its domains. The count is in a domain if possible, since other threads do not write there.
class Waiter::Absence {
 public:
  Absence(Waiter& waiter, DomainSet watched) noexcept
      : waiter_(waiter),
        count_(watched == 0
                   ? waiter.domains_.bystanders_
                   : waiter.domains_.domains_[static_cast<std::size_t>(std::countr_zero(watched))]
                         ->waiters_) {
    ++count_;
    waiter_.lock_.unlock();
  }
  Absence(const Absence&) = delete;
  Absence& operator=(const Absence&) = delete;
  ~Absence() {
    waiter_.leave_seats();
    --count_;
    waiter_.lock_.lock();
  }

 private:
  Waiter& waiter_;
  std::atomic<std::uint32_t>& count_;
};

Waiter::Waiter(const Object& object, DAT_TIMEOUT timeout) noexcept
    : domains_(object.adapter().domains()),
      lock_(static_cast<const Slot*>(object.handle())->lock),
      deadline_(timeout == DAT_TIMEOUT_INFINITE ? Clock::time_point::max()
                                                : start_ + std::chrono::microseconds(timeout)) {
  ::sem_init(&semaphore_, 0, 0);
}

template <typename Poll>
void Waiter::spin(Poll poll, DomainSet watched) const noexcept {
  const Clock::time_point limit = std::min(start_ + kSpinTime, deadline_);
  do {
    for (int i = 0; i < kPollsPerClockReading; ++i) {
      poll();
      if (is_done()) return;
    }
    domains_.assist(watched);
  } while (Clock::now() < limit);
}

Waiter::Outcome Waiter::wait(const Sources& sources, SpinBackoff& backoff) {
  DAPPLE_ASSERT(lock_.get().is_mine());
  state_.store(0, std::memory_order_relaxed);
  const bool spins = sources.domains != 0 && backoff.allows_spin();
  const bool has_one_domain = sources.owner != nullptr && !sources.owner->is_tied();
  if (spins && has_one_domain) spin([&] { poll_own(sources); }, sources.domains);
  bool spin_succeeded = is_done();
  bool interrupted = false;
  if (!spin_succeeded) {
    const Absence absence(*this, sources.domains);
    if (spins && !has_one_domain) spin([&] { poll_each(sources); }, sources.domains);
    spin_succeeded = is_done();
    if (!spin_succeeded) hand_over_others(sources.domains);
    while (!is_done() && !interrupted && Clock::now() < deadline_) {
      interrupted = !sleep(sources.domains);
    }
  }
  if (spins && !dismissed()) backoff.note(spin_succeeded);
  const std::uint32_t state = state_.load(std::memory_order_relaxed);
  if (interrupted) return Outcome::interrupted;
  if ((state & kWoken) != 0) return Outcome::woken;
  return (state & kRestarted) != 0 ? Outcome::restarted : Outcome::timed_out;
}

Waiter::Outcome Waiter::poll_once(DomainSet watched) noexcept {
  if (watched == 0) return Outcome::timed_out;
  const Absence absence(*this, watched);
  domains_.for_each(watched, [](Domain& domain) {
    const std::lock_guard guard(domain.data_lock());
    domain.progress().poll(nullptr);
  });
  return Outcome::timed_out;
}

// The object's lock is the domain's, so the poll that ends the wait need not drop and retake it.
void Waiter::poll_own(const Sources& sources) const noexcept {
  { const Unlocked let_others_in(lock_); }
  // Whoever frees or moves the EVD wakes us first.
  if (!is_done()) sources.owner->progress().poll(sources.queue);
}

void Waiter::poll_each(const Sources& sources) const noexcept {
  domains_.for_each(sources.domains, [&](Domain& domain) {
    const std::unique_lock guard(domain.data_lock(), std::try_to_lock);
    if (guard && !is_done()) {
      domain.progress().poll(&domain == sources.owner ? sources.queue : nullptr);
    } else {
      relax();
    }
  });
}

void Waiter::hand_over_others(DomainSet watched) const noexcept {
  if (domains_.needs_progress_) {
    domains_.for_each(domains_.polled_by_caller() & ~watched, [](Domain& domain) {
      // If another thread is using it, the ticks will tell.
      const std::unique_lock guard(domain.data_lock(), std::try_to_lock);
      if (guard) domain.progress().hand_over();
    });
  } else if (watched == 0) {
    // A bystander gives every domain's thread a duty that it may not have had.
    domains_.for_each(domains_.all(), [](Domain& domain) {
      const std::lock_guard guard(domain.data_lock());
      domain.progress().hand_over();
    });
  }
}

bool Waiter::sleep(DomainSet watched) {
  std::array<pollfd, device::kMaxWorkers + 1> descriptors;
  std::size_t count = 0;
  DomainSet led = 0;
  const Doorbell* bell = nullptr;
  bool may_sleep = true;
  seated_ = watched;
  domains_.for_each(watched, [&](Domain& domain) {
    const std::lock_guard guard(domain.data_lock());
    Seat& seat = seats_[domain.index()];
    seat.waiter = this;
    if (!domain.progress().take_seat(seat)) return;
    led |= 1U << domain.index();
    bell = &domain.progress().leader_bell();
    may_sleep &= domain.worker().arm();
    descriptors[count++] = {domain.worker().data_descriptor(), POLLIN, 0};
  });

  bool interrupted = false;
  bell_.store(bell, std::memory_order_relaxed);
  if (std::uint32_t quiet = 0; may_sleep && state_.compare_exchange_strong(quiet, kAsleep)) {
    if (bell != nullptr) descriptors[count] = {bell->descriptor(), POLLIN, 0};
    const int result =
        bell != nullptr ? sleep_on({descriptors.data(), count + 1}) : sleep_on_semaphore();
    interrupted = result < 0 && errno == EINTR;
    if (bell != nullptr && descriptors[count].revents != 0) bell->clear();
  }
  state_.fetch_and(kWoken | kRestarted);

  domains_.for_each(led, [](Domain& domain) {
    const std::lock_guard guard(domain.data_lock());
    domain.progress().note_poll();
    domain.worker().service();
  });
  return !interrupted;
}

int Waiter::sleep_on(std::span<pollfd> descriptors) const {
  const bool timed = deadline_ != Clock::time_point::max();
  const timespec left = as_timespec(timed ? std::max(deadline_ - Clock::now(), Clock::duration{})
                                          : Clock::duration{});
  const CancelState callers(cancellation_.previous());
  return ::ppoll(descriptors.data(), descriptors.size(), timed ? &left : nullptr, nullptr);
}

int Waiter::sleep_on_semaphore() {
  const CancelState callers(cancellation_.previous());
#if __GLIBC_PREREQ(2, 30)
  const timespec until = as_timespec(deadline_.time_since_epoch());
  return ::sem_clockwait(&semaphore_, CLOCK_MONOTONIC, &until);
#else
  // Only the wall clock is on offer. If it is set forward, the caller sleeps again.
  const auto left = std::min<Clock::duration>(deadline_ - Clock::now(), std::chrono::hours(24));
  const timespec until = as_timespec(std::chrono::system_clock::now().time_since_epoch() + left);
  return ::sem_timedwait(&semaphore_, &until);
#endif
}

void Waiter::leave_seats() noexcept {
  domains_.for_each(std::exchange(seated_, 0), [this](Domain& domain) {
    const std::lock_guard guard(domain.data_lock());
    domain.progress().leave_seat(seats_[domain.index()]);
  });
}

void Waiter::dismiss(DAT_RETURN verdict) noexcept {
  verdict_ = verdict;
  wake();
}

// The caller holds a lock that the waiter must take before it can be destroyed.
void Waiter::raise(std::uint32_t bit) noexcept {
  if (state_.fetch_or(bit) != kAsleep) return;
  if (const Doorbell* bell = bell_.load(std::memory_order_relaxed)) {
    bell->ring();
  } else {
    ::sem_post(&semaphore_);
  }
}

}  // namespace dapple::core
