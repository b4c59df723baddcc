// What two Dapple adapters exchange on iWARP, beyond the ordinary handshake.
#pragma once

#include <array>
#include <boost/endian/arithmetic.hpp>
#include <cstdint>

#include "device/verbs/gid_table.hpp"
#include "device/verbs/port.hpp"

namespace dapple::device::verbs {

// QpInfo::device_data. QpInfo::gid holds the port's IP address.
struct IwarpOffer {
  Fabric fabric = Fabric::iwarp;
  std::uint8_t shared_receives = 0;  // 1 if they come from an SRQ, and so must be asked for
  std::uint8_t reads_served = 0;
  std::uint8_t unused = 0;
  boost::endian::big_uint16_t port = 0;  // the acceptor's rdma_cm listener
  boost::endian::big_uint16_t reserved = 0;
  boost::endian::big_uint64_t token = 0;  // the acceptor's: the private data of the MPA request
  boost::endian::big_uint64_t gauge_address = 0;
  boost::endian::big_uint32_t gauge_key = 0;
  boost::endian::big_uint32_t spare = 0;
};
static_assert(sizeof(IwarpOffer) == sizeof(cm::QpInfo::device_data));

// How many receives a side has ever posted, for its peer to read. The complement shows a torn read.
struct ReceiveGauge {
  boost::endian::big_uint32_t count;
  boost::endian::big_uint32_t complement;
};
static_assert(sizeof(ReceiveGauge) == 8);

// It is read with padding. Soft-iWARP answers the smallest reads by a short cut, which fails the
// connection if the target happens to be posting just then.
inline constexpr std::uint32_t kGaugeReadSize = 64;

enum class FrameKind : std::uint8_t { send = 1, send_immediate, write_immediate };

// Starts every send, and is scattered to memory of our own, so no payload can pass for one.
struct FrameHeader {
  FrameKind kind;
  std::array<std::uint8_t, 3> unused;
  std::uint32_t immediate;               // as on InfiniBand, never swapped
  boost::endian::big_uint32_t written;   // by the write that this announces
  boost::endian::big_uint32_t receives;  // the sender's gauge
};
static_assert(sizeof(FrameHeader) == kMessageHeaderSize);

enum class NoteKind : std::uint8_t {
  accepted = 1,  // the acceptor's queue pair is attached
  opened,        // the requester has sent, so MPA lets the acceptor
  closed,        // the consumer ended the connection
  failed,        // the iWARP connection ended by itself
  // These are for a side with a shared queue, and its peer.
  ask,
  grant,
  recall,
  give_back,
};

// Sent on the handshake's socket.
struct Note {
  NoteKind kind{};
  std::array<std::uint8_t, 3> unused{};
  boost::endian::big_uint32_t messages = 0;  // with closed and failed: how many were received
};
static_assert(sizeof(Note) == 8);

}  // namespace dapple::device::verbs
