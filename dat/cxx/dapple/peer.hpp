// The values that say where a datagram goes, or came from.
#pragma once

#include <dapple/extensions.h>

#include <array>
#include <boost/asio/ip/address.hpp>
#include <compare>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <dapple/endpoint.hpp>
#include <functional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace dapple {

// Everything needed to reach one socket, as bytes that may be stored or sent anywhere.
using DatagramAddress = std::array<std::byte, sizeof(DAPPLE_UD_ADDRESS)>;

// Identifies one socket, whether or not it is in an address table. It can be ordered and hashed.
class Peer {
 public:
  Peer() = default;
  explicit Peer(const DAPPLE_UD_ID& id) noexcept : id_(id) {}

  [[nodiscard]] const DAPPLE_UD_ID& native_handle() const noexcept { return id_; }

  friend bool operator==(const Peer& left, const Peer& right) noexcept {
    return std::memcmp(&left.id_, &right.id_, sizeof id_) == 0;
  }
  friend std::strong_ordering operator<=>(const Peer& left, const Peer& right) noexcept {
    return std::memcmp(&left.id_, &right.id_, sizeof id_) <=> 0;
  }

 private:
  DAPPLE_UD_ID id_{};
};

// The adapter's identity, written as a GID, and the queue pair's number: "::ffff:192.0.2.1/17".
inline std::string to_string(const Peer& peer) {
  const DAPPLE_UD_ID& id = peer.native_handle();
  return boost::asio::ip::address_v6(std::to_array(id.node)).to_string() + '/' +
         std::to_string(id.qpn);
}

inline std::ostream& operator<<(std::ostream& out, const Peer& peer) {
  return out << to_string(peer);
}

// A multicast group. The port counts only where UDP carries the datagrams.
class Group {
 public:
  static constexpr std::uint16_t kDefaultPort = DAPPLE_UD_GROUP_PORT;

  explicit Group(boost::asio::ip::address address, std::uint16_t port = 0)
      : address_(std::move(address)), port_(port == 0 ? kDefaultPort : port) {}

  // Throws if it is not an address, or a name that can be looked up.
  explicit Group(const std::string& address, std::uint16_t port = 0)
      : Group(detail::resolve(address), port) {}

  [[nodiscard]] boost::asio::ip::address address() const { return address_; }
  [[nodiscard]] std::uint16_t port() const noexcept { return port_; }

  friend bool operator==(const Group&, const Group&) = default;

 private:
  boost::asio::ip::address address_;
  std::uint16_t port_;
};

inline std::string to_string(const Group& group) { return to_string(Endpoint(group)); }

inline std::ostream& operator<<(std::ostream& out, const Group& group) {
  return out << to_string(group);
}

// Where to send: a peer in the address table, the sender of a datagram, a group, or whichever
// socket listens at an endpoint.
// NOLINTBEGIN(google-explicit-constructor)
class Destination {
 public:
  Destination() = default;
  template <std::convertible_to<Peer> PeerLike>
  Destination(const PeerLike& peer) : target_(static_cast<Peer>(peer)) {}
  Destination(const Group& group) noexcept : target_(group) {}
  Destination(const Endpoint& endpoint) noexcept : target_(endpoint) {}

  // All but one are null.
  [[nodiscard]] const Peer* peer() const noexcept { return std::get_if<Peer>(&target_); }
  [[nodiscard]] const Group* group() const noexcept { return std::get_if<Group>(&target_); }
  [[nodiscard]] const Endpoint* endpoint() const noexcept {
    return std::get_if<Endpoint>(&target_);
  }

  friend bool operator==(const Destination&, const Destination&) = default;

 private:
  std::variant<Peer, Group, Endpoint> target_;
};
// NOLINTEND(google-explicit-constructor)

}  // namespace dapple

template <>
struct std::hash<dapple::Peer> {
  std::size_t operator()(const dapple::Peer& peer) const noexcept {
    const DAPPLE_UD_ID& id = peer.native_handle();
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(&id), sizeof id});
  }
};
