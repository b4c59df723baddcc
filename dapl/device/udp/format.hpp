// What precedes a UD payload in a UDP datagram, and in the receive buffer.
#pragma once

#include <boost/endian/arithmetic.hpp>
#include <new>

#include "device/device.hpp"

namespace dapple::device::udp {

inline constexpr std::uint32_t kMaxPayload = 4096;
// The Q_Key of every datagram for a group.
inline constexpr std::uint32_t kGroupQkey = 0x0123'4567;

// Version 1. Numbers are little-endian.
//
//   0         1       2        4     8      12          16           20            24            40
//   | version | flags | length | qpn | qkey | immediate | sender_qpn | sender_qkey | sender_node |
struct DatagramHeader {
  static constexpr std::uint8_t kVersion = 1;
  static constexpr std::uint8_t kImmediate = 1;
  static constexpr std::uint8_t kSolicited = 4;

  std::uint8_t version;
  std::uint8_t flags;
  boost::endian::little_uint16_t length;
  boost::endian::little_uint32_t qpn;
  boost::endian::little_uint32_t qkey;
  boost::endian::little_uint32_t immediate;
  boost::endian::little_uint32_t sender_qpn;
  boost::endian::little_uint32_t sender_qkey;  // 0 from releases that cannot be answered
  cm::Gid sender_node;

  [[nodiscard]] bool valid() const {
    return version == kVersion && length <= kMaxPayload &&
           (flags & ~(kImmediate | kSolicited)) == 0;
  }
  [[nodiscard]] SenderId sender() const { return {sender_node, sender_qpn}; }

  [[gnu::always_inline]] void describe(const Request& request, std::uint32_t peer_qkey,
                                       const SenderId& own, std::uint32_t own_qkey) {
    const bool has_immediate = request.opcode == Opcode::send_immediate;
    const bool solicits = (request.flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG) != 0;
    version = kVersion;
    flags = (solicits ? kSolicited : 0) | (has_immediate ? kImmediate : 0);
    length = static_cast<std::uint16_t>(request.length);
    qpn = request.remote_key;
    qkey = peer_qkey;
    immediate = has_immediate ? request.immediate : 0;
    sender_qpn = own.qpn;
    sender_qkey = own_qkey;
    sender_node = own.node;
  }
};
static_assert(sizeof(DatagramHeader) == 40 && alignof(DatagramHeader) == 1);

// What InfiniBand puts before a payload: the global route header.
struct RouteHeader {
  std::array<std::uint8_t, 4> version_class_flow;
  boost::endian::big_uint16_t length;
  std::uint8_t next_header;
  std::uint8_t hop_limit;
  cm::Gid source;
  cm::Gid destination;
};
static_assert(sizeof(RouteHeader) == kDatagramHeaderSize && alignof(RouteHeader) == 1);

// An IP address as a GID, in which one of IPv4 is mapped.
cm::Gid to_gid(const Address& address) noexcept;
// The reverse. A link-local address gets the scope of `own`.
Address from_gid(const cm::Gid& gid, const Address& own) noexcept;

// `destination` is the receiver's node or, for a group, its Socket::group_gid.
[[gnu::always_inline]] inline void write_route_header(std::byte* to, const DatagramHeader& header,
                                                      const cm::Gid& destination) {
  constexpr std::uint8_t kVersion6 = 0x60;
  constexpr std::uint8_t kInfiniBandTransport = 0x1b;
  new (to) RouteHeader{{kVersion6}, header.length.value(), kInfiniBandTransport,
                       1,           header.sender_node,    destination};
}

}  // namespace dapple::device::udp
