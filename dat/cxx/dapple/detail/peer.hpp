// The values that name datagram sockets, and what a receive gives.
#pragma once

#include <dapple/extensions.h>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <string_view>

namespace dapple {

// Everything needed to reach one socket, as bytes that may be stored or sent anywhere.
using DatagramAddress = std::array<std::byte, sizeof(DAPPLE_UD_ADDRESS)>;

// Identifies one socket, whether or not it is in an address table. It can be ordered and hashed.
class Peer {
 public:
  Peer() = default;
  explicit Peer(const DAPPLE_UD_ID& id) noexcept : id_(id) {}

  friend bool operator==(const Peer& left, const Peer& right) noexcept {
    return std::memcmp(&left.id_, &right.id_, sizeof id_) == 0;
  }
  friend std::strong_ordering operator<=>(const Peer& left, const Peer& right) noexcept {
    return std::memcmp(&left.id_, &right.id_, sizeof id_) <=> 0;
  }

 private:
  friend struct std::hash<Peer>;
  DAPPLE_UD_ID id_{};
};

struct Datagram {
  std::size_t size = 0;  // of the payload that was stored
  Peer sender;
  std::optional<std::uint32_t> immediate;
};

}  // namespace dapple

template <>
struct std::hash<dapple::Peer> {
  std::size_t operator()(const dapple::Peer& peer) const noexcept {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(&peer.id_), sizeof peer.id_});
  }
};
