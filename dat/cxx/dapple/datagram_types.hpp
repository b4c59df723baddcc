// What a DatagramSocket takes in batches, and what it reports.
#pragma once

#include <array>
#include <boost/asio/buffer.hpp>
#include <cstddef>
#include <cstdint>
#include <dapple/peer.hpp>
#include <optional>
#include <ostream>
#include <utility>

namespace dapple {

struct Datagram {
  std::size_t size = 0;  // of the payload that was stored
  Peer sender;
  std::optional<std::uint32_t> immediate;
};

// For send_many.
struct OutgoingDatagram {
  boost::asio::const_buffer payload;
  Destination to;
  std::optional<std::uint32_t> immediate = std::nullopt;
};

// For receive_many. The caller sets `buffer`.
struct IncomingDatagram : Datagram {
  boost::asio::mutable_buffer buffer;
  bool truncated = false;
};

// Datagrams lost since the socket was made, by cause. A count that the device cannot keep is empty.
struct Drops {
  using Count = std::optional<std::uint64_t>;

  // On the way in.
  Count no_receive;  // the socket held its capacity already
  Count too_long;    // for the buffers of a receive
  Count wrong_key;
  // On the way in, to any socket of the adapter.
  Count inbox_full;
  Count socket_full;
  Count unauthenticated;
  Count stray;
  // On the way out.
  Count peer_full;
  Count unreachable;
  Count send_error;

  [[nodiscard]] std::array<std::pair<const char*, Count>, 10> by_name() const noexcept {
    return {{{"no_receive", no_receive},
             {"too_long", too_long},
             {"wrong_key", wrong_key},
             {"inbox_full", inbox_full},
             {"socket_full", socket_full},
             {"unauthenticated", unauthenticated},
             {"stray", stray},
             {"peer_full", peer_full},
             {"unreachable", unreachable},
             {"send_error", send_error}}};
  }

  [[nodiscard]] std::uint64_t total() const noexcept {
    std::uint64_t sum = 0;
    for (const auto& [name, count] : by_name()) sum += count.value_or(0);
    return sum;
  }
};

// Those that are not zero: "no_receive=3 unreachable=1", or "none".
inline std::ostream& operator<<(std::ostream& out, const Drops& drops) {
  const char* separator = "";
  for (const auto& [name, count] : drops.by_name()) {
    if (count && *count != 0) out << std::exchange(separator, " ") << name << '=' << *count;
  }
  return drops.total() == 0 ? out << "none" : out;
}

}  // namespace dapple
