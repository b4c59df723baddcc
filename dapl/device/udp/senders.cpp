#include "device/udp/senders.hpp"

#include <string>

namespace dapple::device::udp {

void throw_unknown_sender() {
  throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
              "that sender is not among the last " + std::to_string(kRememberedSenders) +
                  " that this adapter heard from");
}

void ReturnAddress::require_key() const {
  if (qkey != 0) return;
  throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED),
              "the sender at " + to_string(route.peer) +
                  " runs an earlier Dapple, whose datagrams do not say how to answer; connect to "
                  "it, or import its address");
}

}  // namespace dapple::device::udp
