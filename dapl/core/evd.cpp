#include "core/evd.hpp"

#include <new>

#include "base/log.hpp"
#include "core/cno.hpp"
#include "core/completion_event.hpp"
#include "core/cr.hpp"
#include "core/ep.hpp"
#include "core/ia.hpp"

namespace dapple::core {
namespace {

constexpr std::uint32_t kFirstRingSize = 16;
constexpr std::uint32_t kAllEvdFlags =
    DAT_EVD_SOFTWARE_FLAG | DAT_EVD_DEFAULT_FLAG | DAT_EVD_EXTENSION_BASE;

std::uint32_t checked_queue_length(DAT_COUNT length) {
  require(length > 0, bad_argument(2));
  if (length > kMaxQueueLength) {
    throw Error(bad_argument(2), "an EVD holds at most " + std::to_string(kMaxQueueLength) +
                                     " events, not " + std::to_string(length));
  }
  return static_cast<std::uint32_t>(length);
}

bool has_reached(std::uint32_t position, std::uint32_t mark) {
  return static_cast<std::int32_t>(position - mark) >= 0;
}

}  // namespace

Evd::Evd(Adapter& adapter, DAT_COUNT length, std::uint32_t flags)
    : Object(adapter, kKind), flags_(flags), length_(checked_queue_length(length)) {
  require(flags != 0 && (flags & ~kAllEvdFlags) == 0, bad_argument(4));
  if (takes(kCompletionFlags)) {
    storage_ = make_line_array<device::Completion>(kFirstRingSize);
    ring_ = storage_.get();
    mask_ = kFirstRingSize - 1;
  }
  slot().evd_flags.store(flags);
  retune();
}

Evd::~Evd() {
  dismiss_waiter(failure(DAT_ABORT));
  set_cno(nullptr);
  queue_.reset();
  update_bystander();
  // Nobody can answer a request whose event was never taken.
  for (const QueuedEvent& queued : events_) {
    const DAT_EVENT_NUMBER number = queued.event.event_number;
    if (number != DAT_CONNECTION_REQUEST_EVENT &&
        number != event_number(DAT_IB_UD_CONNECTION_REQUEST_EVENT)) {
      continue;
    }
    DAT_CR_HANDLE handle = queued.event.event_data.cr_arrival_event_data.cr_handle;
    if (auto* request = live<ConnectionRequest>(handle)) destroy(*request);
  }
}

void Evd::enter_domain(Domain& domain) {
  if (queue_) return;
  queue_ = domain.worker().create_completion_queue(*this);
  join(domain);
  update_bystander();
}

void Evd::on_domain_changed() noexcept {
  retune();
  if (waiter_ != nullptr) waiter_->restart();
  if (cno_ != nullptr) cno_->note_domain(*this);
}

void Evd::retune() noexcept {
  DAPPLE_ASSERT(lock().is_mine());
  const bool is_plain = queue_ && waiter_ == nullptr && events_.empty() && !has_blocked_listener_ &&
                        !triggers_cno() && !domain()->is_tied();
  slot().completions = is_plain ? this : nullptr;
  const auto others = static_cast<std::uint32_t>(events_.size());
  const bool sees_each = waiter_ != nullptr || triggers_cno() || watched_streams_ != 0;
  notify_above_ = sees_each || others >= length_ ? 0 : length_ - others;
  const bool prompt = watched_streams_ != 0 || (triggers_cno() && cno_->needs_prompting());
  if (queue_) domain()->progress().set_prompt(prompt_, prompt);
}

// A wait through a CNO, or on an EVD that also takes completions, watches only some domains. Yet
// the connection that breaks may be in any.
void Evd::update_bystander() noexcept {
  const bool wanted = takes(DAT_EVD_CONNECTION_FLAG) && (queue_ || cno_ != nullptr);
  adapter().domains().set_bystander(is_bystander_, wanted);
}

bool Evd::has_deferred_work() const noexcept { return adapter().control().has_deferred(); }

void Evd::make_room() noexcept {
  const std::uint32_t capacity = 2 * (mask_ + 1);
  LineArray<device::Completion> larger;
  try {
    if (capacity > kMaxQueueLength) throw std::bad_alloc();
    larger = make_line_array<device::Completion>(capacity);
  } catch (const std::bad_alloc&) {
    ++head_;
    if (!has_overflowed_ || has_reached(taken(), overflow_end_)) {
      log(Topic::error, "an EVD with ", size(), " events cannot grow, and is dropping its oldest");
    }
    report_overflow();
    return;
  }
  for (std::uint32_t i = head_; i != tail_; ++i) larger[i & (capacity - 1)] = ring_[i & mask_];
  storage_ = std::move(larger);
  ring_ = storage_.get();
  mask_ = capacity - 1;
}

void Evd::on_added() noexcept {
  DAPPLE_ASSERT(lock().is_mine());
  const device::Completion& completion = ring_[(tail_ - 1) & mask_];
  if (size() > length_) report_overflow();
  if (watched_streams_ != 0 && (completion.flags & device::Completion::kShared) != 0) {
    if (auto* endpoint = live_in_domain<Endpoint>(completion.owner)) endpoint->on_shared_receive();
  }
  if ((waiter_ != nullptr || cno_ != nullptr) && notifies(completion)) {
    ++counters_[DCNT_EVD_DTO_CALLBACK];
    notify();
  }
}

bool Evd::notifies(const device::Completion& completion) const noexcept {
  if (completion.status != DAT_DTO_SUCCESS) return true;
  if ((completion.flags & device::Completion::kQuiet) != 0) {
    // A bind's owner is its RMR, and its flag was checked when it was posted.
    const auto* poster = live<Endpoint>(completion.owner);
    return poster != nullptr && !poster->allows_unsignalled();
  }
  if (controlled_streams_ == 0 || completion.opcode < device::Opcode::receive ||
      (completion.flags & device::Completion::kSolicited) != 0) {
    return true;
  }
  const auto* endpoint = live_in_domain<Endpoint>(completion.owner);
  return endpoint == nullptr || !endpoint->waits_for_solicited();
}

void Evd::notify() noexcept {
  if (waiter_ != nullptr) {
    if (size() >= threshold_) waiter_->wake();
  } else if (triggers_cno()) {
    cno_->trigger(*this);
  }
}

void Evd::report_overflow() noexcept {
  const bool is_new = !has_overflowed_ || has_reached(taken(), overflow_end_);
  has_overflowed_ = true;
  overflow_end_ = taken() + size();
  if (!is_new) return;
  ++overflows_to_report_;
  defer();
}

void Evd::run_deferred() noexcept {
  if (std::exchange(has_listener_to_resume_, false)) adapter().cm_router().resume_listeners(*this);
  // The asynchronous EVD just grows: a report would only add to it.
  if (handle() == adapter().async_handle()) overflows_to_report_ = 0;
  while (overflows_to_report_ != 0) {
    --overflows_to_report_;
    log(Topic::evd, "an EVD of length ", length_, " has overflowed");
    adapter().post_async(DAT_ASYNC_ERROR_EVD_OVERFLOW, handle(), DAT_EVD_OVERFLOW_ERROR);
  }
}

void Evd::post(const QueuedEvent& queued, QueuedEvents* spare) noexcept {
  const DomainGuard guard(domain());
  add(queued, spare);
}

void Evd::add(const QueuedEvent& queued, QueuedEvents* spare) noexcept {
  try {
    if (events_.size() >= static_cast<std::size_t>(kMaxQueueLength)) throw std::bad_alloc();
    if (spare != nullptr && !spare->empty()) {
      events_.splice(events_.end(), *spare, spare->begin());
    } else {
      events_.emplace_back();
    }
  } catch (const std::bad_alloc&) {
    log(Topic::error, "an EVD with ", size(), " events cannot grow, and has dropped an event");
    report_overflow();
    return;
  }
  QueuedEvent& added = events_.back() = queued;
  added.event.evd_handle = handle();
  added.completions_before = tail_;
  if (queued.private_data) ++counters_[DCNT_EVD_CONN_CALLBACK];
  retune();
  if (size() > length_) report_overflow();
  notify();
}

void Evd::post_software_event(void* pointer) {
  require(takes(DAT_EVD_SOFTWARE_FLAG), bad_argument(1));
  require(!full(), failure(DAT_QUEUE_FULL));
  QueuedEvents node(1);
  QueuedEvent queued;
  queued.event.event_number = DAT_SOFTWARE_EVENT;
  queued.event.event_data.software_event_data.pointer = pointer;
  add(queued, &node);
}

void Evd::take(DAT_EVENT& event) noexcept {
  const auto follow_up = [this] {
    if (triggers_cno()) cno_->note_taken(*this);
    resume_listeners();
  };
  if (events_.empty() || (!empty() && !has_reached(head_, events_.front().completions_before))) {
    const device::Completion completion = ring_[head_++ & mask_];
    follow_up();
    describe(completion, event);
    return;
  }
  event = events_.front().event;
  if (events_.front().private_data) last_private_data_ = events_.front().private_data;
  events_.pop_front();
  ++events_taken_;
  retune();
  follow_up();
}

bool Evd::blocks_listener() noexcept {
  const DomainGuard guard(domain());
  if (!full()) return false;
  has_blocked_listener_ = true;
  retune();
  return true;
}

void Evd::resume_listeners() noexcept {
  if (!has_blocked_listener_ || full()) return;
  has_blocked_listener_ = false;
  has_listener_to_resume_ = true;
  retune();
  defer();
}

void Evd::poll() noexcept {
  if (queue_) return domain()->poll(*queue_);
  adapter().domains().look_for_failures();
  adapter().control().catch_up();
}

DAT_RETURN Evd::dequeue(DAT_EVENT& event) noexcept {
  if (waiter_ != nullptr) return bad_state(DAT_INVALID_STATE_EVD_WAITER);
  const bool has_completions = takes(kCompletionFlags);
  if (size() == 0) {
    poll();
    // Programs compare a DTO EVD's answer with the bare type.
    if (size() == 0)
      return has_completions ? DAT_RETURN{DAT_QUEUE_EMPTY} : failure(DAT_QUEUE_EMPTY);
    if (has_completions) ++dequeues_[DCNT_EVD_DEQUEUE_POLL_FOUND];
  }
  ++dequeues_[DCNT_EVD_DEQUEUE_FOUND];
  take(event);
  return kSuccess;
}

EvdCounters& Evd::counters() noexcept {
  const DAT_UINT64 unqueued = unqueued_ - std::exchange(unqueued_counted_, unqueued_);
  dequeues_[DCNT_EVD_DEQUEUE_FOUND] += unqueued;
  dequeues_[DCNT_EVD_DEQUEUE_POLL_FOUND] += unqueued;
  const DAT_UINT64 misses = dequeues_[DCNT_EVD_DEQUEUE_NOT_FOUND];
  dequeues_[DCNT_EVD_DEQUEUE] = dequeues_[DCNT_EVD_DEQUEUE_FOUND] + misses;
  dequeues_[DCNT_EVD_DEQUEUE_POLL] =
      takes(kCompletionFlags) ? dequeues_[DCNT_EVD_DEQUEUE_POLL_FOUND] + misses : 0;
  for (std::size_t i = 0; i < counters_.size(); ++i) counters_[i] += std::exchange(dequeues_[i], 0);
  return counters_;
}

DAT_RETURN Evd::wait(DAT_TIMEOUT timeout, DAT_COUNT threshold, DAT_EVENT& event, DAT_COUNT* more) {
  const auto wanted = static_cast<std::uint32_t>(threshold);
  if (threshold < 1 || wanted > length_) return bad_argument(3);
  if (!waitable_) return bad_state(DAT_INVALID_STATE_EVD_UNWAITABLE);
  if (waiter_ != nullptr) return bad_state(DAT_INVALID_STATE_EVD_WAITER);
  if (wanted > 1 && controlled_streams_ != 0) return bad_state(DAT_INVALID_STATE_EVD_CONFIG_NOTIFY);

  ++counters_[DCNT_EVD_WAIT];
  if (size() < wanted) {
    const DAT_RETURN verdict = block(timeout, wanted);
    if (verdict != kSuccess) return verdict;
  }
  const bool enough = size() >= wanted;
  if (more != nullptr) *more = static_cast<DAT_COUNT>(size() - (enough ? 1 : 0));
  if (enough) {
    take(event);
    return kSuccess;
  }
  // Programs compare a DTO EVD's answer with the bare type, as they do DAT_INTERRUPTED_CALL.
  return takes(kCompletionFlags) ? DAT_RETURN{DAT_TIMEOUT_EXPIRED} : failure(DAT_TIMEOUT_EXPIRED);
}

DAT_RETURN Evd::block(DAT_TIMEOUT timeout, std::uint32_t threshold) {
  using Outcome = Waiter::Outcome;
  {
    const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
    poll();
  }
  if (timeout == 0 || size() >= threshold) return kSuccess;

  ++counters_[DCNT_EVD_WAIT_BLOCKED];
  Waiter waiter(*this, timeout);
  // It also runs if the thread is cancelled.
  const auto leave = [&waiter](Evd* self) {
    if (!waiter.dismissed()) self->set_waiter(nullptr);
  };
  const std::unique_ptr<Evd, decltype(leave)> registration(this, leave);
  threshold_ = threshold;
  set_waiter(&waiter);
  for (;;) {
    const Outcome outcome =
        waiter.wait({queue_ ? domain()->tied() : 0, domain(), queue_.get()}, backoff_);
    if (waiter.dismissed()) return waiter.verdict();
    if (outcome == Outcome::woken) ++counters_[DCNT_EVD_WAIT_NOTIFY];
    if (outcome == Outcome::woken || outcome == Outcome::timed_out || size() >= threshold) {
      return kSuccess;
    }
    // As in stock, a signal does not end a wait for other events.
    if (outcome == Outcome::interrupted && takes(kCompletionFlags)) return DAT_INTERRUPTED_CALL;
  }
}

void Evd::set_waiter(Waiter* waiter) noexcept {
  waiter_ = waiter;
  if (cno_ != nullptr) cno_->note_waiter(*this, waiter != nullptr);
  retune();
}

void Evd::dismiss_waiter(DAT_RETURN verdict) noexcept {
  if (waiter_ == nullptr) return;
  waiter_->dismiss(verdict);
  set_waiter(nullptr);
}

void Evd::resize(DAT_COUNT length) {
  const std::uint32_t wanted = checked_queue_length(length);
  require(size() <= wanted, bad_state(DAT_INVALID_STATE_EVD_IN_USE));
  require(waiter_ == nullptr || threshold_ <= wanted, bad_state(DAT_INVALID_STATE_EVD_WAITER));
  length_ = wanted;
  has_overflowed_ = false;
  retune();
  resume_listeners();
}

void Evd::set_cno(Cno* cno) noexcept {
  if (cno == cno_) return;
  if (std::exchange(borrows_worker_, false)) domain()->progress().recall();
  if (cno_ != nullptr) cno_->detach(*this);
  cno_ = cno;
  if (cno_ != nullptr) cno_->attach(*this);
  set_enabled(enabled_);
  update_bystander();
}

void Evd::set_enabled(bool enabled) noexcept {
  const bool borrows = enabled && !enabled_ && cno_ != nullptr && cno_->borrow_worker(*this);
  enabled_ = enabled;
  retune();
  if (borrows) {
    borrows_worker_ = true;
    domain()->worker().arm();  // if it has more work, its descriptor is readable
  } else if (!enabled && std::exchange(borrows_worker_, false)) {
    domain()->progress().note_borrower_awake();
  }
  if (!enabled_ && cno_ != nullptr) cno_->withdraw(*this);
  if (size() != 0 && waiter_ == nullptr) notify();
}

void Evd::set_waitable(bool waitable) noexcept {
  waitable_ = waitable;
  if (!waitable) dismiss_waiter(bad_state(DAT_INVALID_STATE_EVD_UNWAITABLE));
}

void Evd::count_watched_stream(int change) noexcept {
  watched_streams_ += change;
  retune();
}

DAT_EVD_PARAM Evd::query() const {
  DAT_EVD_PARAM result{};
  result.ia_handle = adapter().consumer_handle();
  result.evd_qlen = static_cast<DAT_COUNT>(length_);
  result.evd_state =
      static_cast<DAT_EVD_STATE>((enabled_ ? DAT_EVD_STATE_ENABLED : DAT_EVD_STATE_DISABLED) |
                                 (waitable_ ? DAT_EVD_STATE_WAITABLE : DAT_EVD_STATE_UNWAITABLE));
  result.cno_handle = cno_ == nullptr ? nullptr : cno_->handle();
  result.evd_flags = static_cast<DAT_EVD_FLAGS>(flags_);
  return result;
}

EventDestination::EventDestination(const Adapter& adapter, DAT_EVD_HANDLE handle,
                                   DAT_EVD_FLAGS flag, DAT_RETURN_SUBTYPE bad)
    : handle_(handle), local_(adapter.find<Evd>(handle)) {
  if (handle == nullptr) return;
  require(kind_of(handle) == Kind::evd && (find_slot(handle)->evd_flags.load() & flag) != 0,
          bad_handle(bad));
}

void EventDestination::post(Adapter& adapter, const QueuedEvent& queued,
                            QueuedEvents* spare) const noexcept {
  if (local_) {
    local_->post(queued, spare);
  } else if (handle_ != nullptr) {
    try {
      adapter.control().call_unlocked([handle = handle_, queued] {
        Object* foreign = enter_control(handle, Kind::evd);
        if (foreign == nullptr) return;
        const std::lock_guard guard(foreign->control_lock(), std::adopt_lock);
        static_cast<Evd*>(foreign)->post(queued);
      });
    } catch (const std::bad_alloc&) {
      log(Topic::error, "out of memory: an event for another adapter's EVD was dropped");
    }
  }
}

}  // namespace dapple::core
