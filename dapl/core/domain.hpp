// Progress domains: groups of EVDs that endpoints or an SRQ tie together, like UCX's workers.
//
// Each has a lock, a worker of the device and a thread. The order of locks is: control, domains, a
// CNO's. Only the holder of the control lock waits for a domain while it holds another, so domains
// need no order among themselves.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <initializer_list>
#include <memory>

#include "base/cache_lines.hpp"
#include "core/object.hpp"
#include "core/progress.hpp"
#include "core/region_cache.hpp"
#include "device/device.hpp"

namespace dapple::core {

// One bit for each domain of an adapter.
using DomainSet = std::uint32_t;

class Domains;

class Domain final : public device::WorkerLock {
 public:
  static constexpr std::uint32_t kPollsPerYield = 1024;

  Domain(Domains& all, unsigned index);
  Domain(const Domain&) = delete;
  Domain& operator=(const Domain&) = delete;
  ~Domain();

  // For the holder of the control lock, and it may nest. Others take data_lock().
  void lock() noexcept override;
  void unlock() noexcept override;
  [[nodiscard]] bool is_held() const noexcept override { return lock_.get().is_mine(); }
  [[nodiscard]] const LockRef& data_lock() const noexcept { return lock_; }

  // For the holder of the control lock and this one: lets the data path run for a moment.
  void pause() noexcept;

  [[nodiscard]] unsigned index() const noexcept { return index_; }
  // This domain, and those that share its lock.
  [[nodiscard]] DomainSet tied() const noexcept { return tied_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_tied() const noexcept { return tied() != 1U << index_; }

  [[nodiscard]] device::Worker& worker() const noexcept { return *worker_; }
  [[nodiscard]] Progress& progress() noexcept { return progress_; }
  [[nodiscard]] FilledCaches& caches() noexcept { return caches_; }
  // For the completions of endpoints that have no EVD.
  [[nodiscard]] device::CompletionQueue& discarding_queue();

  // A consumer's poll of one queue, and of the tied domains, whose queue pairs may feed it.
  void poll(device::CompletionQueue& queue) noexcept;
  // Brings every count of finished work up to date.
  void poll_all() noexcept;

  // Follows a dequeue that found nothing. True now and then during a long run of those, when the
  // caller should yield its core.
  [[nodiscard]] bool note_idle() noexcept {
    return ++idle_polls_ % kPollsPerAssist == 0 && assist_or_yield();
  }
  void note_work() noexcept { idle_polls_ = 0; }

  void add_member(Object& object) noexcept;
  void remove_member(Object& object) noexcept;

 private:
  friend class Domains;
  friend class Waiter;
  class Discarder;

  static constexpr std::uint32_t kPollsPerAssist = 16;

  [[nodiscard]] int drop() noexcept override;
  void restore(int nesting) noexcept override;
  bool assist_or_yield() noexcept;

  Domains& all_;
  const unsigned index_;
  const PooledLock own_lock_ = acquire_lock(LockUse::data);
  LockRef lock_{*own_lock_};
  std::atomic<DomainSet> tied_;
  const std::unique_ptr<device::Worker> worker_;

  alignas(kCacheLine) Domain* root_ = this;  // whose lock the tied domains use
  int nesting_ = 0;                          // of lock(); kept in the root
  std::uint32_t idle_polls_ = 0;
  std::atomic<std::uint32_t> waiters_{0};
  List<Object, InDomain> members_;
  std::size_t member_count_ = 0;
  std::unique_ptr<Discarder> discarder_;
  FilledCaches caches_;
  Progress progress_;
};

// Holds a domain, if there is one, for the holder of the control lock.
class DomainGuard {
 public:
  explicit DomainGuard(Domain* domain) noexcept : domain_(domain) {
    if (domain_ != nullptr) domain_->lock();
  }
  DomainGuard(const DomainGuard&) = delete;
  DomainGuard& operator=(const DomainGuard&) = delete;
  ~DomainGuard() {
    if (domain_ != nullptr) domain_->unlock();
  }

 private:
  Domain* domain_;
};

// An adapter's domains. They are made as they are needed and last until it closes. Once there are
// device::kMaxWorkers, unrelated groups share them.
class Domains {
 public:
  Domains(Lock& control, device::Device& device);
  Domains(const Domains&) = delete;
  Domains& operator=(const Domains&) = delete;
  // Waits for the waiters, already dismissed, to leave.
  ~Domains();

  // These need the control lock.
  //
  // Ties the domains together and gives the first; if all are null, gives the least used.
  Domain& tie(std::initializer_list<Domain*> domains);
  // Where the device needs all UD endpoints in one domain: that one, once there is any.
  Domain*& datagram_domain() noexcept { return datagram_domain_; }
  // Holds each domain in turn.
  template <typename Action>
  void visit(Action action) noexcept {
    for_each(all(), [&](Domain& domain) {
      const DomainGuard guard(&domain);
      action(domain);
    });
  }
  // Returns once whatever the data path was doing at the call has ended.
  void synchronize() noexcept {
    visit([](Domain& /*domain*/) {});
  }
  // For a consumer that polls for other events, which may depend on completions that nobody takes.
  void look_for_failures() noexcept;
  // For an EVD whose consumer may be waiting for such events at any time.
  void set_bystander(bool& is_bystander, bool wanted) noexcept;
  [[nodiscard]] bool holds_any() const noexcept;

  // The rest need no lock.
  [[nodiscard]] DomainSet all() const noexcept { return all_.load(std::memory_order_acquire); }
  template <typename Action>
  void for_each(DomainSet set, Action action) const {
    for (; set != 0; set &= set - 1) {
      action(*domains_[static_cast<std::size_t>(std::countr_zero(set))]);
    }
  }
  // Those that the calling thread has polled lately, and whose threads therefore stand back.
  [[nodiscard]] DomainSet polled_by_caller() const noexcept;
  // Polls those of them that are not in `except` and are not busy. One thread may be driving both
  // ends of a transfer, and looking at only one.
  void assist(DomainSet except) const noexcept;

 private:
  friend class Domain;
  friend class Waiter;

  Domain& add();
  Domain& least_used();
  void merge(Domain& root, Domain& other) noexcept;
  void untie_if_unused(Domain& root) noexcept;
  [[nodiscard]] std::size_t members_of(DomainSet set) const noexcept;

  Lock& control_;
  device::Device& device_;
  const bool needs_progress_;
  std::array<std::unique_ptr<Domain>, device::kMaxWorkers> domains_;
  std::atomic<DomainSet> all_{0};
  Domain* datagram_domain_ = nullptr;

  // Waiters that watch no domain, and set_bystander's EVDs.
  alignas(kCacheLine) std::atomic<std::uint32_t> bystanders_{0};
  unsigned next_to_look_at_ = 0;
};

}  // namespace dapple::core
