#pragma once

#include <pthread.h>
#include <semaphore.h>

#include <chrono>
#include <cstdint>

#include "base/cancel_state.hpp"
#include "core/object.hpp"
#include "device/device.hpp"

namespace dapple::core {

class Progress;

// One thread in dat_evd_wait or dat_cno_wait. It lives on that thread's stack, so it outlasts what
// is waited on. Every method needs the adapter's lock.
class Waiter : public Link<Waiter> {
 public:
  Waiter(Progress& progress, DAT_TIMEOUT timeout, bool wants_completions) noexcept;
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter();

  // Drops the lock until woken, or returns false at the deadline. While it spins it polls `queue`,
  // or if that is null each queue in turn. It throws only to unwind a cancelled thread.
  bool wait(device::CompletionQueue* queue);

  void wake() noexcept;
  // Ends the wait with an error. The object waited on may be gone when the waiter next runs.
  void dismiss(DAT_RETURN verdict) noexcept;
  [[nodiscard]] DAT_RETURN verdict() const noexcept { return verdict_; }
  [[nodiscard]] bool wants_completions() const noexcept { return wants_completions_; }
  [[nodiscard]] bool dismissed() const noexcept { return verdict_ != kSuccess; }

 private:
  using Clock = std::chrono::steady_clock;
  enum class Sleep : std::uint8_t { none, leading, following, serving };

  void spin(device::CompletionQueue* queue) noexcept;
  void lead();
  void follow();
  void serve() noexcept;
  void rouse() noexcept;

  Progress& progress_;
  const CancelState cancellation_{PTHREAD_CANCEL_DISABLE};
  const Clock::time_point start_ = Clock::now();
  const Clock::time_point deadline_;
  const bool wants_completions_;
  bool prompt_ = false;
  bool woken_ = false;
  bool rang_leader_bell_ = false;
  Sleep sleep_ = Sleep::none;
  DAT_RETURN verdict_ = kSuccess;
  sem_t semaphore_{};
};

}  // namespace dapple::core
