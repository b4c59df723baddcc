// Reaching a neighbour's memory directly, and stopping it from reaching ours.
//
// The kernel knows nothing of keys, so the visitor checks them. It announces each visit, and only
// then makes sure that the key and the connection still stand. The owner takes either away first,
// and only then looks for a visit to wait for. One of the two always sees the other.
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
  PeerMemory(const Context& context, ShmPeer& neighbour, const Channel& channel,
             std::uint32_t peer_qpn)
      : context_(context),
        neighbour_(neighbour),
        hazard_(channel.ours().visit),
        theirs_(channel.theirs()),
        peer_qpn_(peer_qpn) {}

  void set_peer_zone(std::uint32_t zone) { peer_zone_ = zone; }

  // An RDMA read or write of `length` bytes, or the part from `offset` on that `local` stands at.
  AccessResult access(Direction direction, Cursor local, std::uint32_t size, std::uint64_t address,
                      std::uint32_t key, std::uint32_t offset, std::uint32_t length) noexcept;
  // An RDMA write into the mapped region that access() last wrote to. False for any other.
  [[gnu::always_inline]] bool store(const Segment& source, std::uint64_t address,
                                    std::uint32_t key) noexcept {
    const std::uint64_t offset = address - recent_.start;
    if (key != recent_.key || offset >= recent_.length ||
        source.segment_length > std::min<std::uint64_t>(recent_.length - offset, kMaxStore) ||
        recent_.mappings != neighbour_.mappings_dropped()) {
      return false;
    }
    // The line is on its way while the visit is announced.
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
  // A copy to or from memory that the peer has named for one of its own posts.
  AccessResult copy(Direction direction, const Cursor& local, const Cursor& remote,
                    std::uint32_t size) noexcept;

  // Returns once the peer is not using `key`, which has been revoked.
  void await_release(std::uint32_t key) const noexcept {
    const std::uint64_t state = theirs_.visit.state.load(std::memory_order_seq_cst);
    if (state != 0 && static_cast<std::uint32_t>(state) == key) await_end_of(state);
  }
  // The same for any memory, once our end is closed. Unless `patient`, it does not wait for plain
  // stores, which never touch the memory of posted work.
  void await_departure(bool patient) const noexcept;

 private:
  static constexpr std::uint32_t kMaxStore = 64 * 1024;

  struct Recent {
    std::uint32_t key = 0;
    std::uint32_t serial = 0;
    std::uint32_t mappings = 0;
    std::uint64_t start = 0;
    std::uint64_t length = 0;
    std::byte* memory = nullptr;
    const PublishedKey* slot = nullptr;
  };

  // Announces a visit. False if its key or the connection has just gone.
  bool enter(std::uint64_t state, const PublishedKey* slot) noexcept {
    hazard_.state.exchange(state, std::memory_order_seq_cst);
    return theirs_.ending.load() == 0 &&
           (slot == nullptr || slot->key.load() == static_cast<std::uint32_t>(state));
  }
  void leave() noexcept { hazard_.state.store(0, std::memory_order_release); }
  [[nodiscard]] AccessResult refusal() const noexcept {
    return theirs_.ending.load() != 0 ? AccessResult::ended : AccessResult::denied;
  }

  AccessResult cross(Direction direction, const Cursor& local, const Cursor& remote,
                     std::uint32_t size, std::uint32_t last, const PublishedKey* slot,
                     std::uint32_t key) noexcept;
  void await_end_of(std::uint64_t state) const noexcept;

  const Context& context_;
  ShmPeer& neighbour_;
  AccessHazard& hazard_;
  ChannelEnd& theirs_;
  std::uint32_t peer_qpn_;
  std::uint32_t peer_zone_ = 0;
  Recent recent_;
};

}  // namespace dapple::device::soft
