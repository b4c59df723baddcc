// Decides who drives one domain's worker. A consumer that polls does it alone. Of the waiters that
// sleep, one leads: it arms the worker and sleeps on its descriptor, so that the peer wakes it
// directly. The domain's thread covers the rest.
//
// Each time the thread wakes it is `working`, and chooses the first of these that applies:
//
//   state     when                                     it sleeps until
//   ticking   there is a duty, and the consumer polls  a tick with no poll, or the lease's end
//   parked    there is a leader, or no duty            it is kicked
//   ticking   the lease has only just lapsed           the end of a nap (see PollLease)
//   armed     arm() succeeded                          the worker has data
//   busy      arm() found more work                    at once
//
// A kick, or the worker's control descriptor, ends any sleep. A duty is a reason to serve the
// worker though nobody asks: see has_duty.
//
// A worker that has only datagrams to receive can be *lent* to a consumer's event loop, which then
// sleeps on its descriptor as a leader would. Datagrams keep until somebody looks, so the thread
// has no duty even while that consumer is busy elsewhere, and a wake-up involves no other thread.
// The loan ends as soon as anything else needs the worker: a waiter, a timer, a new endpoint.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "base/cache_lines.hpp"
#include "base/doorbell.hpp"
#include "base/thread.hpp"
#include "core/crowding.hpp"
#include "core/list.hpp"
#include "core/lock.hpp"
#include "core/poll_lease.hpp"
#include "device/device.hpp"

namespace dapple::core {

class Waiter;

// A sleeping waiter's place in one domain.
struct Seat : Link<Seat> {
  Waiter* waiter = nullptr;
};

// Every method needs the domain's lock, unless it says otherwise.
class Progress {
 public:
  // Starts the thread. This, stop and the destructor are called without the lock.
  Progress(const LockRef& lock, device::Worker& worker, bool needs_progress,
           const std::atomic<std::uint32_t>& bystanders);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() = default;
  void stop() noexcept;

  // A consumer's poll of one queue or, for null, of all. It tells the thread to stand back.
  void poll(device::CompletionQueue* queue) noexcept {
    note_poll();
    if (queue != nullptr) {
      queue->poll();
    } else {
      worker_.poll();
    }
  }
  void note_poll() noexcept {
    DAPPLE_ASSERT(lock_.get().is_mine());
    if (!may_skip_note_.load(std::memory_order_relaxed)) [[unlikely]] {
      note_poll_fully();
    }
  }
  // Needs no lock.
  [[nodiscard]] bool is_polled_by_caller() const noexcept {
    return poller_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }
  // The consumer has stopped polling, which the thread would take a tick or two to notice.
  void hand_over() noexcept;

  // While anybody is prompt, the worker stays armed however much the consumer polls.
  void set_prompt(bool& is_prompt, bool wanted) noexcept;

  // Counts what an endpoint leaves waiting while nobody serves the worker: datagrams for this many
  // receives, or kCannotWait.
  static constexpr std::uint32_t kCannotWait = ~0U;
  void set_backlog(std::uint32_t& counted, std::uint32_t backlog) noexcept;
  [[nodiscard]] bool can_lend() const noexcept;
  // The borrower becomes prompt, so that it is served again if the loan ends. It arms the worker.
  void lend(bool& is_prompt) noexcept;
  void note_borrower_awake() noexcept;
  void recall() noexcept;

  // Makes the seat the leader's if no other is, and a follower's otherwise. True for the leader.
  bool take_seat(Seat& seat) noexcept;
  // If it was the leader's, a follower or the thread takes over.
  void leave_seat(Seat& seat) noexcept;
  // Needs no lock. Only the leader may sleep on it.
  [[nodiscard]] const Doorbell& leader_bell() const noexcept { return leader_bell_; }

 private:
  using Clock = std::chrono::steady_clock;
  enum class State : std::uint8_t { working, ticking, parked, armed, busy };
  struct Woken {
    bool by_control;
    bool by_lease;
  };

  [[gnu::noinline]] void note_poll_fully() noexcept;
  // Whether the consumer has polled since this was last asked. Needs no lock.
  bool check_polled() noexcept;
  void run() noexcept;
  State choose_state(State previous, Woken woken) noexcept;
  // Drops the lock.
  Woken sleep() noexcept;
  // Needs no lock. Returns whether it used the lease's timer.
  [[nodiscard]] bool nap_while_locked() const noexcept;
  [[nodiscard]] bool has_duty() const noexcept;
  void set_lent(bool lent) noexcept;
  void kick() noexcept;
  // Called whenever a duty may have fallen to the thread.
  void ensure_served() noexcept;

  const LockRef& lock_;
  device::Worker& worker_;
  const bool needs_progress_;
  const std::atomic<std::uint32_t>& bystanders_;
  std::atomic<bool> polled_{false};
  std::atomic<bool> may_skip_note_{false};  // polled_ is set, and no lease needs renewing

  Seat* leader_ = nullptr;
  List<Seat> followers_;
  std::uint32_t prompt_ = 0;
  std::uint64_t backlog_ = 0;
  State state_ = State::working;
  bool lent_ = false;
  bool kicked_ = false;
  bool stopping_ = false;
  PollLease lease_;
  Crowding crowding_;
  std::atomic<Clock::time_point> looked_at_{};  // when a tick last cleared polled_
  std::atomic<int> patience_ms_{0};             // crowding_'s, for a thread without the lock

  // Other domains' threads read this line, which is written only when the poller changes.
  alignas(kCacheLine) std::atomic<std::thread::id> poller_;
  Doorbell leader_bell_;
  Doorbell thread_bell_;
  Thread thread_;
};

}  // namespace dapple::core
