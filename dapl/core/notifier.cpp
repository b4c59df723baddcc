#include "core/notifier.hpp"

#include <algorithm>

#include "core/adapter.hpp"
#include "core/waiter.hpp"

namespace dapple::core {

Notifier::Notifier(Adapter& adapter, DAT_OS_WAIT_PROXY_AGENT agent)
    : Object(adapter, kKind), agent_(agent) {}

Notifier::Notifier(Adapter& adapter, WithDescriptor /*tag*/)
    : Object(adapter, kKind), bell_(std::in_place) {}

Notifier::~Notifier() { dismiss_waiters(); }

void Notifier::dismiss_waiters() noexcept {
  for (Waiter* waiter : waiters_) waiter->dismiss(failure(DAT_ABORT));
  waiters_.clear();
}

bool Notifier::needs_prompting() const noexcept {
  // Such a wait began before the first EVD with completions was attached.
  const auto looks_away = [](const Waiter* waiter) { return !waiter->wants_completions(); };
  return bell_ || agent_.proxy_agent_func != nullptr ||
         std::any_of(waiters_.begin(), waiters_.end(), looks_away);
}

void Notifier::set_agent(DAT_OS_WAIT_PROXY_AGENT agent) noexcept {
  agent_ = agent;
  retune_dispatchers();
}

void Notifier::retune_dispatchers() noexcept {
  for (Dispatcher& dispatcher : attached_) dispatcher.retune();
}

DAT_CNO_PARAM Notifier::query() const {
  DAT_CNO_PARAM result{};
  result.ia_handle = adapter().consumer_handle();
  if (bell_) {
    result.proxy_type = DAT_PROXY_TYPE_FD;
    result.proxy.fd = bell_->descriptor();
  } else if (agent_.proxy_agent_func != nullptr) {
    result.proxy_type = DAT_PROXY_TYPE_AGENT;
    result.proxy.agent = agent_;
  }
  return result;
}

void Notifier::detach(Dispatcher& dispatcher) noexcept {
  dispatcher.Link<Attached>::unlink();
  withdraw(dispatcher);
  if (attached_.empty()) dismiss_waiters();
}

void Notifier::withdraw(Dispatcher& dispatcher) noexcept {
  dispatcher.Link<Triggered>::unlink();
  dispatcher.unreported_ = false;
  quieten();
}

void Notifier::trigger(Dispatcher& dispatcher) noexcept {
  // A consumer may read the descriptor itself and then drain the EVD, and never ask us.
  const bool is_news =
      !dispatcher.unreported_ || dispatcher.taken() != dispatcher.taken_at_trigger_;
  dispatcher.unreported_ = true;
  dispatcher.taken_at_trigger_ = dispatcher.taken();
  if (!dispatcher.Link<Triggered>::is_linked()) triggered_.push_back(dispatcher);

  if (bell_ && is_news) {
    rung_ = true;
    bell_->ring();
  }
  for (Waiter* waiter : waiters_) waiter->wake();
  if (agent_.proxy_agent_func != nullptr) {
    const auto call = [agent = agent_, cno = handle(), evd = dispatcher.handle()] {
      if (kind_of(cno) == kKind) agent.proxy_agent_func(agent.instance_data, evd);
    };
    if (adapter().progress().defer_agent(call))
      set_agent({});  // DAT's rule: an agent is called once
  }
}

std::uint32_t Notifier::activity() const noexcept {
  std::uint32_t taken = 0;
  for (const Dispatcher& dispatcher : attached_) taken += dispatcher.taken();
  return taken;
}

// An EVD that was reported counts again once the consumer has taken any event, so that one which
// takes a single event for each wait, and from the EVD of its own choice, leaves none behind.
Dispatcher* Notifier::first_pending() noexcept {
  for (auto next = triggered_.begin(); next != triggered_.end();) {
    Dispatcher& dispatcher = *next++;
    if (dispatcher.size() == 0) {
      dispatcher.Link<Triggered>::unlink();
      dispatcher.unreported_ = false;
    } else if (dispatcher.waiter_ == nullptr &&
               (dispatcher.unreported_ || activity() != dispatcher.activity_at_report_)) {
      return &dispatcher;
    }
  }
  return nullptr;
}

DAT_EVD_HANDLE Notifier::take_pending() noexcept {
  Dispatcher* dispatcher = first_pending();
  if (dispatcher != nullptr) {
    dispatcher->unreported_ = false;
    dispatcher->activity_at_report_ = activity();
    dispatcher->Link<Triggered>::unlink();
    triggered_.push_back(*dispatcher);
  }
  quieten();
  return dispatcher == nullptr ? nullptr : dispatcher->handle();
}

void Notifier::quieten() noexcept {
  if (!rung_ || first_pending() != nullptr) return;
  rung_ = false;
  bell_->clear();
}

DAT_RETURN Notifier::wait(DAT_TIMEOUT timeout, DAT_EVD_HANDLE& dispatcher) {
  Progress& progress = adapter().progress();
  if (timeout == 0 && first_pending() == nullptr) {
    const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
    for (const Dispatcher& attached : attached_) {
      if (attached.queue() != nullptr) progress.poll(*attached.queue());
    }
  }
  dispatcher = take_pending();
  if (dispatcher != nullptr) return kSuccess;
  if (timeout == 0) return failure(DAT_QUEUE_EMPTY);

  const bool wants_completions = std::any_of(attached_.begin(), attached_.end(),
                                             [](const Dispatcher& each) { return each.queue(); });
  Waiter waiter(progress, timeout, wants_completions);
  // It also runs if the thread is cancelled.
  const auto leave = [&waiter](Notifier* self) {
    if (waiter.dismissed()) return;
    std::erase(self->waiters_, &waiter);
    if (!waiter.wants_completions()) self->retune_dispatchers();
  };
  const std::unique_ptr<Notifier, decltype(leave)> registration(this, leave);
  waiters_.push_back(&waiter);
  for (bool woken = true; woken && dispatcher == nullptr;) {
    woken = waiter.wait(nullptr);
    if (waiter.dismissed()) return waiter.verdict();
    dispatcher = take_pending();
  }
  return dispatcher != nullptr ? kSuccess : failure(DAT_QUEUE_EMPTY);
}

}  // namespace dapple::core
