// The soft device's part of the handshake: how to find the sender's memory and its UDP port.
#pragma once

#include <bit>

#include "cm/queue_pair.hpp"
#include "device/soft/rc/frame.hpp"

namespace dapple::device::soft {

struct ShmAddress {
  std::uint8_t layout_version;  // 0: shared memory is not on offer
  std::uint8_t reserved;
  Little16 udp_port;
  Little32 pid;
  Little32 home_number;     // descriptors in that process
  Little32 channel_number;  // from the acceptor
  Little64 channel_nonce;   // from the requester; the acceptor repeats it if it made the channel
  Little64 spare;

  static ShmAddress of(const cm::QpInfo& info) {
    return std::bit_cast<ShmAddress>(info.device_data);
  }
  void store(cm::QpInfo& info) const {
    info.device_data = std::bit_cast<decltype(info.device_data)>(*this);
  }
};

}  // namespace dapple::device::soft
