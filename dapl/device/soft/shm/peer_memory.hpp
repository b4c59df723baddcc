// Accessing a peer's memory directly, and stopping it from accessing ours.
//
// The kernel knows nothing of keys, so the initiator checks them, in the manner of a hazard
// pointer. It announces each access, and only then makes sure that the key and the connection still
// stand. The owner withdraws either first, and only then looks for an access to wait for. One of
// the two always sees the other.
//
// The owner looks only at the connections that it watches, and stops watching one that it finds
// idle. So an initiator that is not watched says so in the owner's bell before it checks the key.
#pragma once

#include "device/soft/context.hpp"
#include "device/soft/shm/channel.hpp"

namespace dapple::device::soft {

enum class Direction : std::uint8_t { read, write };

enum class AccessResult : std::uint8_t {
  done,
  denied,     // by key, range, right or zone
  forbidden,  // by the kernel: the ring must do
  unmapped,   // registered memory is gone, here or there
  ended,      // the peer has closed or died
};

class PeerMemory {
 public:
  PeerMemory(const Context& context, ShmPeer& peer, const Channel& channel, std::uint32_t peer_qpn)
      : context_(context),
        peer_(peer),
        hazard_(channel.ours().hazard),
        watched_(channel.ours().watched),
        theirs_(channel.theirs()),
        peer_qpn_(peer_qpn) {}

  void set_peer_zone(std::uint32_t zone) { peer_zone_ = zone; }

  // Whether an RDMA operation would be allowed, and would take a system call.
  [[nodiscard]] bool is_permitted_heap(Direction direction, std::uint64_t address,
                                       std::uint32_t length, std::uint32_t key) const noexcept {
    const PublishedKey* slot = find_key(key);
    return slot != nullptr && slot->entry.block_size == 0 &&
           permits(slot->entry, direction, address, length);
  }
  // An RDMA read or write of `length` bytes, or the part from `offset` on that `local` stands at.
  AccessResult access(Direction direction, Cursor local, std::uint32_t size, std::uint64_t address,
                      std::uint32_t key, std::uint32_t offset, std::uint32_t length) noexcept;
  // An RDMA write into the mapped region that access() last wrote to. False for any other.
  [[gnu::always_inline]] bool store(const Segment& source, std::uint64_t address,
                                    std::uint32_t key) noexcept {
    const std::uint64_t offset = address - recent_.start;
    if (key != recent_.key || offset >= recent_.length ||
        source.segment_length > std::min<std::uint64_t>(recent_.length - offset, kMaxStore) ||
        recent_.mappings != peer_.mappings_dropped()) {
      return false;
    }
    // The line is on its way while the access is announced.
    prefetch_for_write(recent_.memory + offset);
    // A key does come round again, after millions of others.
    const bool allowed =
        enter(AccessHazard::kMapped | key, recent_.slot) && recent_.slot->serial == recent_.serial;
    if (allowed) {
      place(recent_.memory + offset, pointer_to(source.virtual_address), source.segment_length);
    }
    leave();
    return allowed;
  }
  // Copies all of `local` to the start of a segment of one of the peer's receives.
  AccessResult fill_receive(const Cursor& local, const Segment& receive) noexcept;
  // A copy to or from memory that the peer has named for one of its own posts.
  AccessResult copy(Direction direction, const Cursor& local, const Cursor& remote,
                    std::uint32_t size) noexcept;
  // The same, for as long as a word of the peer's has some value. The access is announced under
  // that value as its key, so that a peer which changes the word can then ask has_released.
  struct Permit {
    const std::atomic<std::uint32_t>* word;
    std::uint32_t value;
  };
  AccessResult copy_while(const Permit& permit, Direction direction, const Cursor& local,
                          const Cursor& remote, std::uint32_t size) noexcept {
    return cross(direction, local, remote, size, {}, nullptr, permit.value, &permit);
  }

  // Whether the peer has stopped using `key`, which has been revoked. It never waits.
  bool has_released(std::uint32_t key) noexcept {
    const std::uint64_t state = theirs_.hazard.state.load(std::memory_order_seq_cst);
    return state == 0 || static_cast<std::uint32_t>(state) != key || is_harmless(state);
  }
  // True if the peer is using no key, and will announce its next access in our bell.
  bool stop_watching() noexcept {
    watched_.store(0);
    return theirs_.hazard.state.load() == 0;
  }
  // Returns once the peer is using no memory of ours, after our end has closed. Unless `patient`,
  // it does not wait for plain stores, which never touch the memory of posted work.
  void await_departure(bool patient) noexcept;

 private:
  static constexpr std::uint32_t kMaxStore = 64 * 1024;

  // The lengths of the last two pieces of a copy, which land in order after the rest.
  using Tail = std::array<std::uint32_t, 2>;

  struct Recent {
    std::uint32_t key = 0;
    std::uint32_t serial = 0;
    std::uint32_t mappings = 0;
    std::uint64_t start = 0;
    std::uint64_t length = 0;
    std::byte* memory = nullptr;
    const PublishedKey* slot = nullptr;
  };

  [[nodiscard]] const PublishedKey* find_key(std::uint32_t key) const noexcept {
    const PublishedKey* slot = peer_.slot_of(key);
    const bool live =
        slot != nullptr && key != 0 && slot->key.load(std::memory_order_acquire) == key;
    return live ? slot : nullptr;
  }
  [[nodiscard]] bool permits(const MrEntry& entry, Direction direction, std::uint64_t address,
                             std::uint32_t length) const noexcept {
    const std::uint32_t right =
        direction == Direction::write ? MrEntry::kRemoteWrite : MrEntry::kRemoteRead;
    return entry.allows(right, peer_zone_, peer_qpn_) && entry.covers(address, length);
  }
  // Announces an access. False if its key or the connection has just gone.
  bool enter(std::uint64_t state, const PublishedKey* slot) noexcept {
    hazard_.state.exchange(state, std::memory_order_seq_cst);
    if (slot != nullptr && theirs_.watched.load() == 0) [[unlikely]] {
      ask_to_be_watched();
    }
    return theirs_.ending.load() == 0 &&
           (slot == nullptr || slot->key.load() == static_cast<std::uint32_t>(state));
  }
  [[gnu::cold]] void ask_to_be_watched() noexcept;
  void leave() noexcept { hazard_.state.store(0, std::memory_order_release); }
  [[nodiscard]] AccessResult denial() const noexcept {
    return theirs_.ending.load() != 0 || peer_.known_dead() ? AccessResult::ended
                                                            : AccessResult::denied;
  }

  AccessResult cross_in_order(Direction direction, Cursor local, const Segment& target,
                              const PublishedKey* slot, bool byte_alone) noexcept;
  AccessResult cross(Direction direction, const Cursor& local, const Cursor& remote,
                     std::uint32_t size, Tail tail, const PublishedKey* slot, std::uint32_t key,
                     const Permit* permit = nullptr) noexcept;
  // Whether the peer's announced access can no longer do anything, or is past waiting for.
  bool is_harmless(std::uint64_t state) noexcept;

  const Context& context_;
  ShmPeer& peer_;
  AccessHazard& hazard_;
  std::atomic<std::uint32_t>& watched_;
  ChannelEnd& theirs_;
  std::uint32_t peer_qpn_;
  std::uint32_t peer_zone_ = 0;
  Recent recent_;
  std::uint64_t awaited_ = 0;  // the access that is_harmless was last asked about
  Clock::time_point awaited_since_;
};

}  // namespace dapple::device::soft
