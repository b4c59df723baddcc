// One worker's dealings with a peer adapter whose segment we could open.
#pragma once

#include <memory>
#include <unordered_map>

#include "device/soft/poller.hpp"
#include "device/soft/shm/peer_segment.hpp"

namespace dapple::device::soft {

// A link that must end when its peer's process does.
class PeerDeathListener : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  virtual void on_peer_died() noexcept = 0;

 protected:
  ~PeerDeathListener() = default;
};

class ShmPeer final : Watcher {
 public:
  ShmPeer(Poller& poller, std::shared_ptr<PeerSegment> segment);
  ShmPeer(const ShmPeer&) = delete;
  ShmPeer& operator=(const ShmPeer&) = delete;
  ~ShmPeer();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] Inbox& inbox() const { return layout_.inbox; }
  [[nodiscard]] bool known_dead() const { return dead_; }
  [[nodiscard]] bool check_dead() const noexcept;
  // Whether its process id has ceased to name its memory. Its threads may not all have ended yet.
  [[nodiscard]] bool vanished() const { return layout_.liveness.lost(); }
  void add_death_listener(PeerDeathListener& listener) { death_listeners_.push_back(listener); }

  // Whether cross-memory attach works from here to there.
  [[nodiscard]] bool attachable() const { return attachable_; }
  void forbid_attach() { attachable_ = false; }

  // Tells the peer that a queue pair has news. See Bell::address.
  [[gnu::cold]] void ring(std::uint32_t address) const noexcept;
  // The same, but only a peer that is polling will notice.
  void mark(std::uint32_t address) const noexcept;
  // ring(), if the peer has raised this flag to ask for it. See raise_flag.
  void ring_if(std::atomic<std::uint32_t>& resting, std::uint32_t address) const noexcept {
    std::uint32_t request = resting.load(std::memory_order_relaxed);
    if (request == 0) [[likely]] {
      return;
    }
    ring(address);
    resting.compare_exchange_strong(request, 0);
  }

  // The slot where the key would be, if that exists. It may hold another key.
  [[nodiscard]] const PublishedKey* slot_of(std::uint32_t key) const {
    const std::uint32_t slot = cipher_.slot(key);
    if (slot >= layout_.key_count.load(std::memory_order_acquire)) return nullptr;
    return keys_ + slot;
  }
  // Where [address, address + size) of a region from the allocator is in our own address space, or
  // null if it cannot be mapped.
  std::byte* map(const MrEntry& entry, std::uint64_t address, std::uint64_t size) noexcept;
  // What map() gave stays valid until this changes.
  [[nodiscard]] std::uint32_t mappings_dropped() const { return mappings_dropped_; }

 private:
  void on_descriptor_ready() noexcept override;
  const Mapping* map_block(const MrEntry& entry) noexcept;

  Poller& poller_;
  std::shared_ptr<PeerSegment> segment_;
  ShmSegmentLayout& layout_;
  const PublishedKey* keys_;
  pid_t pid_;
  KeyCipher cipher_;
  bool attachable_;
  bool dead_ = false;
  AutoList<PeerDeathListener> death_listeners_;
  std::unordered_map<std::uint64_t, Mapping> blocks_;  // by file offset
  std::uint32_t mappings_dropped_ = 0;
  std::uint64_t last_offset_ = 0;
  const Mapping* last_block_ = nullptr;
};

// Shares one ShmPeer among all of a worker's connections and address handles that lead to it.
class ShmPeerTable {
 public:
  ShmPeerTable(PeerSegmentTable& segments, Poller& poller) : segments_(segments), poller_(poller) {}

  // Null if the peer is on another host, or shared memory cannot be set up; the cause is logged.
  std::shared_ptr<ShmPeer> find(const cm::QpInfo& remote);

 private:
  PeerSegmentTable& segments_;
  Poller& poller_;
  PeerDirectory<ShmPeer> peers_;
};

// Says why a peer is reached through sockets: loudly only if something ran out.
void log_no_shared_memory(const Error& error);

}  // namespace dapple::device::soft
