#include "device/soft/context.hpp"

#include <bit>

#include "base/log.hpp"

namespace dapple::device::soft {

DeviceState::DeviceState(const Settings& asked, const Address& own_address, DeviceHost& device_host)
    : host(device_host),
      settings(asked),
      address(own_address),
      tcp_only(settings.tcp_only),
      shm_only(settings.shm_only),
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

ShmAddress Context::datagram_address() const {
  ShmAddress own = shm_address();
  own.channel_nonce = device.exchange.key_check(segment.id());
  return own;
}

std::optional<Fallback> Context::obstacle_to(const cm::QpInfo& peer) const {
  const std::uint8_t layout = ShmAddress::of(peer).layout_version;
  if (tcp_only) return Fallback::own_link_tcp;
  if (layout == 0) return Fallback::peer_link_tcp;
  if (layout != kLayoutVersion) return Fallback::other_layout;
  return std::nullopt;
}

std::shared_ptr<ShmPeer> Context::find_inbox(const cm::QpInfo& peer) {
  std::optional<Fallback> obstacle = obstacle_to(peer);
  if (ShmAddress::of(peer).channel_nonce != device.exchange.key_check(peer.gid)) {
    warn_once(
        "a UD address is from a process that does not have the same job key (DAPL_JOB_KEY_FILE), "
        "so it will drop our datagrams");
    obstacle = Fallback::other_key;
  }
  if (obstacle && !device.shm_only) return nullptr;
  try {
    if (obstacle) throw NoSharedMemory(*obstacle);
    std::shared_ptr<ShmPeer> found = peers.find(peer);
    found->open_for_datagrams(peer, segment.pid());
    if (found->is_pending() || found->inbox().open.load() != 0) return found;
    throw Error(failure(DAT_INVALID_ADDRESS), "the peer has no UD endpoint");
  } catch (const Error& error) {
    if (device.shm_only) throw shared_memory_required(error.what());
    log_no_shared_memory(error);
    return nullptr;
  }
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
