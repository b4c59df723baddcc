// Private to this layer: where a socket receives, and how control messages are read and written.
#pragma once

#include <array>
#include <cstring>

#include "device/udp/socket.hpp"

namespace dapple::device::udp {

// Of Linux 4.18 and 5.0, and not in older C libraries' headers.
inline constexpr int kUdpSegment = 103;
inline constexpr int kUdpGro = 104;

// Room for a segment size and a local address.
struct alignas(cmsghdr) Control {
  std::array<std::byte, CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(in6_pktinfo))> bytes;
};

template <typename Value>
Value control_value(const cmsghdr* control) {
  Value value;
  std::memcpy(&value, CMSG_DATA(control), sizeof value);
  return value;
}

// Only the pages that datagrams land on take memory.
struct Socket::Batch {
  static constexpr std::size_t kMessages = 16;
  // The kernel merges datagrams up to the largest that IP has.
  static constexpr std::size_t kBytes = std::size_t{64} * 1024;

  std::array<mmsghdr, kMessages> messages;
  std::array<iovec, kMessages> vectors;
  std::array<Address, kMessages> sources;
  std::array<Control, kMessages> controls;
  // The extra line keeps the buffers' starts out of one cache set.
  std::array<std::array<std::byte, kBytes + kCacheLine>, kMessages> buffers;
};

}  // namespace dapple::device::udp
