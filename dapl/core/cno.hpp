#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "base/doorbell.hpp"
#include "core/direct_wakeup.hpp"
#include "core/evd.hpp"
#include "core/object.hpp"
#include "core/waiter.hpp"

namespace dapple::core {

// A CNO. Its EVDs may be in any domains, so it has a lock of its own, which they take under theirs.
// It never looks at an EVD's queue: they tell it what it needs, and it keeps that in Evd::CnoState.
class alignas(kCacheLine) Cno final : public Object {
 public:
  static constexpr Kind kKind = Kind::cno;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_CNO;

  struct WithDescriptor {};
  struct Direct {};
  Cno(Adapter& adapter, DAT_OS_WAIT_PROXY_AGENT agent);
  Cno(Adapter& adapter, WithDescriptor tag);
  Cno(Adapter& adapter, Direct tag);
  ~Cno() override;

  // Under the control lock.
  [[nodiscard]] bool has_evds() const noexcept { return !attached_.empty(); }
  void set_agent(DAT_OS_WAIT_PROXY_AGENT agent);
  [[nodiscard]] DAT_CNO_PARAM query() const;

  // Under lock(). After DAT_ABORT this object may be gone.
  DAT_RETURN wait(DAT_TIMEOUT timeout, DAT_EVD_HANDLE& evd);

  // Under the control lock and the EVD's.
  void attach(Evd& evd) noexcept;
  void detach(Evd& evd) noexcept;
  void note_domain(Evd& evd) noexcept;

  // Under the EVD's lock.
  // For an EVD that is about to be enabled. True if its domain's worker is now lent to the
  // consumer.
  bool borrow_worker(Evd& evd) noexcept;
  void trigger(Evd& evd) noexcept;
  void withdraw(Evd& evd) noexcept;
  void note_taken(Evd& evd) noexcept;
  void note_waiter(Evd& evd, bool has_waiter) noexcept;
  // True if the consumer expects to hear of completions that none of its own calls looks for.
  [[nodiscard]] bool needs_prompting() const noexcept { return bell_ || expects_agent_.load(); }

 private:
  struct Sleeper : Link<Sleeper> {
    Waiter waiter;
  };

  // Tells the EVDs that needs_prompting has changed.
  void run_deferred() noexcept override;
  void count_in(Evd& evd, const Domain* domain) noexcept;
  [[nodiscard]] DomainSet watched_domains() const noexcept;
  Evd* first_pending() noexcept;
  DAT_EVD_HANDLE take_pending() noexcept;
  void forget_trigger(Evd& evd) noexcept;
  void clear_bell_if_idle() noexcept;
  void dismiss_waiters() noexcept;

  List<Evd, Attached> attached_;  // under the control lock
  std::optional<Doorbell> bell_;
  std::optional<DirectWakeup> direct_;
  // An agent is set anew after each call, and telling every EVD each time would be slow. So this
  // outlasts the call, until more events than there are EVDs have been taken with no agent.
  std::atomic<bool> expects_agent_{false};

  const PooledLock own_lock_ = acquire_lock(LockUse::data);
  // An EVD that has been triggered is in one of these until it is empty.
  List<Evd, Triggered> pending_;
  List<Evd, Triggered> reported_;  // by a wait, with no event taken since
  std::uint32_t evd_count_ = 0;
  std::uint32_t taken_without_agent_ = 0;
  std::array<std::uint32_t, device::kMaxWorkers> evds_in_domain_{};
  DomainSet domains_ = 0;
  List<Sleeper> sleepers_;
  SpinBackoff backoff_;
  DAT_OS_WAIT_PROXY_AGENT agent_{};
  bool rung_ = false;
};

}  // namespace dapple::core
