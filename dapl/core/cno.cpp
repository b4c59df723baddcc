#include "core/cno.hpp"

#include <algorithm>

#include "core/adapter.hpp"
#include "core/waiter.hpp"

namespace dapple::core {

Cno::Cno(Adapter& adapter, DAT_OS_WAIT_PROXY_AGENT agent) : Object(adapter, kKind), agent_(agent) {}

Cno::Cno(Adapter& adapter, WithDescriptor /*tag*/) : Object(adapter, kKind), bell_(std::in_place) {}

Cno::~Cno() { dismiss_waiters(); }

void Cno::dismiss_waiters() noexcept {
  for (Waiter* waiter : waiters_) waiter->dismiss(failure(DAT_ABORT));
  waiters_.clear();
}

bool Cno::needs_prompting() const noexcept {
  // Such a wait began before the first EVD with completions was attached.
  const auto looks_away = [](const Waiter* waiter) { return !waiter->wants_completions(); };
  return bell_ || agent_.proxy_agent_func != nullptr ||
         std::any_of(waiters_.begin(), waiters_.end(), looks_away);
}

void Cno::set_agent(DAT_OS_WAIT_PROXY_AGENT agent) noexcept {
  agent_ = agent;
  retune_evds();
}

void Cno::retune_evds() noexcept {
  for (Evd& evd : attached_) evd.retune();
}

DAT_CNO_PARAM Cno::query() const {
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

void Cno::detach(Evd& evd) noexcept {
  evd.Link<Attached>::unlink();
  withdraw(evd);
  if (attached_.empty()) dismiss_waiters();
}

void Cno::withdraw(Evd& evd) noexcept {
  evd.Link<Triggered>::unlink();
  evd.unreported_ = false;
  quieten();
}

void Cno::trigger(Evd& evd) noexcept {
  // A consumer may read the descriptor itself and then drain the EVD, and never ask us.
  const bool is_news = !evd.unreported_ || evd.taken() != evd.taken_at_trigger_;
  evd.unreported_ = true;
  evd.taken_at_trigger_ = evd.taken();
  if (!evd.Link<Triggered>::is_linked()) triggered_.push_back(evd);

  if (bell_ && is_news) {
    rung_ = true;
    bell_->ring();
  }
  for (Waiter* waiter : waiters_) waiter->wake();
  if (agent_.proxy_agent_func != nullptr) {
    const auto call = [agent = agent_, cno = handle(), evd = evd.handle()] {
      if (kind_of(cno) == kKind) agent.proxy_agent_func(agent.instance_data, evd);
    };
    if (adapter().progress().defer_agent(call))
      set_agent({});  // DAT's rule: an agent is called once
  }
}

std::uint32_t Cno::activity() const noexcept {
  std::uint32_t taken = 0;
  for (const Evd& evd : attached_) taken += evd.taken();
  return taken;
}

// An EVD that was reported counts again once the consumer has taken any event, so that one which
// takes a single event for each wait, and from the EVD of its own choice, leaves none behind.
Evd* Cno::first_pending() noexcept {
  for (auto next = triggered_.begin(); next != triggered_.end();) {
    Evd& evd = *next++;
    if (evd.size() == 0) {
      evd.Link<Triggered>::unlink();
      evd.unreported_ = false;
    } else if (evd.waiter_ == nullptr &&
               (evd.unreported_ || activity() != evd.activity_at_report_)) {
      return &evd;
    }
  }
  return nullptr;
}

DAT_EVD_HANDLE Cno::take_pending() noexcept {
  Evd* evd = first_pending();
  if (evd != nullptr) {
    evd->unreported_ = false;
    evd->activity_at_report_ = activity();
    evd->Link<Triggered>::unlink();
    triggered_.push_back(*evd);
  }
  quieten();
  return evd == nullptr ? nullptr : evd->handle();
}

void Cno::quieten() noexcept {
  if (!rung_ || first_pending() != nullptr) return;
  rung_ = false;
  bell_->clear();
}

DAT_RETURN Cno::wait(DAT_TIMEOUT timeout, DAT_EVD_HANDLE& evd) {
  Progress& progress = adapter().progress();
  if (timeout == 0 && first_pending() == nullptr) {
    const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
    for (const Evd& attached : attached_) {
      if (attached.queue() != nullptr) progress.poll(*attached.queue());
    }
  }
  evd = take_pending();
  if (evd != nullptr) return kSuccess;
  if (timeout == 0) return failure(DAT_QUEUE_EMPTY);

  const bool wants_completions =
      std::any_of(attached_.begin(), attached_.end(), [](const Evd& each) { return each.queue(); });
  Waiter waiter(progress, timeout, wants_completions);
  // It also runs if the thread is cancelled.
  const auto leave = [&waiter](Cno* self) {
    if (waiter.dismissed()) return;
    std::erase(self->waiters_, &waiter);
    if (!waiter.wants_completions()) self->retune_evds();
  };
  const std::unique_ptr<Cno, decltype(leave)> registration(this, leave);
  waiters_.push_back(&waiter);
  for (bool woken = true; woken && evd == nullptr;) {
    woken = waiter.wait(nullptr);
    if (waiter.dismissed()) return waiter.verdict();
    evd = take_pending();
  }
  return evd != nullptr ? kSuccess : failure(DAT_QUEUE_EMPTY);
}

}  // namespace dapple::core
