// One worker's dealings with a peer adapter whose segment we could open.
#pragma once

#include <bitset>
#include <memory>

#include "device/soft/poller.hpp"
#include "device/soft/shm/block_cache.hpp"
#include "device/soft/shm/peer_segment.hpp"

namespace dapple::device::soft {

// A link that must end when its peer's process does.
class PeerDeathListener : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  virtual void on_peer_died() noexcept = 0;

 protected:
  ~PeerDeathListener() = default;
};

// Once the process has died, this holds nothing of it, and what is written to it goes nowhere.
class ShmPeer final : Watcher, public boost::intrusive::list_base_hook<AutoHook> {
 public:
  ShmPeer(Poller& poller, BlockCache& cache, std::shared_ptr<PeerSegment> segment);
  ShmPeer(const ShmPeer&) = delete;
  ShmPeer& operator=(const ShmPeer&) = delete;
  ~ShmPeer();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] Inbox& inbox() const { return layout_->inbox; }
  [[nodiscard]] bool known_dead() const { return dead_; }
  [[nodiscard]] bool check_dead() const noexcept;
  // Whether its process id has ceased to name its memory. Its threads may not all have ended yet.
  [[nodiscard]] bool vanished() const { return dead_ || layout_->liveness.lost(); }
  void add_death_listener(PeerDeathListener& listener) { death_listeners_.push_back(listener); }

  // Whether cross-memory attach works from here to there.
  [[nodiscard]] bool attachable() const { return attachable_; }
  void forbid_attach() { attachable_ = false; }

  // Comes before the first ring() of one of the peer's workers.
  void add_worker(unsigned worker);
  // Tells the peer that a queue pair has news. See Bell::address.
  [[gnu::cold]] void ring(std::uint32_t address) const noexcept;
  // The same, but only a peer that is polling will notice.
  void mark(std::uint32_t address) const noexcept;
  // ring(), if the peer has raised this flag to ask for it. See raise_flag.
  template <std::memory_order kOrder = std::memory_order_relaxed>
  void ring_if(std::atomic<std::uint32_t>& resting, std::uint32_t address) const noexcept {
    std::uint32_t request = resting.load(kOrder);
    if (request == 0) [[likely]] {
      return;
    }
    ring(address);
    resting.compare_exchange_strong(request, 0);
  }

  // The slot where the key would be, if that exists. It may hold another key.
  [[nodiscard]] const PublishedKey* slot_of(std::uint32_t key) const {
    const std::uint32_t slot = cipher_.slot(key);
    if (slot >= layout_->key_count.load(std::memory_order_acquire)) return nullptr;
    return keys_ + slot;
  }
  // Tells the peer that a connection has begun to use its keys.
  [[gnu::cold]] void announce_access(std::uint32_t address) const noexcept;
  // See PeerBlocks.
  std::byte* map(const PublishedKey& slot, std::uint32_t key, const MrEntry& entry,
                 std::uint64_t address, std::uint64_t size) noexcept {
    return blocks_.map(*segment_, slot, key, entry, address, size);
  }
  [[nodiscard]] std::uint32_t mappings_dropped() const { return blocks_.dropped(); }

 private:
  friend class ShmPeerTable;

  void on_descriptor_ready() noexcept override;
  void report_freed_blocks() const noexcept;

  Poller& poller_;
  std::shared_ptr<PeerSegment> segment_;  // null once dead
  ShmSegmentLayout* layout_;
  const PublishedKey* keys_;
  pid_t pid_;
  KeyCipher cipher_;
  bool attachable_;
  bool dead_ = false;
  PeerBlocks blocks_;
  AutoList<PeerDeathListener> death_listeners_;
  std::bitset<kMaxWorkers> workers_;
  std::array<Descriptor, kMaxWorkers> pipes_;  // only for workers in another network namespace
};

// Shares one ShmPeer among all of a worker's connections and address handles that lead to it. It
// also tells them when we have freed blocks, and drops our mappings when they have.
class ShmPeerTable final : Task, BlockFreeListener {
 public:
  ShmPeerTable(ShmSegment& segment, PeerSegmentTable& segments, Poller& poller, unsigned worker,
               WorkerLock& lock);
  ShmPeerTable(const ShmPeerTable&) = delete;
  ShmPeerTable& operator=(const ShmPeerTable&) = delete;
  ~ShmPeerTable() { segment_.set_listener(worker_, nullptr); }

  // Null if the peer is on another host, or shared memory cannot be set up; the cause is logged.
  std::shared_ptr<ShmPeer> find(const cm::QpInfo& remote);

 private:
  void on_block_freed() noexcept override;
  void on_alarm() noexcept override;
  bool progress() noexcept override;
  void rest() noexcept override {}

  ShmSegment& segment_;
  PeerSegmentTable& segments_;
  Poller& poller_;
  unsigned worker_;
  WorkerLock& lock_;
  BlockCache cache_{poller_.bell()};
  PeerDirectory<ShmPeer> peers_;
  AutoList<ShmPeer> all_;
  Clock::time_point last_report_;
};

// Says why a peer is reached through sockets: loudly only if something ran out.
void log_no_shared_memory(const Error& error);

}  // namespace dapple::device::soft
