// Datagrams that found a peer's inbox full. Each peer has a queue of its own, so that none waits
// for another. Their sends have completed, as they would have once in a socket's buffer.
#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "device/soft/cursor.hpp"
#include "device/soft/shm/peer.hpp"
#include "device/soft/ud/directory.hpp"

namespace dapple::device::soft {

enum class Sent : std::uint8_t { yes, not_now, dropped };

class Overflow {
 public:
  // `directory` is for counting what a peer's death loses.
  Overflow(const Inbox::Card& card, const Directory& directory)
      : card_(card), directory_(directory) {}

  [[nodiscard]] bool empty() const { return queues_.empty(); }
  // Puts a datagram in the peer's inbox or, behind any others, in its queue. If that is full too,
  // it is dropped when the peer is not reading, and otherwise must wait.
  Sent send(const std::shared_ptr<ShmPeer>& peer, const udp::DatagramHeader& header,
            const Cursor& payload) noexcept;
  // Moves what now fits into inboxes. Returns whether any did.
  bool retry() noexcept;
  // Gives peers that are reading a moment to take the rest.
  void linger() noexcept;

 private:
  struct Datagram {
    udp::DatagramHeader header;
    std::vector<std::byte> payload;
  };
  struct Queue {
    [[nodiscard]] bool is_stalled() noexcept;

    std::shared_ptr<ShmPeer> peer;
    std::deque<Datagram> datagrams;
    std::size_t bytes = 0;
    std::uint64_t taken = 0;  // from its inbox, as first seen at `moved_at`
    Clock::time_point moved_at = Clock::now();
    Clock::time_point checked_at = moved_at;
    bool stalled = false;
  };

  bool advance(Queue& queue) const noexcept;

  const Inbox::Card& card_;
  const Directory& directory_;
  std::unordered_map<const ShmPeer*, Queue> queues_;
};

}  // namespace dapple::device::soft
