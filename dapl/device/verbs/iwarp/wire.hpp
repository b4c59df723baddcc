// What two Dapple adapters exchange on iWARP, beyond the ordinary handshake. Numbers are
// big-endian. These layouts have no version, so they never change: new meanings go in bytes that
// every release sends as zero and ignores, and new messages need a bit in IwarpOffer::features.
#pragma once

#include <array>
#include <boost/endian/arithmetic.hpp>
#include <cstddef>
#include <cstdint>

#include "device/verbs/gid_table.hpp"
#include "device/verbs/port.hpp"

namespace dapple::device::verbs {

// QpInfo::device_data. QpInfo::gid holds the port's IP address.
//
//    0        1        2        3        4                 6                 8
//    +--------+--------+--------+--------+-----------------+-----------------+
//  0 | fabric | shared | reads  |features|      port       |      zero       |
//    +--------+--------+--------+--------+-----------------+-----------------+
//  8 |                                 token                                 |
//    +-----------------------------------------------------------------------+
// 16 |                             credit_address                            |
//    +-----------------------------------+-----------------------------------+
// 24 |            credit_key             |               zero                |
//    +-----------------------------------+-----------------------------------+
struct IwarpOffer {
  static constexpr std::uint8_t kListensAgain = 1;  // it answers ControlKind::listen_again

  Fabric fabric = Fabric::iwarp;
  std::uint8_t shared_receives = 0;  // 1 if they come from an SRQ, and so must be asked for
  std::uint8_t reads_served = 0;
  std::uint8_t features = 0;
  boost::endian::big_uint16_t port = 0;  // the acceptor's rdma_cm listener
  boost::endian::big_uint16_t reserved = 0;
  boost::endian::big_uint64_t token = 0;  // the acceptor's: the private data of the MPA request
  boost::endian::big_uint64_t credit_address = 0;  // of this side's CreditCounter
  boost::endian::big_uint32_t credit_key = 0;
  boost::endian::big_uint32_t spare = 0;
};
static_assert(sizeof(IwarpOffer) == 32 && sizeof(IwarpOffer) == sizeof(cm::QpInfo::device_data));
static_assert(static_cast<int>(Fabric::iwarp) == 3 && offsetof(IwarpOffer, shared_receives) == 1 &&
              offsetof(IwarpOffer, reads_served) == 2 && offsetof(IwarpOffer, features) == 3 &&
              offsetof(IwarpOffer, port) == 4 && offsetof(IwarpOffer, token) == 8 &&
              offsetof(IwarpOffer, credit_address) == 16 && offsetof(IwarpOffer, credit_key) == 24);

// The same of a UD queue pair, whose QpInfo::gid is the random name of its adapter. The datagrams
// are those of device/udp/format.hpp.
//
//    0        1                          4                 6                 8
//    +--------+--------------------------+-----------------+-----------------+
//  0 | fabric |           zero           |    UDP port     |      zero       |
//    +--------+--------------------------+-----------------+-----------------+
//  8 |                                 zero                                  |
//    +-----------------------------------------------------------------------+
// 16 |       address: the port's, as a GID, or zero if it is the adapter's   |
//    +-----------------------------------------------------------------------+ 32
struct DatagramOffer {
  Fabric fabric = Fabric::iwarp;
  std::array<std::uint8_t, 3> unused{};
  boost::endian::big_uint16_t port = 0;
  std::array<std::uint8_t, 10> reserved{};
  cm::Gid address{};
};
static_assert(sizeof(DatagramOffer) == sizeof(IwarpOffer) && offsetof(DatagramOffer, port) == 4 &&
              offsetof(DatagramOffer, address) == 16);

// How many receives a side has ever posted. Its peer fetches it with an RDMA read, and the
// complement shows a read that was torn.
//
//    0                                   4                                   8
//    +-----------------------------------+-----------------------------------+
//    |               count               |              ~count               |
//    +-----------------------------------+-----------------------------------+
struct CreditCounter {
  boost::endian::big_uint32_t count;
  boost::endian::big_uint32_t complement;
};
static_assert(sizeof(CreditCounter) == 8 && offsetof(CreditCounter, complement) == 4);

// The counter is read with padding. Soft-iWARP answers the smallest reads by a short cut, which
// fails the connection if the target happens to be posting just then.
inline constexpr std::uint32_t kCreditReadSize = 64;

enum class FrameKind : std::uint8_t { send = 1, send_immediate = 2, write_immediate = 3 };

// Starts every send, and is scattered to memory of our own, so no payload can pass for one. A write
// with immediate data is an RDMA write, and then a send of this header alone.
//
//    0        1                          4                                   8
//    +--------+--------------------------+-----------------------------------+
//  0 |  kind  |           zero           |             immediate             |
//    +--------+--------------------------+-----------------------------------+
//  8 |              written              |             receives              |
//    +-----------------------------------+-----------------------------------+
// 16 | the consumer's bytes ...
struct FrameHeader {
  FrameKind kind;
  std::array<std::uint8_t, 3> unused;
  std::uint32_t immediate;               // as on InfiniBand, never swapped
  boost::endian::big_uint32_t written;   // by the write that this announces
  boost::endian::big_uint32_t receives;  // the sender's CreditCounter
};
static_assert(sizeof(FrameHeader) == 16 && sizeof(FrameHeader) == kMessageHeaderSize);
static_assert(offsetof(FrameHeader, immediate) == 4 && offsetof(FrameHeader, written) == 8 &&
              offsetof(FrameHeader, receives) == 12);

// What `value` holds is in brackets. A message of an unknown kind counts as `failed`.
enum class ControlKind : std::uint8_t {
  accepted = 1,  // the acceptor's queue pair is attached
  opened = 2,    // the requester has sent, so MPA lets the acceptor
  closed = 3,    // the consumer ended the connection (messages received)
  failed = 4,    // the iWARP connection ended by itself (messages received)
  // Between a side with an SRQ and its peer.
  ask = 5,        // for receives (messages waiting)
  grant = 6,      // (messages that may be sent, in all)
  recall = 7,     // of what was granted and is not used
  give_back = 8,  // (messages sent, in all)
  // The requester's iWARP connection was refused.
  listen_again = 9,
  listening = 10,  // (the new port)
};

// Sent on the handshake's socket.
//
//    0        1        2                 4                                   8
//    +--------+--------+-----------------+-----------------------------------+
//    |  kind  | flags  |      zero       |               value               |
//    +--------+--------+-----------------+-----------------------------------+
struct ControlMessage {
  // With `failed`: a read of the sender's is not what broke the connection. It had none under way,
  // or it refused a request itself.
  static constexpr std::uint8_t kNotMyRead = 1;

  ControlKind kind{};
  std::uint8_t flags = 0;
  std::array<std::uint8_t, 2> unused{};
  boost::endian::big_uint32_t value = 0;
};
static_assert(sizeof(ControlMessage) == 8 && offsetof(ControlMessage, flags) == 1 &&
              offsetof(ControlMessage, value) == 4);

}  // namespace dapple::device::verbs
