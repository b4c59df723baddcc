// One worker's dealings with a peer adapter whose segment we have mapped, or are being handed.
#pragma once

#include <bitset>
#include <memory>

#include "device/soft/poller.hpp"
#include "device/soft/shm/block_cache.hpp"
#include "device/soft/shm/segment_exchange.hpp"

namespace dapple::device::soft {

// A link that must end when its peer's process does.
class PeerDeathListener : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  virtual void on_peer_died() noexcept = 0;

 protected:
  ~PeerDeathListener() = default;
};

// Until its segment has come the peer is pending, and its inbox looks full. Once the process has
// died, this holds nothing of it, and what is written to it goes nowhere.
class ShmPeer final : Watcher, public boost::intrusive::list_base_hook<AutoHook> {
 public:
  ShmPeer(Poller& poller, BlockCache& cache, SegmentExchange& exchange, const cm::Gid& id);
  ShmPeer(const ShmPeer&) = delete;
  ShmPeer& operator=(const ShmPeer&) = delete;
  ~ShmPeer();

  [[nodiscard]] bool is_pending() const { return !segment_ && !dead_; }
  // Maps the segment, if it has come on this socket. Returns whether it had, or throws.
  bool take_grant(const HandoverSocket& socket);
  // For a sender of datagrams. It asks for the segment if need be, and does not wait for it.
  void open_for_datagrams(const cm::QpInfo& remote, pid_t self);
  // Looks for the answer now. Otherwise the worker's thread does when it comes.
  void look_for_grant() noexcept;
  // The answer was no, so datagrams must go another way.
  [[nodiscard]] bool has_refused() const { return refused_; }
  // How we sign our claims in its inbox.
  [[nodiscard]] std::int32_t writer() const { return writer_; }

  // Only for a peer that is neither pending nor dead.
  [[nodiscard]] const PeerSegment& segment() const { return *segment_; }
  // See PeerSegment. Both are 0 while it is pending.
  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] pid_t proc_pid() const { return proc_pid_; }
  [[nodiscard]] Inbox& inbox() const { return layout_->inbox; }
  [[nodiscard]] bool inbox_is_unattended() const {
    const Bell& bell = layout_->bells[Bell::worker_of(inbox().bell_address)];
    return bell.unattended.load(std::memory_order_relaxed) != 0;
  }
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

  void attach(std::shared_ptr<PeerSegment> segment);
  void stop_asking() noexcept;
  void on_descriptor_ready() noexcept override;
  void report_freed_blocks() const noexcept;

  Poller& poller_;
  std::shared_ptr<PeerSegment> segment_;  // null while pending, and once dead
  ShmSegmentLayout* layout_;
  const PublishedKey* keys_ = nullptr;
  pid_t pid_ = 0;
  std::int32_t writer_ = 0;
  KeyCipher cipher_{};
  bool attachable_ = false;
  bool dead_ = false;
  bool refused_ = false;
  pid_t proc_pid_ = 0;
  PeerBlocks blocks_;
  AutoList<PeerDeathListener> death_listeners_;
  std::bitset<kMaxWorkers> workers_;
  std::array<Descriptor, kMaxWorkers> pipes_;  // only for workers in another network namespace
  SegmentExchange& exchange_;
  cm::Gid id_;
  std::optional<HandoverSocket> asking_;
};

// Shares one ShmPeer among all of a worker's connections and address handles that lead to it. It
// also tells them when we have freed blocks, and drops our mappings when they have.
class ShmPeerTable final : Task, BlockFreeListener {
 public:
  ShmPeerTable(ShmSegment& segment, SegmentExchange& exchange, Poller& poller, unsigned worker,
               WorkerLock& lock);
  ShmPeerTable(const ShmPeerTable&) = delete;
  ShmPeerTable& operator=(const ShmPeerTable&) = delete;
  ~ShmPeerTable() { segment_.set_listener(worker_, nullptr); }

  // A peer that is pending may be anywhere: only a handover can tell. Throws Error.
  std::shared_ptr<ShmPeer> find(const cm::QpInfo& remote);

 private:
  void on_block_freed() noexcept override;
  void on_alarm() noexcept override;
  bool progress() noexcept override;
  void rest() noexcept override {}

  ShmSegment& segment_;
  SegmentExchange& exchange_;
  Poller& poller_;
  unsigned worker_;
  WorkerLock& lock_;
  BlockCache cache_{poller_.bell()};
  PeerDirectory<ShmPeer> peers_;
  AutoList<ShmPeer> all_;
  Clock::time_point last_report_;
};

}  // namespace dapple::device::soft
