#pragma once

#include <cstdint>
#include <memory>

#include "base/cache_lines.hpp"
#include "core/counters.hpp"
#include "core/domain.hpp"
#include "core/object.hpp"
#include "core/queued_event.hpp"
#include "core/waiter.hpp"
#include "device/device.hpp"

namespace dapple::core {

class Cno;
struct Attached;
struct Triggered;

inline constexpr DAT_COUNT kMaxQueueLength = 1 << 22;

// An EVD. Completions are in the sink's ring and other events in a list, merged in arrival order.
// It joins a domain when an endpoint first names it for completions.
class alignas(kCacheLine) Evd final : public Object,
                                      public device::CompletionSink,
                                      public Link<Attached>,
                                      public Link<Triggered> {
 public:
  static constexpr Kind kKind = Kind::evd;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE1;
  static constexpr std::uint32_t kCompletionFlags = DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG;

  Evd(Adapter& adapter, DAT_COUNT length, std::uint32_t flags);
  ~Evd() override;

  [[nodiscard]] bool takes(std::uint32_t flags) const noexcept { return (flags_ & flags) != 0; }
  [[nodiscard]] std::uint32_t size() const noexcept {
    return tail_ - head_ + static_cast<std::uint32_t>(events_.size());
  }
  [[nodiscard]] std::uint32_t taken() const noexcept {
    return head_ + events_taken_ + static_cast<std::uint32_t>(unqueued_);
  }
  // Does nothing if it is in a domain already. The caller holds the control lock and the domain's.
  void enter_domain(Domain& domain);
  // Null until it is in a domain.
  [[nodiscard]] device::CompletionQueue* queue() const noexcept { return queue_.get(); }
  [[nodiscard]] EvdCounters& counters() noexcept;
  // For the completions that are queued.
  void add_probes(status::Figure figure, status::Probes& probes) const noexcept {
    probes.add_queue(figure, head_, tail_);
  }

  // For when the slot's `completions` is set. It and describe are in completion_event.hpp.
  inline bool dequeue_completion(DAT_EVENT& event) noexcept;
  DAT_RETURN dequeue(DAT_EVENT& event) noexcept;
  // Follows either when it finds nothing. True if the caller should yield its core.
  [[nodiscard]] bool note_empty() noexcept {
    const DAT_UINT64 misses = ++dequeues_[DCNT_EVD_DEQUEUE_NOT_FOUND];
    Domain* const own = domain();
    if (own == nullptr) [[unlikely]] {
      return misses % Domain::kPollsPerYield == 0;
    }
    if (std::exchange(taken_when_empty_, taken()) != taken()) own->note_work();
    return own->note_idle();
  }
  // Whether an event for it may be among the work that waits for the control lock.
  [[nodiscard]] bool may_be_owed_events() const noexcept {
    return takes(DAT_EVD_CONNECTION_FLAG | DAT_EVD_ASYNC_FLAG) && queue_ && has_deferred_work();
  }
  // After DAT_ABORT or DAT_INVALID_STATE, this object may be gone.
  DAT_RETURN wait(DAT_TIMEOUT timeout, DAT_COUNT threshold, DAT_EVENT& event, DAT_COUNT* more);

  // For the holder of the control lock. It uses one of the spare nodes, if there is any.
  void post(const QueuedEvent& queued, QueuedEvents* spare = nullptr) noexcept;
  void post_software_event(void* pointer);

  void resize(DAT_COUNT length);
  void set_cno(Cno* cno) noexcept;
  void set_enabled(bool enabled) noexcept;
  void set_waitable(bool waitable) noexcept;
  [[nodiscard]] DAT_EVD_PARAM query() const;

  // Endpoints say when they feed this EVD under their own rules of notification, or need to see
  // each receive arrive.
  void count_controlled_stream(int change) noexcept { controlled_streams_ += change; }
  void count_watched_stream(int change) noexcept;
  // True if it is full, and then it has the manager offer requests again once it has room.
  [[nodiscard]] bool blocks_listener() noexcept;

  template <typename Predicate>
  [[nodiscard]] std::uint32_t count_completions(Predicate matches) const {
    std::uint32_t count = 0;
    for (std::uint32_t i = head_; i != tail_; ++i) count += matches(ring_[i & mask_]) ? 1U : 0U;
    return count;
  }

 private:
  friend class Cno;

  // Under the CNO's lock.
  struct CnoState {
    const Domain* domain = nullptr;
    bool has_waiter = false;
    bool unreported = false;  // triggered since a wait last gave it out
    bool taken_since_trigger = false;
  };

  void make_room() noexcept override;
  void on_added() noexcept override;
  void on_domain_changed() noexcept override;
  void run_deferred() noexcept override;

  // It may drop the lock for a while, after which this object may be gone.
  inline void describe(const device::Completion& completion, DAT_EVENT& event) const noexcept;
  void take(DAT_EVENT& event) noexcept;
  void add(const QueuedEvent& queued, QueuedEvents* spare) noexcept;
  [[nodiscard]] bool full() const noexcept { return size() >= length_; }
  void poll() noexcept;
  void set_waiter(Waiter* waiter) noexcept;
  [[nodiscard]] bool triggers_cno() const noexcept { return cno_ != nullptr && enabled_; }
  // Gives an error only if the wait was dismissed, or interrupted.
  DAT_RETURN block(DAT_TIMEOUT timeout, std::uint32_t threshold);
  [[nodiscard]] bool notifies(const device::Completion& completion) const noexcept;
  void notify() noexcept;
  void report_overflow() noexcept;
  void dismiss_waiter(DAT_RETURN verdict) noexcept;
  void resume_listeners() noexcept;
  // Brings the fields that the data path reads into line with the rest.
  void retune() noexcept;
  void update_bystander() noexcept;
  [[nodiscard]] bool has_deferred_work() const noexcept;

  LineArray<device::Completion> storage_;
  std::unique_ptr<device::CompletionQueue> queue_;
  EvdCounters counters_{};
  EvdCounters dequeues_{};      // outcomes that counters_ does not yet have
  std::uint64_t unqueued_ = 0;  // completions that went straight from the device to the consumer
  std::uint64_t unqueued_counted_ = 0;
  std::uint32_t taken_when_empty_ = 0;

  const std::uint32_t flags_;
  std::uint32_t length_;
  QueuedEvents events_;
  std::uint32_t events_taken_ = 0;
  // What the last event taken points at, which so outlives its endpoint or request.
  std::shared_ptr<PrivateBuffer> last_private_data_;
  // The overflow is over once this many events have been taken.
  std::uint32_t overflow_end_ = 0;
  bool has_overflowed_ = false;
  std::uint32_t overflows_to_report_ = 0;

  Waiter* waiter_ = nullptr;
  std::uint32_t threshold_ = 1;
  SpinBackoff backoff_;
  Cno* cno_ = nullptr;
  CnoState cno_state_;

  int controlled_streams_ = 0;
  int watched_streams_ = 0;
  bool enabled_ = true;
  bool waitable_ = true;
  bool prompt_ = false;
  bool borrows_worker_ = false;  // since it was last enabled
  bool is_bystander_ = false;
  bool has_blocked_listener_ = false;
  bool has_listener_to_resume_ = false;
};

// Where connection or asynchronous events go: nowhere, to an EVD of this adapter, or to one of
// another adapter, which the thread reaches once it has dropped our lock.
class EventDestination {
 public:
  EventDestination() = default;
  // Refuses a handle that is neither null nor an EVD with this flag.
  EventDestination(const Adapter& adapter, DAT_EVD_HANDLE handle, DAT_EVD_FLAGS flag,
                   DAT_RETURN_SUBTYPE bad);

  [[nodiscard]] DAT_EVD_HANDLE handle() const noexcept { return handle_; }
  void post(Adapter& adapter, const QueuedEvent& queued, QueuedEvents* spare) const noexcept;

 private:
  DAT_EVD_HANDLE handle_ = nullptr;
  Use<Evd> local_;
};

}  // namespace dapple::core
