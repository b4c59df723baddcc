// Datagrams that found a peer's inbox full. Each peer has a queue of its own, so that none waits
// for another. Their sends have completed, as they would have once in a socket's buffer.
#pragma once

#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "device/soft/cursor.hpp"
#include "device/soft/shm/peer.hpp"

namespace dapple::device::soft {

class Overflow {
 public:
  explicit Overflow(pid_t self) : self_(self) {}

  [[nodiscard]] bool empty() const { return queues_.empty(); }
  // Puts a datagram in the peer's inbox or, behind any others, in its queue. If that is full too,
  // it is dropped when the peer is not reading, and otherwise false is returned.
  bool send(const std::shared_ptr<ShmPeer>& peer, const DatagramHeader& header,
            const Cursor& payload) noexcept;
  // Moves what now fits into inboxes. Returns whether any did.
  bool retry() noexcept;
  // Gives peers that are reading a moment to take the rest.
  void linger() noexcept;

 private:
  struct Datagram {
    DatagramHeader header;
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

  pid_t self_;
  std::unordered_map<const ShmPeer*, Queue> queues_;
};

}  // namespace dapple::device::soft
