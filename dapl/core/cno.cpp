#include "core/cno.hpp"

#include <mutex>

#include "core/ia.hpp"

namespace dapple::core {

Cno::Cno(Adapter& adapter, DAT_OS_WAIT_PROXY_AGENT agent) : Object(adapter, kKind) {
  set_agent(agent);
  slot().lock.set(*own_lock_);
}

Cno::Cno(Adapter& adapter, WithDescriptor /*tag*/) : Object(adapter, kKind), bell_(std::in_place) {
  slot().lock.set(*own_lock_);
}

Cno::Cno(Adapter& adapter, Direct /*tag*/)
    : Object(adapter, kKind), bell_(std::in_place), direct_(std::in_place, bell_->descriptor()) {
  slot().lock.set(*own_lock_);
}

Cno::~Cno() {
  const std::lock_guard guard(*own_lock_);
  dismiss_waiters();
  retire();
}

void Cno::dismiss_waiters() noexcept {
  sleepers_.clear_and_dispose([](Sleeper* each) { each->waiter.dismiss(failure(DAT_ABORT)); });
}

void Cno::set_agent(DAT_OS_WAIT_PROXY_AGENT agent) {
  const bool has_agent = agent.proxy_agent_func != nullptr;
  if (has_agent) adapter().start_agent_thread();
  {
    const std::lock_guard guard(*own_lock_);
    agent_ = agent;
    taken_without_agent_ = 0;
    if (expects_agent_.exchange(has_agent) == has_agent) return;
  }
  run_deferred();
}

void Cno::run_deferred() noexcept {
  for (Evd& evd : attached_) {
    const DomainGuard guard(evd.domain());
    evd.retune();
  }
}

DAT_CNO_PARAM Cno::query() const {
  DAT_CNO_PARAM result{};
  result.ia_handle = adapter().consumer_handle();
  const std::lock_guard guard(*own_lock_);
  if (bell_) {
    result.proxy_type = DAT_PROXY_TYPE_FD;
    result.proxy.fd = direct_ ? direct_->descriptor() : bell_->descriptor();
  } else if (agent_.proxy_agent_func != nullptr) {
    result.proxy_type = DAT_PROXY_TYPE_AGENT;
    result.proxy.agent = agent_;
  }
  return result;
}

void Cno::attach(Evd& evd) noexcept {
  attached_.push_back(evd);
  const std::lock_guard guard(*own_lock_);
  evd.cno_state_ = {.has_waiter = evd.waiter_ != nullptr};
  ++evd_count_;
  count_in(evd, evd.domain());
}

void Cno::detach(Evd& evd) noexcept {
  evd.Link<Attached>::unlink();
  const std::lock_guard guard(*own_lock_);
  --evd_count_;
  if (direct_) direct_->unwatch(evd);
  count_in(evd, nullptr);
  forget_trigger(evd);
  clear_bell_if_idle();
  if (attached_.empty()) dismiss_waiters();
}

void Cno::note_domain(Evd& evd) noexcept {
  const std::lock_guard guard(*own_lock_);
  count_in(evd, evd.domain());
}

void Cno::count_in(Evd& evd, const Domain* domain) noexcept {
  const DomainSet before = domains_;
  if (const Domain* old = std::exchange(evd.cno_state_.domain, domain)) {
    if (--evds_in_domain_[old->index()] == 0) domains_ &= ~(1U << old->index());
  }
  if (domain != nullptr) {
    ++evds_in_domain_[domain->index()];
    domains_ |= 1U << domain->index();
  }
  if (domains_ == before) return;
  for (Sleeper& sleeper : sleepers_) sleeper.waiter.restart();
}

DomainSet Cno::watched_domains() const noexcept {
  DomainSet set = 0;
  adapter().domains().for_each(domains_, [&](const Domain& domain) { set |= domain.tied(); });
  return set;
}

bool Cno::borrow_worker(Evd& evd) noexcept {
  if (!direct_ || evd.queue() == nullptr) return false;
  Progress& progress = evd.domain()->progress();
  const bool available = progress.can_lend();
  {
    const std::lock_guard guard(*own_lock_);
    if (!available) direct_->unwatch(evd);
    if (!available || !direct_->watch(evd, evd.domain()->worker().data_descriptor())) return false;
  }
  progress.lend(evd.prompt_);
  return true;
}

void Cno::trigger(Evd& evd) noexcept {
  const std::lock_guard guard(*own_lock_);
  Evd::CnoState& state = evd.cno_state_;
  // A consumer may read the descriptor itself and then drain the EVD, and never ask us.
  const bool is_news = !state.unreported || state.taken_since_trigger;
  state.taken_since_trigger = false;
  if (!std::exchange(state.unreported, true)) {
    evd.Link<Triggered>::unlink();
    pending_.push_back(evd);
  }

  if (bell_ && is_news) {
    rung_ = true;
    bell_->ring();
  }
  for (Sleeper& sleeper : sleepers_) sleeper.waiter.wake();
  if (agent_.proxy_agent_func != nullptr &&
      adapter().agent_thread().call(agent_, handle(), evd.handle())) {
    agent_ = {};  // DAT's rule: an agent is called once
  }
}

void Cno::withdraw(Evd& evd) noexcept {
  const std::lock_guard guard(*own_lock_);
  forget_trigger(evd);
  clear_bell_if_idle();
}

void Cno::note_taken(Evd& evd) noexcept {
  const std::lock_guard guard(*own_lock_);
  // An EVD that was reported counts again now, so that a consumer which takes a single event for
  // each wait, and from the EVD of its own choice, leaves none behind.
  pending_.splice(pending_.end(), reported_);
  if (expects_agent_.load() && agent_.proxy_agent_func == nullptr &&
      ++taken_without_agent_ > evd_count_) {
    expects_agent_.store(false);
    defer();
  }
  evd.cno_state_.taken_since_trigger = true;
  if (evd.size() == 0) forget_trigger(evd);
}

void Cno::note_waiter(Evd& evd, bool has_waiter) noexcept {
  const std::lock_guard guard(*own_lock_);
  evd.cno_state_.has_waiter = has_waiter;
}

void Cno::forget_trigger(Evd& evd) noexcept {
  evd.Link<Triggered>::unlink();
  evd.cno_state_.unreported = false;
}

// It passes over no more EVDs than there are waiting threads.
Evd* Cno::first_pending() noexcept {
  DAPPLE_ASSERT(own_lock_->is_mine());
  for (Evd& evd : pending_) {
    if (!evd.cno_state_.has_waiter) return &evd;
  }
  return nullptr;
}

DAT_EVD_HANDLE Cno::take_pending() noexcept {
  Evd* evd = first_pending();
  if (evd != nullptr) {
    forget_trigger(*evd);
    reported_.push_back(*evd);
  }
  clear_bell_if_idle();
  return evd == nullptr ? nullptr : evd->handle();
}

void Cno::clear_bell_if_idle() noexcept {
  if (!rung_ || first_pending() != nullptr) return;
  rung_ = false;
  bell_->clear();
}

// Programs compare these answers with the bare types.
DAT_RETURN Cno::wait(DAT_TIMEOUT timeout, DAT_EVD_HANDLE& evd) {
  using Outcome = Waiter::Outcome;
  evd = take_pending();
  if (evd != nullptr) return kSuccess;

  Sleeper sleeper{{}, {*this, timeout}};
  Waiter& waiter = sleeper.waiter;
  sleepers_.push_back(sleeper);
  Outcome outcome = Outcome::restarted;
  while (evd == nullptr && (outcome == Outcome::woken || outcome == Outcome::restarted)) {
    outcome = timeout == 0 ? waiter.poll_once(watched_domains())
                           : waiter.wait({.domains = watched_domains()}, backoff_);
    if (waiter.dismissed()) return waiter.verdict();
    evd = take_pending();
  }
  if (evd != nullptr) return kSuccess;
  return outcome == Outcome::interrupted ? DAT_INTERRUPTED_CALL : DAT_QUEUE_EMPTY;
}

}  // namespace dapple::core
