// Large messages on one host: one copy, shared between the two processes.
//
// The receiver reads chunks from the front. A sender that is polling writes chunks from the back,
// so each core keeps to its own half and its own cache. A sender that is not costs nothing.
#pragma once

#include "device/soft/rc/recv_scatter.hpp"
#include "device/soft/rc/requester.hpp"
#include "device/soft/shm/peer_memory.hpp"

namespace dapple::device::soft {

// The receiver's side of one message at a time.
class Rendezvous {
 public:
  Rendezvous(PeerMemory& memory, Offer& offer) : memory_(memory), offer_(offer) {}

  // Returns whether there is enough to do to be worth waking the sender for.
  bool start(const Frame& frame, std::span<const Segment> destination,
             std::uint32_t request) noexcept;
  // Copies chunks until kPollBudget is used up. Returns whether it copied anything.
  bool step(const Frame& frame, const RecvScatter& scatter) noexcept;
  // Set once neither side is copying any more. `forbidden` means that it must be sent again.
  [[nodiscard]] std::optional<AccessResult> outcome() const noexcept;

 private:
  bool claim() noexcept;

  PeerMemory& memory_;
  Offer& offer_;
  std::uint32_t chunks_ = 0;
  std::uint32_t claimed_ = 0;
  std::uint32_t copied_ = 0;
  AccessResult result_ = AccessResult::done;
};

// The sender's side.
class RendezvousHelper {
 public:
  RendezvousHelper(PeerMemory& memory, Offer& offer) : memory_(memory), offer_(offer) {}

  // Takes one chunk, if the peer has any on offer. Returns whether it did.
  bool copy_chunk(const Requester& requester) noexcept;

 private:
  PeerMemory& memory_;
  Offer& offer_;
  // After a failure we help no more. The receiver will meet the same trouble, and judge it.
  AccessResult result_ = AccessResult::done;
};

}  // namespace dapple::device::soft
