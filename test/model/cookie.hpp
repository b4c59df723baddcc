// The cookie of posted work says which queue it belongs to, since queues may share an EVD.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dapple::test::model {

enum class Queue : std::uint8_t { requests, receives, datagram_requests, datagram_receives };

struct Cookie {
  Queue queue;
  std::size_t index;  // of a step, or of an SRQ's buffer

  static Cookie from(std::uint64_t bits) { return {static_cast<Queue>(bits % 4), bits / 4}; }
  [[nodiscard]] std::uint64_t bits() const { return index * 4 + static_cast<unsigned>(queue); }
};

}  // namespace dapple::test::model
