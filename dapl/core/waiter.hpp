// One thread in dat_evd_wait or dat_cno_wait. It lives on that thread's stack, so it outlasts what
// is waited on.
//
//   spinning ──► taking seats ──► asleep ──► serving the domains that it leads
//                      ▲                                    │
//                      └────────────────────────────────────┘
//
// It leaves from any of these once it is woken, the time is up, or a signal ends its sleep. A
// waiter that leads some domain sleeps on the workers' descriptors and a doorbell; others on a
// semaphore.
#pragma once

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <span>

#include "base/cancel_state.hpp"
#include "core/domain.hpp"

namespace dapple::core {

// With more processes than cores, the peer cannot answer until we sleep. So the waits on an object
// spin less often while spinning fails.
class SpinBackoff {
 public:
  [[nodiscard]] bool allows_spin() noexcept;
  void note(bool succeeded) noexcept;

 private:
  std::uint32_t failures_ = 0;
  std::uint32_t to_skip_ = 0;
};

// Every method but promote needs the lock of the object waited on.
class Waiter {
 public:
  enum class Outcome : std::uint8_t {
    woken,
    restarted,  // the caller should wait again, on the domains that now apply
    timed_out,
    interrupted,  // by a signal's handler
  };

  // Where the events will come from.
  struct Sources {
    DomainSet domains = 0;
    Domain* owner = nullptr;  // of the queue
    device::CompletionQueue* queue = nullptr;
  };

  Waiter(const Object& object, DAT_TIMEOUT timeout) noexcept;
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter() { ::sem_destroy(&semaphore_); }

  // Drops the object's lock, and returns holding whichever its handle then names. It throws only to
  // unwind a cancelled thread.
  Outcome wait(const Sources& sources, SpinBackoff& backoff);
  // The same for a wait of no time: it polls each domain once, and times out.
  Outcome poll_once(DomainSet watched) noexcept;

  void wake() noexcept { raise(kWoken); }
  void restart() noexcept { raise(kRestarted); }
  // Ends the wait with an error. The object may be gone when the waiter next runs.
  void dismiss(DAT_RETURN verdict) noexcept;
  [[nodiscard]] DAT_RETURN verdict() const noexcept { return verdict_; }
  [[nodiscard]] bool dismissed() const noexcept { return verdict_ != kSuccess; }

  // A domain that it follows has lost its leader. Needs that domain's lock.
  void promote() noexcept { raise(kPromoted); }

 private:
  using Clock = std::chrono::steady_clock;
  class Absence;

  // The bits of state_. Whoever adds the first other bit to kAsleep must end the sleep.
  static constexpr std::uint32_t kWoken = 1;
  static constexpr std::uint32_t kRestarted = 2;
  static constexpr std::uint32_t kPromoted = 4;
  static constexpr std::uint32_t kAsleep = 8;

  void raise(std::uint32_t bit) noexcept;
  [[nodiscard]] bool is_done() const noexcept {
    return (state_.load(std::memory_order_relaxed) & (kWoken | kRestarted)) != 0;
  }
  template <typename Poll>
  void spin(Poll poll, DomainSet watched) const noexcept;
  void poll_own(const Sources& sources) const noexcept;
  void poll_each(const Sources& sources) const noexcept;
  void hand_over_others(DomainSet watched) const noexcept;
  // One turn of the loop above. False if a signal ended it.
  bool sleep(DomainSet watched);
  // These two return -1 and set errno, as the system calls do.
  int sleep_on(std::span<pollfd> descriptors) const;
  int sleep_on_semaphore();
  void leave_seats() noexcept;

  Domains& domains_;
  const LockRef& lock_;
  const CancelState cancellation_{PTHREAD_CANCEL_DISABLE};
  const Clock::time_point start_ = Clock::now();
  const Clock::time_point deadline_;
  DAT_RETURN verdict_ = kSuccess;
  std::atomic<std::uint32_t> state_{0};
  std::atomic<const Doorbell*> bell_{nullptr};  // what ends the sleep; null for the semaphore
  sem_t semaphore_{};
  DomainSet seated_ = 0;
  std::array<Seat, device::kMaxWorkers> seats_;
};

}  // namespace dapple::core
