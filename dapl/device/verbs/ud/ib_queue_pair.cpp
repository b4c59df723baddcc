#include "device/verbs/ud/ib_queue_pair.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/random.hpp"
#include "device/udp/ip.hpp"

namespace dapple::device::verbs {
namespace {

std::array<std::uint8_t, kDatagramHeaderSize> header_in(const Receive& receive) {
  std::array<std::uint8_t, kDatagramHeaderSize> header{};
  std::size_t filled = 0;
  for (const Segment& segment : receive.segments) {
    const auto size = std::min<std::size_t>(segment.segment_length, header.size() - filled);
    if (size > 0) std::memcpy(&header[filled], bytes_of(segment), size);
    filled += size;
  }
  return header;
}

}  // namespace

IbUdQueuePair::IbUdQueuePair(ProtectionDomain& pd, const QueuePairSpec& spec)
    : IbQueuePair(pd, spec), senders_(worker_.senders().lock()) {
  pd.note_datagrams();
  if (!senders_) worker_.senders() = senders_ = std::make_shared<IbSenders>(Random().next64());
}

IbUdQueuePair::~IbUdQueuePair() {
  groups_.clear();
  receives_.abandon([](std::uint64_t /*cookie*/) {});
  sends_.mute();
  let_datagrams_leave();
  destroy();  // now, since a shared receive that completes meanwhile needs its sender
}

cm::QpInfo IbUdQueuePair::info() const {
  cm::QpInfo info = IbQueuePair::info();
  info.gid = port_.attributes().gid;
  return info;
}

void IbUdQueuePair::to_rtr(const cm::Path& /*path*/) {
  port_.require_alive();
  ibv_qp_attr change{};
  change.qp_state = IBV_QPS_RTR;
  modify(change, 0, "making a UD queue pair ready to receive");
  could_receive_ = true;
}

std::unique_ptr<cm::AddressHandle> IbUdQueuePair::create_address_handle(
    const cm::QpInfo& remote, const Address& /*remote_address*/) {
  port_.require_same_fabric(remote);
  const Route route = port_.gids().route_datagrams(remote.gid);
  const cm::Gid node = port_.traits().addressed_by_ip
                           ? remote.gid
                           : infiniband_node(route.source.gid, remote.gid, remote.lid);
  const bool has_mtu = remote.mtu >= IBV_MTU_256 && remote.mtu <= IBV_MTU_4096;
  return std::make_unique<DatagramPeer>(
      make_destination(port_.path_for(route, remote.lid), remote.qkey), node, route,
      has_mtu ? 128U << remote.mtu : UINT32_MAX);
}

std::shared_ptr<Destination> IbUdQueuePair::make_destination(const ibv_ah_attr& path,
                                                             std::uint32_t qkey) {
  return worker_.lock().unlocked(
      [&] { return std::make_shared<Destination>(pd_.get(), path, qkey); });
}

// Strangers choose whom a server answers, so a silent host is not waited for again at once.
std::shared_ptr<Destination> IbUdQueuePair::make_way_back(const cm::Gid& host,
                                                          const ibv_ah_attr& path) {
  constexpr std::chrono::seconds kRespite{10};
  const auto now = std::chrono::steady_clock::now();
  std::erase_if(silent_until_, [&](const auto& entry) { return entry.second <= now; });
  if (silent_until_.contains(host)) {
    throw Error(kSilentHost,
                "that sender's host did not answer ARP or neighbour discovery a moment ago");
  }
  try {
    // A completion does not give the sender's Q_Key, but Dapple and stock use only this one.
    return make_destination(path, cm::kStockQkey);
  } catch (const Error& error) {
    if (error.code() == kSilentHost) {
      silent_until_[host] = std::chrono::steady_clock::now() + kRespite;
    }
    throw;
  }
}

void IbUdQueuePair::annotate(Completion& completion, const Receive& receive,
                             const ibv_wc& result) noexcept {
  if (completion.status != DAT_DTO_SUCCESS) {
    if (completion.status == DAT_DTO_ERR_LOCAL_LENGTH) ++too_long_;
    return;
  }
  const bool by_ip = port_.traits().addressed_by_ip;
  ReturnPath back{{}, result.slid, result.sl};
  if ((result.wc_flags & IBV_WC_GRH) != 0) {
    const auto header = header_in(receive);
    if (by_ip) {
      back.source = datagram_source(header);
    } else {
      std::memcpy(back.source.data(), &header[offsetof(ibv_grh, sgid)], back.source.size());
    }
  }
  completion.sender_qpn = result.src_qp;
  completion.sender_node =
      by_ip ? back.source : infiniband_node(port_.attributes().gid, back.source, result.slid);
  senders_->note({completion.sender_node, result.src_qp}) = back;
}

// The datagram may have come to an endpoint of another worker.
ReturnPath IbUdQueuePair::find_sender(const SenderId& id) const {
  if (const ReturnPath* own = senders_->find(id)) return *own;
  std::optional<ReturnPath> found;
  port_.visit_workers([&](VerbsWorker& worker) {
    const auto table = worker.senders().lock();
    if (const ReturnPath* back = table ? table->find(id) : nullptr) found = *back;
  });
  if (!found) udp::throw_unknown_sender();
  return *found;
}

FoundAddress IbUdQueuePair::address_of_sender(const SenderId& sender) {
  const ReturnPath back = find_sender(sender);
  const Route route = port_.gids().route_datagrams(back.source);
  ibv_ah_attr path{};
  Address address;
  if (port_.traits().addressed_by_ip) {
    path = port_.path_for(route, 0);
    address = to_address(back.source, route.source.interface);
  } else {
    // It goes back as it came: at the same level, through the same router, and with a GRH or not.
    path = port_.path_for({route.source, {}}, back.lid);
    path.sl = back.service_level;
    path.is_global = back.source != cm::Gid{} ? 1 : 0;
    std::copy(back.source.begin(), back.source.end(), path.grh.dgid.raw);
    path.grh.sgid_index = static_cast<std::uint8_t>(route.source.index);
    path.grh.hop_limit = UINT8_MAX;
  }
  auto destination = make_way_back(back.source, path);
  return {std::make_unique<DatagramPeer>(std::move(destination), sender.node, route), address};
}

std::unique_ptr<AddressHandle> IbUdQueuePair::address_of_group(const Address& group) {
  port_.require_alive();
  return worker_.lock().unlocked([&] { return make_group_peer(pd_, group); });
}

std::list<Membership>::iterator IbUdQueuePair::find_group(const Address& group) {
  return std::find_if(groups_.begin(), groups_.end(),
                      [&](const Membership& each) { return each.is_for(group); });
}

void IbUdQueuePair::join(const Address& group) {
  port_.require_alive();
  if (find_group(group) != groups_.end()) throw_already_joined(group);
  ibv_qp& queue_pair = *hardware();
  // The subnet manager may take seconds.
  worker_.lock().unlocked([&] { groups_.emplace_back(port_, queue_pair, group); });
}

void IbUdQueuePair::leave(const Address& group) {
  const auto membership = find_group(group);
  if (membership == groups_.end()) throw_not_joined(group);
  groups_.erase(membership);
}

std::optional<std::uint32_t> IbUdQueuePair::key_violations() const noexcept {
  ibv_port_attr state{};
  if (ibv_query_port(&port_.context(), port_.attributes().port, &state) != 0) return std::nullopt;
  return state.qkey_viol_cntr;
}

// An adapter says nothing of a datagram that finds no receive, no queue pair or no route.
DAPPLE_UD_DROPS IbUdQueuePair::drops() noexcept {
  poll_cq();
  DAPPLE_UD_DROPS drops = uncounted_drops();
  drops.too_long = too_long_;
  drops.send_error = sends_.failures();
  drops.inbox_full = drops.socket_full = drops.peer_full = drops.unauthenticated = 0;
  if (const auto now = key_violations(); now && first_key_violations_) {
    // The subnet manager may reset the port's count.
    first_key_violations_ = std::min(*first_key_violations_, *now);
    drops.wrong_key = *now - *first_key_violations_;
  }
  return drops;
}

// An adapter makes no fragments. On RoCE v2 a packet that is too long for the route is lost.
std::uint32_t IbUdQueuePair::path_payload(const AddressHandle& destination) {
  const auto& peer = static_cast<const DatagramPeer&>(destination);
  const Route& route = peer.route();
  // A group has no one route, and the port's own MTU already fits its interface.
  if (route.source.type != GidType::roce_v2 || is_multicast(to_address(route.destination, 0))) {
    return peer.mtu();
  }
  constexpr std::uint16_t kRocePort = 4791;
  const unsigned interface = route.source.interface;
  const Address from = to_address(route.source.gid, interface);
  const Address to = to_address(route.destination, interface).with_port(kRocePort);
  const std::uint32_t mtu = udp::route_mtu(udp::open_socket(from.family()), from, to);
  // IP, UDP, BTH, DETH, immediate data and ICRC. A payload is padded to whole words.
  const std::uint32_t headers = (from.family() == AF_INET6 ? 40 : 20) + 8 + 12 + 8 + 4 + 4;
  return std::min(peer.mtu(), (mtu - std::min(mtu, headers)) & ~3U);
}

void IbUdQueuePair::add_probes(status::Probes& probes) const noexcept {
  IbQueuePair::add_probes(probes);
  probes.add(status::Figure::too_long, too_long_);
  probes.add(status::Figure::send_errors, sends_.failures());
}

// A UD queue pair serves many peers, and one failed datagram need not be its end.
bool IbUdQueuePair::recover() noexcept {
  ibv_qp_attr state{};
  ibv_qp_init_attr unused{};
  if (ibv_query_qp(hardware(), &state, IBV_QP_STATE, &unused) != 0) return false;
  if (state.qp_state == IBV_QPS_SQE) {
    state.qp_state = IBV_QPS_RTS;
    if (ibv_modify_qp(hardware(), &state, IBV_QP_STATE) != 0) return false;
  }
  failed_ = state.qp_state != IBV_QPS_RTS || (sends_.holds_requests() && sends_.in_flight() == 0);
  return !failed_;
}

void IbUdQueuePair::let_datagrams_leave() noexcept {
  wait_until(
      [this] {
        if (sends_.in_flight() > 0) poll_send_cq();
        return sends_.in_flight() == 0;
      },
      flush_limit());
}

void IbUdQueuePair::shut_down() noexcept {
  if (!down_) let_datagrams_leave();
  IbQueuePair::shut_down();
}

}  // namespace dapple::device::verbs
