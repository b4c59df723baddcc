// The soft device's part of the handshake: how to find the sender's memory and its UDP port.
//
// 0        1          2          4     8         12        16      24              28     32
// | layout | features | udp_port | pid | segment | channel | nonce | pid_namespace | host |
#pragma once

#include <bit>
#include <cstddef>

#include "cm/queue_pair.hpp"
#include "device/soft/rc/frame.hpp"

namespace dapple::device::soft {

struct ShmAddress {
  // In an accept: the channel has been sent to the requester's Unix socket. See handover.hpp.
  static constexpr std::uint8_t kChannelPassed = 0x80;
  // On TCP, it understands the two credit frames. See SendCredits.
  static constexpr std::uint8_t kCredits = 2;
  // On TCP, its last frame says that it is closing on purpose. See Header::kFarewell.
  static constexpr std::uint8_t kSaysFarewell = 1;

  std::uint8_t layout_version;  // 0: shared memory is not on offer
  std::uint8_t features;
  Little16 udp_port;
  Little32 pid;
  Little32 segment_number;  // descriptors in that process
  Little32 channel_number;  // from the acceptor; if it made no channel, the Fallback
  // From the requester; the acceptor repeats it if it made the channel. On UD it is instead the
  // check of the job key, or 0.
  Little64 channel_nonce;
  Little32 pid_namespace;  // see ProcessIdentity
  Little32 host;

  static ShmAddress of(const cm::QpInfo& info) {
    return std::bit_cast<ShmAddress>(info.device_data);
  }
  void store(cm::QpInfo& info) const {
    info.device_data = std::bit_cast<decltype(info.device_data)>(*this);
  }
};
// Peers of every layout version read these.
static_assert(sizeof(ShmAddress) == 32 && offsetof(ShmAddress, udp_port) == 2 &&
              offsetof(ShmAddress, pid) == 4 && offsetof(ShmAddress, segment_number) == 8 &&
              offsetof(ShmAddress, channel_number) == 12 &&
              offsetof(ShmAddress, channel_nonce) == 16);

}  // namespace dapple::device::soft
