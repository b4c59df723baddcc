#include "device/soft/ud/queue_pair.hpp"

#include <mutex>

#include "device/soft/shm/inbox.hpp"

namespace dapple::device::soft {
namespace {

class SoftAddressHandle final : public AddressHandle {
 public:
  SoftAddressHandle(WorkerLock& lock, const cm::Gid& node, Destination destination)
      : lock_(lock),
        node_(node),
        destination_(std::make_shared<Destination>(std::move(destination))) {}
  SoftAddressHandle(const SoftAddressHandle&) = delete;
  SoftAddressHandle& operator=(const SoftAddressHandle&) = delete;
  ~SoftAddressHandle() override {
    // The worker's poller may be watching the peer.
    const std::lock_guard guard(lock_);
    destination_.reset();
  }

  [[nodiscard]] cm::Gid node() const override { return node_; }
  [[nodiscard]] const std::shared_ptr<Destination>& destination() const { return destination_; }

 private:
  WorkerLock& lock_;
  cm::Gid node_;
  std::shared_ptr<Destination> destination_;
};

const std::shared_ptr<Destination>& destination_of(const AddressHandle* handle) {
  return static_cast<const SoftAddressHandle*>(handle)->destination();
}

[[gnu::noinline]] void scatter_datagram(Cursor to, const udp::DatagramHeader& header,
                                        const cm::Gid& addressee, const std::byte* payload) {
  std::array<std::byte, kDatagramHeaderSize> route;
  udp::write_route_header(route.data(), header, addressee);
  to.scatter(route.data(), kDatagramHeaderSize);
  to.scatter(payload, header.length);
}

}  // namespace

UdQueuePair::UdQueuePair(Context& context, DatagramPort& port, const QueuePairSpec& spec)
    : context_(context),
      port_(port),
      number_(context),
      id_{context.segment.id(), number_.value()},
      receiver_(context.keys, spec, SoftCompletionQueue::sink_of(spec.receive_queue)),
      request_sink_(SoftCompletionQueue::sink_of(spec.request_queue)),
      owner_(spec.owner),
      observer_(*spec.observer),
      max_requests_(spec.max_requests) {
  qpn = number_.value();
  // In a datagram, 0 says that the sender has not given its key.
  qkey = std::max(context.random.next(), 1U);
  port_.udp().update_losses();
  earlier_losses_ = port_.directory().losses;
  earlier_buffer_drops_ = earlier_losses_.socket_full + port_.inbox_drops().load();
  port_.directory().add(*this);
}

UdQueuePair::~UdQueuePair() {
  constexpr std::uint32_t kSilent = kInjectFlag | DAT_COMPLETION_SUPPRESS_FLAG;
  if (staging_) {
    for (Ticket& ticket : staging_->tickets) ticket.flags |= kSilent;
  }
  for (Waiting& waiting : backlog_) waiting.ticket.flags |= kSilent;
  give_up_sends();
  port_.udp().leave_all(*this);
  port_.directory().remove(*this);
}

cm::QpInfo UdQueuePair::info() const {
  cm::QpInfo info = context_.info(cm::QpType::ud, qpn);
  info.qkey = qkey;
  port_.card().shm.store(info);
  return info;
}

std::unique_ptr<cm::AddressHandle> UdQueuePair::create_address_handle(const cm::QpInfo& remote,
                                                                      const Address& address) {
  const udp::Route route{address.with_port(ShmAddress::of(remote).udp_port), {}};
  Destination destination{context_.find_inbox(remote), route, remote.qkey, std::nullopt};
  if (!destination.peer) destination.route = port_.udp().route_to(route.peer);
  return std::make_unique<SoftAddressHandle>(context_.lock, remote.gid, std::move(destination));
}

bool UdQueuePair::answers_without_handle(const SenderId& sender) const noexcept {
  const Sender* known = port_.directory().senders.find(sender);
  return known != nullptr && known->qkey != 0 && known->came_by_udp() && !context_.device.shm_only;
}

FoundAddress UdQueuePair::address_of_sender(const SenderId& sender) {
  const Sender known = port_.directory().senders.at(sender);
  known.require_key();
  cm::QpInfo remote = context_.info(cm::QpType::ud, sender.qpn);
  remote.gid = sender.node;
  remote.qkey = known.qkey;
  known.shm.store(remote);
  const bool came_by_udp = known.came_by_udp();
  if (came_by_udp && context_.device.shm_only) {
    throw shared_memory_required("that sender's datagrams came by UDP");
  }
  Destination destination{came_by_udp ? nullptr : context_.find_inbox(remote), known.route,
                          known.qkey, sender};
  if (!destination.peer) {
    destination.route = {port_.udp().route_to(known.route.peer).peer, known.route.local};
  }
  return {std::make_unique<SoftAddressHandle>(context_.lock, sender.node, std::move(destination)),
          known.route.peer};
}

std::unique_ptr<AddressHandle> UdQueuePair::address_of_group(const Address& group) {
  return std::make_unique<SoftAddressHandle>(
      context_.lock, udp::to_gid(group),
      Destination{nullptr, port_.udp().route_to(group), udp::kGroupQkey, std::nullopt});
}

std::uint32_t UdQueuePair::path_payload(const AddressHandle& destination) {
  const Destination& to = *destination_of(&destination);
  return to.peer ? kMaxDatagram : port_.udp().socket().path_payload(to.route);
}

DAPPLE_UD_DROPS UdQueuePair::drops() noexcept {
  send_or_retry_later();
  port_.udp().update_losses();
  const udp::ReceiveLosses& losses = port_.directory().losses;
  DAPPLE_UD_DROPS drops = uncounted_drops();
  drops.no_receive = no_receive_;
  drops.too_long = too_long_;
  drops.wrong_key = wrong_key;
  drops.inbox_full =
      port_.inbox_drops().load() - (earlier_buffer_drops_ - earlier_losses_.socket_full);
  drops.socket_full = losses.socket_full - earlier_losses_.socket_full;
  drops.unauthenticated = losses.unauthenticated - earlier_losses_.unauthenticated;
  drops.stray = losses.stray - earlier_losses_.stray;
  drops.peer_full = peer_full;
  drops.unreachable = send_losses.unreachable;
  drops.send_error = send_losses.send_error;
  return drops;
}

void UdQueuePair::add_probes(status::Probes& probes) const noexcept {
  using status::Figure;
  const udp::ReceiveLosses& losses = port_.directory().losses;
  receiver_.queue().add_probes(probes);
  probes.add(Figure::no_receive, no_receive_);
  probes.add(Figure::too_long, too_long_);
  probes.add_queue(Figure::buffer_full, earlier_buffer_drops_, losses.socket_full);
  probes.add(Figure::buffer_full, port_.inbox_drops());
  probes.add_queue(Figure::wrong_key, earlier_losses_.unauthenticated, losses.unauthenticated);
  probes.add(Figure::wrong_key, wrong_key);
  probes.add(Figure::send_errors, send_losses.unreachable);
  probes.add(Figure::send_errors, send_losses.send_error);
}

void UdQueuePair::follow(Destination& to) noexcept {
  const Sender* sender = to.follows ? port_.directory().senders.find(*to.follows) : nullptr;
  if (sender == nullptr || sender->qkey == 0) return;
  to.qkey = sender->qkey;
  if (!to.peer) to.route = sender->route;
}

inline bool UdQueuePair::post_to_inbox(const Request& request) noexcept {
  Destination& to = *destination_of(request.destination);
  if (to.follows) follow(to);
  const auto fill = [&](udp::DatagramHeader & header, std::byte * payload)
      __attribute__((always_inline)) {
    copy_small(payload, pointer_to(request.segments->virtual_address), request.length);
    header.describe(request, to.qkey, id_, qkey);
  };
  if (!to.peer || port_.overflows() || request.segment_count != 1 ||
      request.length > context_.mtu || down_ || is_linked() ||
      !put_in_inbox(*to.peer, port_.card(), request.length, fill)) {
    return false;
  }
  complete(ticket_of(request), DAT_DTO_SUCCESS);
  return true;
}

DAT_RETURN UdQueuePair::post(const Request& request) noexcept {
  if (post_to_inbox(request)) return DAT_SUCCESS;
  return post_slowly(request);
}

DAT_RETURN UdQueuePair::post_slowly(const Request& request) noexcept {
  using namespace std::chrono_literals;
  const DAT_RETURN status = enqueue(request);
  if (status != DAT_SUCCESS || !has_staged()) return status;
  if (!bursts_.may_hold(Clock::now(), context_.poller.polls()) || !staging_->outbox.has_room(0)) {
    send_or_retry_later();
    bursts_.note_sent(Clock::now());
  } else if (staging_->tickets.size() == 1 || !is_linked()) {
    // The next poll sends it, and if the consumer makes none, the timer does.
    port_.retry_later(*this);
    context_.poller.poll_within(200us);
    bursts_.note_sent(Clock::now());
  }
  return status;
}

DAT_RETURN UdQueuePair::post_batch(std::span<const Request> requests,
                                   std::size_t& posted) noexcept {
  DAT_RETURN status = DAT_SUCCESS;
  for (posted = 0; posted < requests.size(); ++posted) {
    const Request& request = requests[posted];
    if (request.destination != nullptr && !has_staged() && post_to_inbox(request)) continue;
    status = enqueue(request);
    if (status != DAT_SUCCESS) break;
  }
  send_or_retry_later();
  return status;
}

DAT_RETURN UdQueuePair::enqueue(const Request& request) noexcept {
  if (request.length > context_.mtu) return failure(DAT_LENGTH_ERROR);
  if (down_) {
    complete(ticket_of(request), DAT_DTO_ERR_FLUSHED);
    return DAT_SUCCESS;
  }
  Destination way_back;
  if (request.destination == nullptr) way_back.follows = addressee_of(request);
  Destination& to = way_back.follows ? way_back : *destination_of(request.destination);
  if (to.peer && to.peer->has_refused() && !context_.device.shm_only) to.peer.reset();
  if (to.follows) follow(to);
  if (!to.peer && !staging_) [[unlikely]] {
    try {
      staging_ = std::make_unique<Staging>(port_.udp().socket(), static_cast<DatagramUser&>(*this));
    } catch (const std::bad_alloc&) {
      return failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
    }
  }
  udp::DatagramHeader header;
  header.describe(request, to.qkey, id_, qkey);
  if (!backlog_.empty()) retry();
  if (backlog_.empty() &&
      submit(ticket_of(request), to, header, {request.segments, request.segment_count})) {
    return DAT_SUCCESS;
  }
  return add_to_backlog(request, to, header);
}

bool UdQueuePair::submit(const Ticket& ticket, Destination& to, const udp::DatagramHeader& header,
                         std::span<const Segment> segments) noexcept {
  if (to.peer) {
    flush_outbox();
    if (has_staged() || !port_.send(*this, to.peer, header, {segments.data(), ticket.length})) {
      return false;
    }
    complete(ticket, DAT_DTO_SUCCESS);
    return true;
  }
  // It was waiting for an inbox when another endpoint found that the peer had refused.
  if (!staging_) [[unlikely]] {
    ++send_losses.unreachable;
    complete(ticket, DAT_DTO_SUCCESS);
    return true;
  }
  udp::Outbox& outbox = staging_->outbox;
  if (!outbox.has_room(ticket.length)) flush_outbox();
  if (!outbox.has_room(ticket.length)) return false;
  outbox.add(to.route, header, segments);
  staging_->tickets.push_back(ticket);
  return true;
}

bool UdQueuePair::submit(const Waiting& waiting) noexcept {
  const Segment segment{address_of(waiting.payload.data()), waiting.ticket.length, 0};
  return submit(waiting.ticket, *waiting.destination, waiting.header, {&segment, 1});
}

DAT_RETURN UdQueuePair::add_to_backlog(const Request& request, const Destination& to,
                                       const udp::DatagramHeader& header) noexcept {
  if (backlog_.size() >= max_requests_) return kQueueFull;
  try {
    std::vector<std::byte> payload(request.length);
    Cursor(request.segments, request.length).gather(payload.data(), request.length);
    auto kept = request.destination != nullptr ? destination_of(request.destination)
                                               : std::make_shared<Destination>(to);
    backlog_.push_back({ticket_of(request), std::move(kept), header, std::move(payload)});
  } catch (const std::bad_alloc&) {
    return failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
  }
  port_.retry_later(*this);
  return DAT_SUCCESS;
}

bool UdQueuePair::flush_outbox() noexcept {
  if (!has_staged()) return false;
  auto& tickets = staging_->tickets;
  const std::size_t left = staging_->outbox.flush();
  for (std::size_t i = 0; i < left; ++i) complete(tickets[i], DAT_DTO_SUCCESS);
  tickets.erase(tickets.begin(), tickets.begin() + static_cast<std::ptrdiff_t>(left));
  return left != 0;
}

void UdQueuePair::send_or_retry_later() noexcept {
  retry();
  if (has_staged()) port_.retry_later(*this);
}

bool UdQueuePair::retry() noexcept {
  bool worked = false;
  for (; !backlog_.empty() && submit(backlog_.front()); backlog_.pop_front()) worked = true;
  worked |= flush_outbox();
  if (!backlog_.empty() || has_staged()) return worked;
  unlink();
  if (std::exchange(draining_, false)) observer_.on_drained();
  return worked;
}

std::uint32_t UdQueuePair::pending_requests() noexcept {
  send_or_retry_later();
  return static_cast<std::uint32_t>(backlog_.size() + (staging_ ? staging_->tickets.size() : 0));
}

void UdQueuePair::give_up_sends() noexcept {
  const auto abandon_staged = [this] {
    flush_outbox();
    if (!has_staged()) return;
    for (const Ticket& ticket : staging_->tickets) complete(ticket, DAT_DTO_ERR_FLUSHED);
    staging_.reset();
  };
  for (; !backlog_.empty(); backlog_.pop_front()) {
    abandon_staged();
    const Waiting& waiting = backlog_.front();
    if ((!waiting.destination->peer && !staging_) || !submit(waiting)) {
      complete(waiting.ticket, DAT_DTO_ERR_FLUSHED);
    }
  }
  abandon_staged();
}

Delivery UdQueuePair::deliver(const udp::DatagramHeader& header, const std::byte* payload,
                              const cm::Gid& addressee) noexcept {
  ReceiveQueue& queue = receiver_.queue();
  if (queue.empty() || down_) [[unlikely]] {
    ++no_receive_;
    return Delivery::no_receive;
  }
  const Receive& receive = queue.front();
  const std::uint32_t length = kDatagramHeaderSize + header.length;
  if (length > receive.capacity || !queue.usable(receive)) [[unlikely]] {
    if (length > receive.capacity) ++too_long_;
    receiver_.fail(receive.cookie, length > receive.capacity ? DAT_DTO_ERR_LOCAL_LENGTH
                                                             : DAT_DTO_ERR_LOCAL_PROTECTION);
    queue.pop();
    return queue.empty() ? Delivery::took_last_receive : Delivery::done;
  }
  const Segment* segments = segments_after(receive);
  if (receive.segment_count == 1) [[likely]] {
    std::byte* buffer = pointer_to(segments->virtual_address);
    udp::write_route_header(buffer, header, addressee);
    place(buffer + kDatagramHeaderSize, payload, header.length);
  } else {
    scatter_datagram({segments, length}, header, addressee, payload);
  }

  const bool immediate = (header.flags & udp::DatagramHeader::kImmediate) != 0;
  Completion& completion =
      receiver_.prepare(receive.cookie, immediate ? Opcode::receive_immediate : Opcode::receive,
                        DAT_DTO_SUCCESS, length);
  completion.value = header.immediate;
  if ((header.flags & udp::DatagramHeader::kSolicited) != 0)
    completion.flags |= Completion::kSolicited;
  completion.sender_qpn = header.sender_qpn;
  completion.sender_node = header.sender_node;
  receiver_.commit();
  queue.pop();
  return queue.empty() ? Delivery::took_last_receive : Delivery::done;
}

DAT_RETURN UdQueuePair::post_receive_fast(std::uint32_t /*length*/, const Segment& buffer,
                                          std::uint64_t cookie) noexcept {
  return post_receive(&buffer, 1, cookie);
}

DAT_RETURN UdQueuePair::post_bind(const Bind& /*bind*/, std::uint32_t& /*key*/) noexcept {
  return failure(DAT_MODEL_NOT_SUPPORTED);
}

DAT_RETURN UdQueuePair::post_receive(const Segment* segments, std::uint32_t count,
                                     std::uint64_t cookie) noexcept {
  if (!down_) [[likely]] {
    return receiver_.queue().post_receive(segments, count, cookie);
  }
  receiver_.fail(cookie, DAT_DTO_ERR_FLUSHED);
  return DAT_SUCCESS;
}

void UdQueuePair::drain() noexcept {
  draining_ = true;
  send_or_retry_later();
}

void UdQueuePair::shut_down() noexcept {
  if (std::exchange(down_, true)) return;
  draining_ = false;
  give_up_sends();
  receiver_.flush();
}

}  // namespace dapple::device::soft
