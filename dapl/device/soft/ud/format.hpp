// What precedes a UD payload, in an inbox slot or a UDP datagram.
#pragma once

#include "cm/queue_pair.hpp"
#include "device/soft/rc/frame.hpp"

namespace dapple::device::soft {

struct DatagramHeader {
  static constexpr std::uint8_t kVersion = 1;

  std::uint8_t version;
  std::uint8_t flags;  // Header::kImmediate and Header::kSolicited
  Little16 length;
  Little32 qpn;
  Little32 qkey;
  Little32 immediate;
  Little32 sender_qpn;
  Little32 reserved;
  cm::Gid sender_node;

  [[nodiscard]] bool valid() const {
    return version == kVersion && length <= kMaxDatagram &&
           (flags & ~(Header::kImmediate | Header::kSolicited)) == 0;
  }
};
static_assert(sizeof(DatagramHeader) == 40);

}  // namespace dapple::device::soft
