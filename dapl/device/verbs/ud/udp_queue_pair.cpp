#include "device/verbs/ud/udp_queue_pair.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "device/verbs/iwarp/wire.hpp"

namespace dapple::device::verbs {
namespace {

struct UdpPeer final : AddressHandle {
  UdpPeer(const cm::Gid& peer_node, const udp::Route& route, std::uint32_t key)
      : name(peer_node), way{route, key} {}
  [[nodiscard]] cm::Gid node() const override { return name; }

  cm::Gid name;
  udp::ReturnAddress way;
  std::optional<SenderId> follows;  // whose address a NAT may change
};

// Copies to the place `offset` bytes into a receive, which is long enough.
void scatter(const SegmentList& segments, std::size_t offset, std::span<const std::byte> bytes) {
  for (const Segment& segment : segments) {
    const std::size_t skipped = std::min<std::size_t>(offset, segment.segment_length);
    const std::size_t size = std::min(segment.segment_length - skipped, bytes.size());
    if (size > 0) {
      std::memcpy(reinterpret_cast<void*>(segment.virtual_address + skipped), bytes.data(), size);
    }
    offset -= skipped;
    bytes = bytes.subspan(size);
  }
}

}  // namespace

UdpQueuePair::UdpQueuePair(ProtectionDomain& pd, std::shared_ptr<UdpPort> carrier,
                           const QueuePairSpec& spec)
    : EventTarget(static_cast<VerbsWorker*>(spec.worker)->mailbox()),
      pd_(pd),
      reactor_(static_cast<VerbsWorker*>(spec.worker)->reactor()),
      carrier_(std::move(carrier)),
      observer_(*spec.observer),
      receive_group_(*static_cast<CompletionGroup*>(spec.receive_queue)),
      shared_(static_cast<IwarpSharedQueue*>(spec.shared_queue)),
      reporter_(spec),
      id_{carrier_->node(), carrier_->free_number()},
      qkey_(carrier_->new_qkey()),
      max_requests_(spec.max_requests),
      receives_(shared_ != nullptr ? 0 : spec.max_receives),
      outbox_(carrier_->socket(), id_.qpn, send_losses_) {
  pd.port().require_alive();
  carrier_->update_losses();
  earlier_losses_ = carrier_->losses();
  carrier_->add(id_.qpn, *this);
  try {
    if (shared_ != nullptr) shared_->attach_datagrams();
  } catch (const std::exception&) {
    carrier_->remove(id_.qpn, *this);
    throw;
  }
  receive_group_.attach(*carrier_);
  pd.port().tell_of_death(*this);
}

UdpQueuePair::~UdpQueuePair() {
  muted_ = true;
  let_datagrams_leave();
  receive_group_.detach_source();
  if (shared_ != nullptr) shared_->detach_datagrams();
  carrier_->remove(id_.qpn, *this);
}

cm::QpInfo UdpQueuePair::info() const {
  const Port& port = pd_.port();
  DatagramOffer offer;
  offer.port = carrier_->socket().port();
  if (!same_host(carrier_->address(), port.attributes().address)) {
    offer.address = to_gid(carrier_->address());
  }
  cm::QpInfo info;
  info.type = cm::QpType::ud;
  info.kind = cm::DeviceKind::verbs;
  info.qpn = id_.qpn;
  info.gid = id_.node;
  info.mtu = port.mtu_code();
  info.qkey = qkey_;
  info.device_data = std::bit_cast<decltype(info.device_data)>(offer);
  return info;
}

std::unique_ptr<cm::AddressHandle> UdpQueuePair::create_address_handle(
    const cm::QpInfo& remote, const Address& remote_address) {
  pd_.port().require_same_fabric(remote);
  const auto offer = std::bit_cast<DatagramOffer>(remote.device_data);
  const Address& own = carrier_->address();
  const Address host =
      offer.address == cm::Gid{}
          ? remote_address
          : to_address(offer.address, own.family() == AF_INET6 ? own.v6.sin6_scope_id : 0);
  return std::make_unique<UdpPeer>(
      remote.gid, carrier_->socket().route_to(host.with_port(offer.port)), remote.qkey);
}

bool UdpQueuePair::answers_without_handle(const SenderId& sender) const noexcept {
  const udp::ReturnAddress* known = carrier_->senders().find(sender);
  return known != nullptr && known->qkey != 0;
}

FoundAddress UdpQueuePair::address_of_sender(const SenderId& sender) {
  const udp::ReturnAddress& known = carrier_->senders().at(sender);
  known.require_key();
  auto peer = std::make_unique<UdpPeer>(sender.node, known.route, known.qkey);
  peer->follows = sender;
  return {std::move(peer), known.route.peer};
}

std::unique_ptr<AddressHandle> UdpQueuePair::address_of_group(const Address& group) {
  return std::make_unique<UdpPeer>(to_gid(group), carrier_->socket().route_to(group),
                                   udp::kGroupQkey);
}

std::uint32_t UdpQueuePair::path_payload(const AddressHandle& destination) {
  return carrier_->socket().path_payload(static_cast<const UdpPeer&>(destination).way.route);
}

DAT_RETURN UdpQueuePair::post(const Request& request) noexcept {
  std::size_t posted = 0;
  return post_batch({&request, 1}, posted);
}

DAT_RETURN UdpQueuePair::post_batch(std::span<const Request> requests,
                                    std::size_t& posted) noexcept {
  DAT_RETURN code = DAT_SUCCESS;
  for (posted = 0; posted < requests.size(); ++posted) {
    code = enqueue(requests[posted]);
    if (code != DAT_SUCCESS) break;
  }
  if (!down_ && !transmit()) reactor_.later(*this);
  return code;
}

udp::ReturnAddress UdpQueuePair::way_of(const Request& request) const noexcept {
  const auto& senders = carrier_->senders();
  if (request.destination == nullptr) return *senders.find(addressee_of(request));
  auto& peer = static_cast<UdpPeer&>(*request.destination);
  const udp::ReturnAddress* latest = peer.follows ? senders.find(*peer.follows) : nullptr;
  if (latest != nullptr && latest->qkey != 0) peer.way = *latest;
  return peer.way;
}

DAT_RETURN UdpQueuePair::enqueue(const Request& request) noexcept {
  if (down_) {
    reporter_.flush(request);
    return DAT_SUCCESS;
  }
  if (!outbox_.has_room(request.length) || pending_requests() >= max_requests_) transmit();
  if (pending_requests() >= max_requests_) return kQueueFull;

  const udp::ReturnAddress peer = way_of(request);
  const Ticket ticket{request.cookie, request.length, request.flags, request.opcode};
  const std::span segments(request.segments, request.segment_count);
  udp::DatagramHeader header;
  header.describe(request, peer.qkey, id_, qkey_);
  if (backlog_.empty() && outbox_.has_room(request.length)) {
    outbox_.add(peer.route, header, segments);
    in_outbox_.push_back(ticket);
    return DAT_SUCCESS;
  }
  try {
    std::vector<std::byte> payload;
    for (const Segment& segment : segments) {
      payload.insert(payload.end(), bytes_of(segment), bytes_of(segment) + segment.segment_length);
    }
    backlog_.push_back({ticket, peer.route, header, std::move(payload)});
    return DAT_SUCCESS;
  } catch (const std::exception&) {
    return post_exception();
  }
}

bool UdpQueuePair::transmit() noexcept {
  for (;;) {
    for (std::size_t left = outbox_.flush(); left > 0; --left) {
      complete(in_outbox_.front(), DAT_DTO_SUCCESS);
      in_outbox_.pop_front();
      reactor_.note_progress();
    }
    if (!outbox_.empty() || backlog_.empty()) return outbox_.empty();
    while (!backlog_.empty() && outbox_.has_room(backlog_.front().ticket.length)) {
      const Waiting& next = backlog_.front();
      const Segment copy{reinterpret_cast<std::uintptr_t>(next.payload.data()), next.ticket.length,
                         0};
      outbox_.add(next.route, next.header, {&copy, 1});
      in_outbox_.push_back(next.ticket);
      backlog_.pop_front();
    }
  }
}

void UdpQueuePair::complete(const Ticket& ticket, std::uint8_t status) noexcept {
  if (!muted_) reporter_.report(ticket.opcode, ticket.cookie, ticket.length, ticket.flags, status);
}

// The socket has room again as soon as the interface has sent what it holds.
void UdpQueuePair::let_datagrams_leave() noexcept {
  constexpr std::chrono::milliseconds kLongestWait{250};
  if (!down_) wait_until([this] { return transmit(); }, kLongestWait);
}

DAT_RETURN UdpQueuePair::post_receive(const Segment* segments, std::uint32_t count,
                                      std::uint64_t cookie) noexcept {
  if (down_) {
    flush_receive(cookie);
    return DAT_SUCCESS;
  }
  if (receives_.full()) carrier_->poll();
  if (receives_.full()) return kQueueFull;
  try {
    receives_.push_back({cookie, SegmentList(segments, segments + count)});
    ++receives_posted_;
    return DAT_SUCCESS;
  } catch (const std::exception&) {
    return post_exception();
  }
}

std::uint32_t UdpQueuePair::pending_receives() noexcept {
  carrier_->poll();
  return receives_posted_;
}

const HeldReceive* UdpQueuePair::next_receive() const noexcept {
  if (shared_ != nullptr) return shared_->oldest_held();
  return receives_.empty() ? nullptr : &receives_.front();
}

UdpReceiver::Delivery UdpQueuePair::deliver(const udp::Datagram& datagram,
                                            const cm::Gid& destination) noexcept {
  const udp::DatagramHeader& header = *datagram.header;
  if (header.qpn != kGroupQpn && header.qkey != qkey_) {
    ++wrong_key_;
    return Delivery::dropped;
  }
  const HeldReceive* receive = down_ ? nullptr : next_receive();
  if (receive == nullptr) {
    ++no_receive_;
    return Delivery::dropped;
  }
  Completion completion{};
  completion.cookie = receive->cookie;
  completion.opcode = Opcode::receive;
  completion.status = place(*receive, datagram, destination);
  if (completion.status == DAT_DTO_SUCCESS) {
    if ((header.flags & udp::DatagramHeader::kImmediate) != 0) {
      completion.opcode = Opcode::receive_immediate;
      completion.value = header.immediate;
    }
    completion.length = kDatagramHeaderSize + header.length;
    completion.sender_qpn = header.sender_qpn;
    completion.sender_node = header.sender_node;
  }
  report_receive(completion);
  if (shared_ != nullptr) {
    shared_->spend_oldest_held();
  } else {
    receives_.pop_front();
    --receives_posted_;
  }
  return next_receive() == nullptr ? Delivery::took_last_receive : Delivery::delivered;
}

std::uint8_t UdpQueuePair::place(const HeldReceive& receive, const udp::Datagram& datagram,
                                 const cm::Gid& destination) noexcept {
  std::uint64_t capacity = 0;
  for (const Segment& segment : receive.segments) {
    // The consumer may have freed the region since the post.
    if (!pd_.may_write(segment)) return DAT_DTO_ERR_LOCAL_PROTECTION;
    capacity += segment.segment_length;
  }
  const std::uint32_t length = datagram.header->length;
  if (kDatagramHeaderSize + length > capacity) {
    ++too_long_;
    return DAT_DTO_ERR_LOCAL_LENGTH;
  }
  std::array<std::byte, kDatagramHeaderSize> route_header;
  udp::write_route_header(route_header.data(), *datagram.header, destination);
  scatter(receive.segments, 0, route_header);
  scatter(receive.segments, kDatagramHeaderSize, {datagram.payload, length});
  return DAT_DTO_SUCCESS;
}

void UdpQueuePair::report_receive(Completion completion) noexcept {
  completion.owner = reporter_.owner();
  // Every receive counts as solicited, as on this adapter's connections.
  completion.flags = Completion::kDatagram | Completion::kSolicited;
  if (shared_ != nullptr) completion.flags |= Completion::kShared;
  CompletionSink& sink = receive_group_.sink();
  sink.next() = completion;
  sink.commit();
}

void UdpQueuePair::flush_receive(std::uint64_t cookie) noexcept {
  Completion completion{};
  completion.cookie = cookie;
  completion.opcode = Opcode::receive;
  completion.status = DAT_DTO_ERR_FLUSHED;
  report_receive(completion);
}

DAPPLE_UD_DROPS UdpQueuePair::drops() noexcept {
  carrier_->update_losses();
  const udp::ReceiveLosses& losses = carrier_->losses();
  DAPPLE_UD_DROPS drops = uncounted_drops();
  drops.no_receive = no_receive_;
  drops.too_long = too_long_;
  drops.wrong_key = wrong_key_;
  drops.inbox_full = drops.peer_full = 0;
  drops.socket_full = losses.socket_full - earlier_losses_.socket_full;
  drops.unauthenticated = losses.unauthenticated - earlier_losses_.unauthenticated;
  drops.stray = losses.stray - earlier_losses_.stray;
  drops.unreachable = send_losses_.unreachable;
  drops.send_error = send_losses_.send_error;
  return drops;
}

LinkReport UdpQueuePair::link() const noexcept {
  return {DAPPLE_LINK_VERBS, "iWARP has no datagrams, so UDP carries them", nullptr};
}

void UdpQueuePair::add_probes(status::Probes& probes) const noexcept {
  if (shared_ == nullptr) probes.add(status::Figure::receives_posted, receives_posted_);
  probes.add(status::Figure::no_receive, no_receive_);
  probes.add(status::Figure::too_long, too_long_);
  probes.add(status::Figure::wrong_key, wrong_key_);
  probes.add_queue(status::Figure::buffer_full, earlier_losses_.socket_full,
                   carrier_->losses().socket_full);
  probes.add(status::Figure::send_errors, send_losses_.unreachable);
  probes.add(status::Figure::send_errors, send_losses_.send_error);
}

void UdpQueuePair::drain() noexcept {
  draining_ = true;
  reactor_.soon(*this);
}

// The sockets would go on working, but the consumer is told to open the adapter again.
void UdpQueuePair::on_async_event(ibv_event_type /*event*/) noexcept { reactor_.soon(*this); }

void UdpQueuePair::attend() noexcept {
  if (down_) return;
  if (pd_.port().is_dead()) {
    shut_down();
    observer_.on_down(false);
  } else if (!transmit()) {
    reactor_.later(*this);
  } else if (std::exchange(draining_, false)) {
    observer_.on_drained();
  }
}

void UdpQueuePair::shut_down() noexcept {
  let_datagrams_leave();
  down_ = true;
  for (; !in_outbox_.empty(); in_outbox_.pop_front()) {
    complete(in_outbox_.front(), DAT_DTO_ERR_FLUSHED);
  }
  for (; !backlog_.empty(); backlog_.pop_front()) {
    complete(backlog_.front().ticket, DAT_DTO_ERR_FLUSHED);
  }
  for (; !receives_.empty(); receives_.pop_front()) flush_receive(receives_.front().cookie);
  receives_posted_ = 0;
}

}  // namespace dapple::device::verbs
