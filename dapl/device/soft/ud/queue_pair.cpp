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

const std::shared_ptr<Destination>& destination_of(const Request& request) {
  return static_cast<const SoftAddressHandle*>(request.destination)->destination();
}

// What InfiniBand puts before a payload: the global route header.
struct RouteHeader {
  std::array<std::uint8_t, 4> version_class_flow;
  boost::endian::big_uint16_t length;
  std::uint8_t next_header;
  std::uint8_t hop_limit;
  cm::Gid source;
  cm::Gid destination;
};
static_assert(sizeof(RouteHeader) == kDatagramHeaderSize && alignof(RouteHeader) == 1);

[[gnu::always_inline]] inline void write_route_header(std::byte* to, const DatagramHeader& header,
                                                      const cm::Gid& own_node) {
  constexpr std::uint8_t kVersion6 = 0x60;
  constexpr std::uint8_t kInfiniBandTransport = 0x1b;
  new (to) RouteHeader{{kVersion6}, header.length.value(), kInfiniBandTransport,
                       1,           header.sender_node,    own_node};
}

[[gnu::noinline]] void scatter_datagram(Cursor to, const DatagramHeader& header,
                                        const cm::Gid& own_node, const std::byte* payload) {
  std::array<std::byte, kDatagramHeaderSize> route;
  write_route_header(route.data(), header, own_node);
  to.scatter(route.data(), kDatagramHeaderSize);
  to.scatter(payload, header.length);
}

}  // namespace

UdQueuePair::UdQueuePair(Context& context, DatagramPort& port, const QueuePairSpec& spec)
    : context_(context),
      port_(port),
      number_(context),
      qkey_(context.random.next()),
      receiver_(context.keys, spec, SoftCompletionQueue::sink_of(spec.receive_queue)),
      request_sink_(SoftCompletionQueue::sink_of(spec.request_queue)),
      owner_(spec.owner),
      observer_(*spec.observer),
      max_requests_(spec.max_requests) {
  port_.add(number_.value(), *this);
}

UdQueuePair::~UdQueuePair() {
  for (const Waiting& waiting : backlog_) send(waiting);
  port_.remove(number_.value());
}

cm::QpInfo UdQueuePair::info() const {
  cm::QpInfo info = context_.info(cm::QpType::ud, number_.value());
  info.qkey = qkey_;
  ShmAddress shm_address = context_.shm_address();
  shm_address.udp_port = port_.udp_port();
  shm_address.store(info);
  return info;
}

std::unique_ptr<cm::AddressHandle> UdQueuePair::create_address_handle(const cm::QpInfo& remote,
                                                                      const Address& address) {
  Destination destination{context_.find_peer(remote),
                          address.with_port(ShmAddress::of(remote).udp_port), remote.qkey};
  if (destination.peer && destination.peer->inbox().open.load() == 0) {
    destination.peer.reset();
  }
  if (!destination.peer) {
    if (address.family() != context_.address.family()) {
      throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
                  "datagrams cannot go from " + dapple::to_string(context_.address) + " to " +
                      dapple::to_string(address) + ": give both adapters IPv4 or both IPv6");
    }
    port_.expect_udp();
  }
  return std::make_unique<SoftAddressHandle>(context_.lock, remote.gid, std::move(destination));
}

inline void UdQueuePair::describe(const Request& request, DatagramHeader& header) const noexcept {
  const bool immediate = request.opcode == Opcode::send_immediate;
  header.version = DatagramHeader::kVersion;
  header.flags = frame_flags(request.flags) | (immediate ? Header::kImmediate : 0);
  header.length = static_cast<std::uint16_t>(request.length);
  header.qpn = request.remote_key;
  header.qkey = destination_of(request)->qkey;
  header.immediate = immediate ? request.immediate : 0;
  header.sender_qpn = number_.value();
  header.reserved = 0;
  header.sender_node = context_.segment.id();
}

DAT_RETURN UdQueuePair::post(const Request& request) noexcept {
  const Destination& destination = *destination_of(request);
  const auto fill = [&](Inbox::Slot & slot) __attribute__((always_inline)) {
    copy_small(slot.payload.data(), pointer_to(request.segments->virtual_address), request.length);
    describe(request, slot.header);
  };
  if (!destination.peer || port_.overflows() || request.segment_count != 1 ||
      request.length > context_.mtu || down_ || !backlog_.empty() ||
      !put_in_inbox(*destination.peer, context_.segment.pid(), fill)) {
    return post_slowly(request);
  }
  complete(ticket_of(request), DAT_DTO_SUCCESS);
  return DAT_SUCCESS;
}

DAT_RETURN UdQueuePair::post_slowly(const Request& request) noexcept {
  if (request.length > context_.mtu) return failure(DAT_LENGTH_ERROR);
  if (down_) {
    complete(ticket_of(request), DAT_DTO_ERR_FLUSHED);
    return DAT_SUCCESS;
  }
  const Destination& destination = *destination_of(request);
  DatagramHeader header;
  describe(request, header);
  if (!backlog_.empty()) retry();
  if (!backlog_.empty() || !port_.send(destination, header, {request.segments, request.length})) {
    return add_to_backlog(request, header);
  }
  complete(ticket_of(request), DAT_DTO_SUCCESS);
  return DAT_SUCCESS;
}

DAT_RETURN UdQueuePair::add_to_backlog(const Request& request,
                                       const DatagramHeader& header) noexcept {
  if (backlog_.size() >= max_requests_) return kQueueFull;
  try {
    std::vector<std::byte> payload(request.length);
    Cursor(request.segments, request.length).gather(payload.data(), request.length);
    backlog_.push_back({ticket_of(request), destination_of(request), header, std::move(payload)});
  } catch (const std::bad_alloc&) {
    return failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
  }
  port_.retry_later(*this);
  return DAT_SUCCESS;
}

bool UdQueuePair::send(const Waiting& waiting) noexcept {
  const Segment segment{address_of(waiting.payload.data()), waiting.ticket.length, 0};
  return port_.send(*waiting.destination, waiting.header, {&segment, segment.segment_length});
}

bool UdQueuePair::retry() noexcept {
  bool worked = false;
  while (!backlog_.empty()) {
    const Waiting& first = backlog_.front();
    if (!send(first)) return worked;
    complete(first.ticket, DAT_DTO_SUCCESS);
    backlog_.pop_front();
    worked = true;
  }
  unlink();
  if (std::exchange(draining_, false)) observer_.on_drained();
  return worked;
}

bool UdQueuePair::deliver(const DatagramHeader& header, const std::byte* payload) noexcept {
  ReceiveQueue& queue = receiver_.queue();
  if (queue.empty()) return false;
  if (header.qpn != number_.value() || header.qkey != qkey_ || down_) return true;
  const Receive& receive = queue.front();
  const std::uint32_t length = kDatagramHeaderSize + header.length;
  if (length > receive.capacity || !queue.usable(receive)) [[unlikely]] {
    receiver_.fail(receive.cookie, length > receive.capacity ? DAT_DTO_ERR_LOCAL_LENGTH
                                                             : DAT_DTO_ERR_LOCAL_PROTECTION);
    queue.pop();
    return !queue.empty();
  }
  const Segment* segments = segments_after(receive);
  if (receive.segment_count == 1) [[likely]] {
    std::byte* buffer = pointer_to(segments->virtual_address);
    write_route_header(buffer, header, context_.segment.id());
    place(buffer + kDatagramHeaderSize, payload, header.length);
  } else {
    scatter_datagram({segments, length}, header, context_.segment.id(), payload);
  }

  const bool immediate = (header.flags & Header::kImmediate) != 0;
  Completion& completion =
      receiver_.prepare(receive.cookie, immediate ? Opcode::receive_immediate : Opcode::receive,
                        DAT_DTO_SUCCESS, length);
  completion.value = header.immediate;
  if ((header.flags & Header::kSolicited) != 0) completion.flags |= Completion::kSolicited;
  completion.sender_qpn = header.sender_qpn;
  completion.sender_node = header.sender_node;
  receiver_.commit();
  queue.pop();
  return !queue.empty();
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
  retry();
}

void UdQueuePair::shut_down() noexcept {
  if (std::exchange(down_, true)) return;
  draining_ = false;
  for (; !backlog_.empty(); backlog_.pop_front()) {
    const Waiting& waiting = backlog_.front();
    complete(waiting.ticket, send(waiting) ? DAT_DTO_SUCCESS : DAT_DTO_ERR_FLUSHED);
  }
  receiver_.flush();
}

}  // namespace dapple::device::soft
