// The memory that the two ends of one connection share: a page of control words, and two rings.
//
//   0                2048              4096                  4096 + 256 KiB
//   | acceptor's end | requester's end | acceptor's outbound | requester's outbound |
//
// An end is written by its owner. Its parts are a pair of cache lines apart, and grouped by how
// often they change:
//
//   0     resting, wants_acks, ending, can_attach,    rarely
//         zone, polling, recall, watched, advice,
//         advertising
//   128   consumed, done                              with each poll
//   256   claim                                       with each eager write
//   384   hazard                                      with each direct access
//   1024  offer                                       with each rendezvous
//   1600  share                                       with each large write or read
//   1664  lacks_receive                               read only by `dapple status`
//   1792  advert                                      with each receive, while advertising
//   1920  placing                                     with each placed send
#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cstddef>

#include "device/soft/shm/advert.hpp"
#include "device/soft/shm/eager_gate.hpp"
#include "device/soft/shm/ring.hpp"
#include "device/soft/shm/shared_file.hpp"

namespace dapple::device::soft {

// Processors fetch lines in pairs.
inline constexpr std::size_t kLinePair = 2 * kCacheLine;

// One end's announcement that it is touching the other's memory. See PeerMemory.
struct AccessHazard {
  static constexpr std::uint64_t kMapped = std::uint64_t{1} << 32;
  static constexpr unsigned kThreadShift = 33;

  // The key (0 for the memory of posted work), kMapped, and the thread's id; or 0 for none.
  std::atomic<std::uint64_t> state;
  // The kernel reads the addresses from here, so the owner of the memory can take them back.
  std::array<iovec, kMaxSegments> vectors;
};

// A receiver's invitation to the sender to share the copying of a large message. See Rendezvous.
struct Offer {
  // A range of chunks: the first, and in the high half one past the last.
  std::atomic<std::uint32_t> unclaimed;
  std::atomic<std::uint32_t> helped;   // chunks that the sender is done with
  std::atomic<std::uint32_t> spoiled;  // the sender could not copy one of them
  std::uint32_t request;
  std::uint32_t segment_count;
  std::array<Segment, kMaxSegments> destination;
};

// What one end tells the other.
struct ChannelEnd {
  static constexpr std::uint32_t kClosed = 0x100;
  static constexpr std::uint32_t kFailed = 0x200;  // with the status for the peer's request
  static constexpr std::uint32_t kStatusMask = 0xff;

  alignas(kLinePair) std::atomic<std::uint32_t> resting;  // the peer must ring the bell
  std::atomic<std::uint32_t> wants_acks;  // even for small sends that did not ask for one
  std::atomic<std::uint32_t> ending;
  std::atomic<std::uint32_t> can_attach;  // so the peer may send by rendezvous
  std::atomic<std::uint32_t> zone;        // 0 until this end has joined
  std::atomic<std::uint32_t> polling;     // the consumer is, so eager records are welcome
  RecallWord recall;
  std::atomic<std::uint32_t> watched;      // this end looks at the peer's hazard; the peer sets it
  std::atomic<std::uint32_t> advice;       // this end's RendezvousAdvisor's
  std::atomic<std::uint32_t> advertising;  // so the peer should place its sends

  alignas(kLinePair) std::atomic<std::uint64_t> consumed;  // of the peer's ring
  std::atomic<std::uint32_t> done;                         // of the peer's requests

  alignas(kLinePair) Claim claim;
  alignas(kLinePair) AccessHazard hazard;
  alignas(kLinePair) Offer offer;
  alignas(kCacheLine) std::atomic<std::uint32_t> share;  // see link_share.cpp
  alignas(kLinePair) std::uint8_t lacks_receive;
  alignas(kLinePair) Advert advert;
  alignas(kLinePair) std::atomic<std::uint32_t> placing;  // how many placed sends it has begun
};
static_assert(kLayoutVersion == 5 && sizeof(ChannelEnd) == 2048 &&
              offsetof(ChannelEnd, wants_acks) == 4 && offsetof(ChannelEnd, ending) == 8 &&
              offsetof(ChannelEnd, can_attach) == 12 && offsetof(ChannelEnd, zone) == 16 &&
              offsetof(ChannelEnd, polling) == 20 && offsetof(ChannelEnd, recall) == 24 &&
              offsetof(ChannelEnd, watched) == 32 && offsetof(ChannelEnd, consumed) == 128 &&
              offsetof(ChannelEnd, done) == 136 && offsetof(ChannelEnd, claim) == 256 &&
              offsetof(ChannelEnd, hazard) == 384 && offsetof(ChannelEnd, offer) == 1024 &&
              offsetof(ChannelEnd, advice) == 36 && offsetof(ChannelEnd, share) == 1600 &&
              offsetof(ChannelEnd, lacks_receive) == 1664 &&
              offsetof(ChannelEnd, advertising) == 40 && offsetof(ChannelEnd, advert) == 1792 &&
              offsetof(ChannelEnd, placing) == 1920);
static_assert(sizeof(Claim) == 24 && sizeof(AccessHazard) == 520 &&
              offsetof(AccessHazard, vectors) == 8 && sizeof(Offer) == 536 &&
              offsetof(Offer, request) == 12 && offsetof(Offer, destination) == 24);

class Channel {
 public:
  // The acceptor's end. Its descriptor must stay open until the requester has had time to join.
  static Channel create(std::uint64_t nonce);
  // The requester's end, through /proc or from a handover.
  static Channel join(pid_t pid, int number, std::uint64_t nonce);
  static Channel join(Descriptor file);

  [[nodiscard]] int number() const { return file_.get(); }
  // For when nobody will read them again.
  void release_rings() const noexcept { release_pages(ring(0), 2 * std::size_t{Ring::kCapacity}); }
  void close_descriptor() { file_ = {}; }

  [[nodiscard]] ChannelEnd& ours() const { return end(side_); }
  [[nodiscard]] ChannelEnd& theirs() const { return end(1 - side_); }
  [[nodiscard]] std::byte* outbound() const { return ring(side_); }
  [[nodiscard]] std::byte* inbound() const { return ring(1 - side_); }

 private:
  static constexpr std::size_t kControlSize = 4096;
  static constexpr std::size_t kSize = kControlSize + 2 * std::size_t{Ring::kCapacity};
  static_assert(2 * sizeof(ChannelEnd) <= kControlSize);

  Channel(Descriptor file, std::size_t side);
  [[nodiscard]] ChannelEnd& end(std::size_t side) const {
    return (&mapping_.as<ChannelEnd>())[side];
  }
  [[nodiscard]] std::byte* ring(std::size_t side) const {
    return mapping_.data() + kControlSize + side * Ring::kCapacity;
  }

  Descriptor file_;
  Mapping mapping_;
  std::size_t side_;
};

}  // namespace dapple::device::soft
