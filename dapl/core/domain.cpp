#include "core/domain.hpp"

#include <chrono>
#include <thread>

#include "base/log.hpp"
#include "base/unlocked.hpp"

namespace dapple::core {
namespace {

// The caller holds another lock, so it waits neither for this one nor for its contenders.
void poll_unless_busy(Domain& domain) noexcept {
  if (!domain.data_lock().try_lock()) return;
  domain.worker().poll();
  static_cast<void>(domain.data_lock().get().release());
}

}  // namespace

class Domain::Discarder final : public device::CompletionSink {
 public:
  explicit Discarder(device::Worker& worker) {
    ring_ = &entry_;
    queue_ = worker.create_completion_queue(*this);
  }
  [[nodiscard]] device::CompletionQueue& queue() const { return *queue_; }

 private:
  void make_room() noexcept override { head_ = tail_; }
  void on_added() noexcept override { head_ = tail_; }

  device::Completion entry_{};
  std::unique_ptr<device::CompletionQueue> queue_;
};

Domain::Domain(Domains& all, unsigned index)
    : all_(all),
      index_(index),
      tied_(1U << index),
      worker_(all.device_.create_worker(index, *this)),
      progress_(lock_, *worker_, all.needs_progress_, all.bystanders_) {}

Domain::~Domain() { DAPPLE_ASSERT(members_.empty()); }

void Domain::lock() noexcept {
  DAPPLE_ASSERT(all_.control_.is_mine());
  if (root_->nesting_ == 0) lock_.lock();
  ++root_->nesting_;
}

void Domain::unlock() noexcept {
  if (--root_->nesting_ == 0) lock_.unlock();
}

int Domain::drop() noexcept {
  DAPPLE_ASSERT(all_.control_.is_mine() && is_held());
  const int nesting = std::exchange(root_->nesting_, 0);
  lock_.unlock();
  return nesting;
}

void Domain::restore(int nesting) noexcept {
  lock_.lock();
  root_->nesting_ = nesting;
}

void Domain::pause() noexcept {
  unlocked([] { std::this_thread::sleep_for(std::chrono::microseconds(20)); });
}

device::CompletionQueue& Domain::discarding_queue() {
  DAPPLE_ASSERT(is_held());
  if (!discarder_) discarder_ = std::make_unique<Discarder>(*worker_);
  return discarder_->queue();
}

void Domain::poll(device::CompletionQueue& queue) noexcept {
  progress_.poll(&queue);
  all_.for_each(tied() & ~(1U << index_), [](Domain& other) { other.progress_.poll(nullptr); });
}

void Domain::poll_all() noexcept {
  DAPPLE_ASSERT(is_held());
  all_.for_each(tied(), [](Domain& each) { each.worker_->poll(); });
}

bool Domain::assist_or_yield() noexcept {
  all_.assist(tied());
  return idle_polls_ % kPollsPerYield == 0;
}

void Domain::add_member(Object& object) noexcept {
  members_.push_back(object);
  ++member_count_;
}

void Domain::remove_member(Object& object) noexcept {
  object.Link<InDomain>::unlink();
  --member_count_;
}

Domains::Domains(Lock& control, device::Device& device)
    : control_(control), device_(device), needs_progress_(device.attributes().needs_progress) {
  add();
}

Domains::~Domains() {
  const auto wait_out = [this](const std::atomic<std::uint32_t>& waiters) {
    while (waiters.load() != 0) {
      // A waiter on its way out may be queued behind another that wants the control lock.
      const Unlocked unlocked(control_);
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  };
  wait_out(bystanders_);
  for_each(all(), [&](Domain& domain) { wait_out(domain.waiters_); });
  // A thread may be using another domain's lock.
  for_each(all(), [](Domain& domain) { domain.progress_.stop(); });
}

Domain& Domains::add() {
  const auto index = static_cast<unsigned>(std::popcount(all()));
  domains_[index] = std::make_unique<Domain>(*this, index);
  all_.fetch_or(1U << index);
  return *domains_[index];
}

std::size_t Domains::members_of(DomainSet set) const noexcept {
  std::size_t count = 0;
  for_each(set, [&](const Domain& domain) { count += domain.member_count_; });
  return count;
}

Domain& Domains::least_used() {
  Domain* best = domains_[0].get();
  for_each(all(), [&](Domain& domain) {
    untie_if_unused(*domain.root_);
    if (members_of(domain.tied()) < members_of(best->tied())) best = &domain;
  });
  if (members_of(best->tied()) == 0 || domains_.back()) return *best;
  try {
    return add();
  } catch (const std::exception& error) {
    log(Topic::warning, "two groups of EVDs will share a lock: ", error.what());
    return *best;
  }
}

Domain& Domains::tie(std::initializer_list<Domain*> domains) {
  DAPPLE_ASSERT(control_.is_mine());
  Domain* first = nullptr;
  for (Domain* domain : domains) {
    if (first == nullptr) {
      first = domain;
    } else if (domain != nullptr && domain->root_ != first->root_) {
      merge(*first->root_, *domain->root_);
    }
  }
  return first != nullptr ? *first : least_used();
}

// Queue pairs cannot move between workers, so both stay, and only the lock becomes one.
void Domains::merge(Domain& root, Domain& other) noexcept {
  const DomainGuard guard(&root);
  other.lock();
  Lock& abandoned = other.lock_.get();
  root.nesting_ += std::exchange(other.nesting_, 0) - 1;
  const DomainSet both = root.tied() | other.tied();
  for_each(both, [&](Domain& domain) {
    domain.root_ = &root;
    domain.tied_.store(both, std::memory_order_relaxed);
    domain.lock_.set(root.lock_.get());
    for (Object& member : domain.members_) {
      member.slot_->lock.set(root.lock_.get());
      member.on_domain_changed();
    }
  });
  abandoned.unlock();
}

void Domains::untie_if_unused(Domain& root) noexcept {
  if (!root.is_tied() || root.nesting_ != 0 || members_of(root.tied()) != 0) return;
  const DomainGuard guard(&root);
  for_each(root.tied(), [](Domain& domain) {
    domain.root_ = &domain;
    domain.tied_.store(1U << domain.index_, std::memory_order_relaxed);
    domain.lock_.set(*domain.own_lock_);
  });
}

void Domains::set_bystander(bool& is_bystander, bool wanted) noexcept {
  if (needs_progress_ || std::exchange(is_bystander, wanted) == wanted) return;
  if (wanted) {
    ++bystanders_;
    visit([](Domain& domain) { domain.progress_.hand_over(); });
  } else {
    --bystanders_;
  }
}

bool Domains::holds_any() const noexcept {
  bool held = false;
  for_each(all(), [&](const Domain& domain) { held |= domain.nesting_ != 0; });
  return held;
}

DomainSet Domains::polled_by_caller() const noexcept {
  DomainSet set = 0;
  for_each(all(), [&](const Domain& domain) {
    if (domain.progress_.is_polled_by_caller()) set |= 1U << domain.index_;
  });
  return set;
}

void Domains::assist(DomainSet except) const noexcept {
  if (needs_progress_ && all() != except) for_each(polled_by_caller() & ~except, poll_unless_busy);
}

void Domains::look_for_failures() noexcept {
  DAPPLE_ASSERT(control_.is_mine());
  if (needs_progress_) return;
  poll_unless_busy(*domains_[next_to_look_at_++ % static_cast<unsigned>(std::popcount(all()))]);
}

}  // namespace dapple::core
