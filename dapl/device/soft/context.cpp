#include "device/soft/context.hpp"

#include <bit>

namespace dapple::device::soft {

DeviceState::DeviceState(const Settings& asked, const Address& own_address, DeviceHost& device_host)
    : host(device_host),
      settings(asked),
      address(own_address),
      tcp_only(settings.tcp_only),
      mtu(std::min(settings.mtu.value_or(kMaxDatagram), kMaxDatagram)),
      peer_timeout(settings.peer_timeout),
      job_key(settings.job_key) {}

cm::QpInfo Context::info(cm::QpType type, std::uint32_t qpn) const {
  cm::QpInfo info;
  info.type = type;
  info.kind = cm::DeviceKind::soft;
  info.qpn = qpn;
  info.gid = segment.id();
  info.mtu = static_cast<std::uint8_t>(std::countr_zero(mtu / 128));
  return info;
}

QueuePairNumber::QueuePairNumber(Context& context) : device_(context.device) {
  constexpr std::uint32_t kNumbers = 1U << 24;
  constexpr std::uint32_t kAddresses = kMaxWorkers * kMaxQueuePairs;
  value_ =
      context.random.next() % kNumbers / kAddresses * kAddresses + Bell::address(context.worker, 0);
  std::vector<std::uint32_t>& free = device_.free_indices_;
  if (!free.empty()) {
    value_ += free.back();
    free.pop_back();
    return;
  }
  if (device_.next_index_ == kMaxQueuePairs) {
    throw Error(failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEP),
                "the adapter's " + std::to_string(kMaxQueuePairs - 1) +
                    " endpoints are all in use; free some, or open another adapter");
  }
  // So that the destructor never allocates.
  free.reserve(std::bit_ceil(device_.next_index_));
  value_ += device_.next_index_++;
}

}  // namespace dapple::device::soft
