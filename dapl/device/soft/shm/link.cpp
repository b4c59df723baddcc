#include "device/soft/shm/link.hpp"

#include <sys/socket.h>

#include "device/soft/rc/socket_end.hpp"

namespace dapple::device::soft {
namespace {

// Between close cores, two copies through the ring beat one by the kernel, which must pin every
// page. But what does not fit in the ring needs its sender to go on polling, and a pull does not.
constexpr std::uint32_t kMinPull = 24 * 1024;
constexpr std::uint32_t kAlwaysPulled = Ring::kCapacity / 4 * 3;
// With more requests than this outstanding, the sender is streaming, and will poll.
constexpr std::uint32_t kShortBurst = 8;
// Beyond this, the prefetches take longer than they save.
constexpr std::uint32_t kMaxPrefetched = 3 * 1024;
// Bounds the time that one direct access holds the adapter's lock.
constexpr std::uint32_t kMaxDirectStep = 1024 * 1024;
constexpr std::uint32_t kMaxSmall = RendezvousThreshold::kLeastSize - 1;
static_assert(sizeof(Header) + kMaxSmall <= Ring::kMaxRecord);
constexpr unsigned kFramesPerBatch = 32;
constexpr unsigned kRecordsPerStep = 64;

bool is_direct(Opcode opcode) { return opcode == Opcode::write || opcode == Opcode::read; }

Direction direction_of(Opcode opcode) {
  return opcode == Opcode::write ? Direction::write : Direction::read;
}

}  // namespace

ShmLink::ShmLink(const LinkParts& parts, std::shared_ptr<ShmPeer> neighbour, Channel channel,
                 std::uint32_t peer_qpn)
    : Link(parts),
      neighbour_(std::move(neighbour)),
      channel_(std::move(channel)),
      ours_(channel_.ours()),
      theirs_(channel_.theirs()),
      writer_(channel_.outbound(), theirs_.consumed),
      reader_(channel_.inbound()),
      peer_index_(QueuePairNumber::index_of(peer_qpn)),
      memory_(context_, *neighbour_, channel_, peer_qpn),
      pull_(memory_, ours_.offer) {
  ours_.can_pull.store(neighbour_->attachable() ? 1 : 0);
  ours_.zone.store(responder_.zone());
}

ShmLink::~ShmLink() {
  if (!closed()) close({});
  memory_.await_departure(true);
}

void ShmLink::start(Descriptor socket) {
  Poller& poller = context_.poller;
  channel_.close_descriptor();
  memory_.set_peer_zone(theirs_.zone.load());
  socket_ = std::move(socket);
  poller.watch_end(socket_.get(), *this);
  poller.enrol(QueuePairNumber::index_of(responder_.qpn()), *this);
  neighbour_->add_death_listener(*this);
  rest();
  if (neighbour_->known_dead()) peer_end_ = 0;
  if (peer_end_ || reader_.has_news()) {
    poller.rouse(*this);
  } else {
    poller.poll_again_later(*this);
  }
}

DAT_RETURN ShmLink::post_send_fast(std::uint32_t length, const Segment& source,
                                   std::uint64_t cookie, std::uint32_t flags) noexcept {
  const auto size = static_cast<std::uint32_t>(sizeof(Header) + length);
  if (length > kMaxSmall || !requester_.clear() || mid_frame() || !writer_.has_room(size))
      [[unlikely]] {
    return Link::post_send_fast(length, source, cookie, flags);
  }
  std::byte* record = writer_.record();
  // The reader is polling this line, so the stores to it come close together.
  copy_small(record + sizeof(Header), pointer_to(source.virtual_address), length);
  const std::uint8_t marks = frame_flags(flags) | (is_signalled(flags) ? Header::kWantsAck : 0);
  new (record) Header{FrameType::send, marks, 0, 0, length, responder_.done(), 0};
  writer_.publish(size);
  requester_.push_sent(source, cookie, flags);
  notify();
  ++sent_since_receive_;
  if (Ring::span_of(size) != kCacheLine) {
    if (unshares_ && sent_since_receive_ == 1) {
      writer_.claim_payload(size);
    } else if (size <= kMaxPrefetched) {
      writer_.prefetch_payload(size);
    }
  } else if (sent_since_receive_ > 1) {
    writer_.prefetch_ahead();
  }
  return DAT_SUCCESS;
}

DAT_RETURN ShmLink::post_write_fast(const Segment& source, const DAT_RMR_TRIPLET& target,
                                    std::uint64_t cookie, std::uint32_t flags) noexcept {
  if (requester_.outstanding() != 0 || failed() ||
      !memory_.store(source, target.virtual_address, target.rmr_context)) {
    return Link::post_write_fast(source, target, cookie, flags);
  }
  requester_.finish_unqueued({cookie, source.segment_length, flags, Opcode::write});
  return DAT_SUCCESS;
}

DAT_RETURN ShmLink::post(const Request& request) noexcept {
  if (!is_direct(request.opcode)) return Link::post(request);
  if (requester_.outstanding() != 0) refresh();
  // Anything but plain success is left for the ordinary path to find again.
  if (requester_.outstanding() != 0 || failed() || request.length - 1 >= kMaxDirectStep ||
      memory_.access(direction_of(request.opcode), Cursor(request.segments, request.length),
                     request.length, request.remote_address, request.remote_key, 0,
                     request.length) != AccessResult::done) {
    return Link::post(request);
  }
  requester_.finish_unqueued(ticket_of(request));
  return DAT_SUCCESS;
}

Link::Route ShmLink::route(const Work& work) noexcept {
  const Opcode opcode = work.ticket.opcode;
  if (is_direct(opcode)) {
    // Going straight to memory must not overtake what is still in the ring.
    if (!requester_.has_unacknowledged()) {
      const Route direct = access_directly(work);
      if (direct != Route::stream) return direct;
    } else if (opcode == Opcode::read && neighbour_->attachable()) {
      return Route::wait;
    }
  }
  // An invalidation cannot be done twice, which a failed pull would need.
  if (work.ticket.length <= kMaxSmall || work.fetches() || opcode == Opcode::send_invalidate ||
      theirs_.can_pull.load(std::memory_order_relaxed) == 0) {
    return Route::stream;
  }
  const std::uint32_t length = work.ticket.length;
  if (length >= kAlwaysPulled || gauge_.chooses_pull(length)) return Route::pull;
  if (length < kMinPull || writer_.would_take(length)) return Route::stream;
  collect_acks();
  return requester_.outstanding() <= kShortBurst ? Route::pull : Route::stream;
}

Link::Route ShmLink::access_directly(const Work& work) noexcept {
  const std::uint32_t length = work.ticket.length;
  if (length == 0) return Route::done;
  const std::uint32_t offset = std::exchange(direct_offset_, 0);
  // The last word is never divided between steps.
  const std::uint32_t left = length - offset;
  const std::uint32_t size = left < kMaxDirectStep + kMaxLastWord ? left : kMaxDirectStep;
  Cursor local = work.cursor();
  local.skip(offset);
  switch (memory_.access(direction_of(work.ticket.opcode), local, size, work.remote_address,
                         work.remote_key, offset, length)) {
    case AccessResult::done:
      if (size == left) return Route::done;
      direct_offset_ = offset + size;
      return Route::partly_done;
    case AccessResult::forbidden: return Route::stream;
    case AccessResult::denied: fail(Fault::reported(DAT_DTO_ERR_REMOTE_ACCESS)); break;
    case AccessResult::unmapped:
      fail(Fault::ours("registered memory is no longer mapped, here or at the peer",
                       DAT_DTO_ERR_REMOTE_RESPONDER));
      break;
    case AccessResult::ended: peer_end_ = peer_end_.value_or(0); break;
  }
  return Route::wait;
}

inline bool ShmLink::deliver_small() noexcept {
  return reader_.take_whole([this](const std::byte* record,
                                   std::uint32_t size) __attribute__((always_inline)) {
    Header header;
    std::memcpy(&header, record, sizeof header);
    constexpr std::uint8_t kPlain = Header::kImmediate | Header::kSolicited | Header::kWantsAck;
    ack_wanted_ |= header.has(Header::kWantsAck);
    return header.type == FrameType::send && (header.flags & ~kPlain) == 0 &&
           std::uint64_t{header.length} + sizeof header == size &&
           responder_.try_deliver(header, record + sizeof header);
  });
}

bool ShmLink::progress() noexcept {
  if (!listening_ || requester_.awaits_ack() || draining()) return progress_fully();
  return reader_.is_record_ready() && take_lone_frame();
}

// A look past a lone message would cost it a cache miss, so batches start only in a stream.
bool ShmLink::take_lone_frame() noexcept {
  if (failed() || !deliver_small()) return progress_fully();
  streaming_ = true;
  listening_ = false;
  report_progress();
  expect_reply();
  return true;
}

bool ShmLink::progress_fully() noexcept {
  if (failed() || peer_end_) [[unlikely]] {
    if (closed()) return false;
    if (!failed()) finish_after_peer();
    settle();
    return closed();
  }
  bool worked = (reader_.has_news() || !between_frames()) && take_inbound();
  streaming_ = worked;
  if (requester_.awaits_ack() || has_chores() || draining()) worked |= advance_requests();
  worked |= conclude_rejection();
  settle();
  listening_ = !streaming_ && flowing() && reader_.between_records() && !has_chores() &&
               !failed() && !peer_end_;
  return worked || peer_end_.has_value();
}

bool ShmLink::take_inbound() noexcept {
  unsigned frames = 0;
  if (flowing() && reader_.between_records()) {
    const unsigned batch = streaming_ ? kFramesPerBatch : 1;
    for (std::uint64_t start = reader_.position(); frames != batch && deliver_small(); ++frames) {
      // In a conversation this would delay the reply.
      if (unshares_ && (sent_since_receive_ == 0 || frames != 0)) reader_.unshare(start);
      start = reader_.position();
      if (backlogged_) reader_.prefetch_ahead();
    }
    backlogged_ = frames == kFramesPerBatch;
  }
  bool worked = frames != 0;
  if (!worked) {
    // Large messages are handed over one by one, so that the consumer keeps pace.
    worked = receive(1);
    ack_wanted_ |= worked;
  }
  report_progress();
  if (frames != 0) expect_reply();
  return worked;
}

inline void ShmLink::report_progress() noexcept {
  if (reported_position_ == reader_.position() && reported_done_ == responder_.done()) return;
  reported_position_ = reader_.position();
  reported_done_ = responder_.done();
  ours_.consumed.store(reported_position_, std::memory_order_release);
  ours_.done.store(reported_done_, std::memory_order_release);
  // A peer that sleeps until our reply gains nothing by waking now, and may take our core.
  if (std::exchange(ack_wanted_, false) ||
      theirs_.wants_acks.load(std::memory_order_relaxed) != 0) {
    notify();
  }
}

bool ShmLink::advance_requests() noexcept {
  const std::uint32_t before = requester_.outstanding();
  collect_acks();
  bool worked = requester_.outstanding() != before;
  if (has_chores() || requester_.has_unsent()) worked |= transmit();
  if (requester_.has_pulls() && helps_ && !failed() && neighbour_->attachable()) {
    if (const std::optional<AccessResult> reach = help_pull(memory_, theirs_.offer, requester_)) {
      // The receiver will meet the same trouble, and is the one to judge it.
      helps_ = *reach == AccessResult::done;
      notify();
      worked = true;
    }
  }
  return worked;
}

void ShmLink::rest() noexcept {
  if (closed()) return;
  if (stalled() && requester_.has_unacknowledged()) {
    collect_acks();
    if (requester_.has_unacknowledged()) refuse_if_stalled();
  }
  const bool waiting = requester_.awaits_ack() || has_chores() || draining() || !flowing();
  ours_.wants_acks.store(waiting ? 1 : 0, std::memory_order_relaxed);
  raise_flag(ours_.resting, rests_);
}

void ShmLink::trim() noexcept {
  // A ring that is not empty yet gets another chance when the peer reads it.
  if (!closed()) ours_.wants_acks.store(1);
  writer_.trim();
}

Bytes ShmLink::peek(std::size_t size) noexcept {
  const Bytes record = reader_.peek();
  if (record.size() >= size) return record;
  // A head is never divided between records.
  if (!record.empty() || reader_.corrupt()) fail(Fault::protocol("the shared ring is corrupt"));
  return {};
}

bool ShmLink::fill(RecvScatter& landing) noexcept {
  unsigned records = 0;
  for (; records < kRecordsPerStep && !landing.done(); ++records) {
    const Bytes record = peek(1);
    if (record.empty()) break;
    reader_.consume(landing.feed(record));
  }
  return records != 0;
}

bool ShmLink::fill_by_pull(RecvScatter& landing, bool first) noexcept {
  if (first && pull_.start(frame(), responder_.destination(), responder_.done())) notify();
  const bool worked = pull_.step(frame(), landing);
  const std::optional<AccessResult> outcome = pull_.outcome();
  if (!outcome) return worked;
  if (*outcome == AccessResult::done) {
    landing.body_filled(landing.body_size());
    landing.feed(frame().last);
  } else if (*outcome == AccessResult::forbidden) {
    if (!neighbour_->attachable()) ours_.can_pull.store(0);
    ask_again();
  } else if (*outcome == AccessResult::ended) {
    peer_end_ = peer_end_.value_or(0);
    return false;
  } else {
    fail({"registered memory is no longer mapped, here or at the peer",
          DAT_DTO_ERR_REMOTE_RESPONDER});
  }
  return true;
}

bool ShmLink::write(Outgoing& frame) noexcept {
  unsigned records = 0;
  for (; records < kRecordsPerStep && frame.pending(); ++records) {
    const Bytes head = frame.head();
    const auto head_size = static_cast<std::uint32_t>(head.size());
    const std::uint32_t payload =
        std::min(frame.payload.remaining(), writer_.largest_record() - head_size);
    std::byte* record = writer_.reserve(head_size + payload);
    if (record == nullptr) break;
    copy_small(record, head.data(), head_size);
    frame.head_taken(head_size);
    copy_to_ring(record + head_size, frame.payload, payload);
    writer_.publish(head_size + payload);
    if (records == 0) notify();
  }
  if (records != 1 || frame.pending()) notify();
  return records != 0;
}

void ShmLink::copy_to_ring(std::byte* to, Cursor& from, std::uint32_t size) noexcept {
  if (size < RendezvousThreshold::kLeastSize) return from.gather(to, size);
  const Clock::time_point start = Clock::now();
  from.gather(to, size);
  gauge_.note_copy(size, Clock::now() - start);
}

void ShmLink::on_descriptor_ready() noexcept {
  std::byte byte{};
  const ssize_t size = ::recv(socket_.get(), &byte, 1, MSG_DONTWAIT);
  on_peer_end(size < 0 && errno != EAGAIN ? errno : 0);
}

void ShmLink::on_peer_end(int socket_error) noexcept {
  if (closed()) return;
  peer_end_ = peer_end_.value_or(socket_error);
  listening_ = false;
  progress();
}

// What the peer finished before it went still counts.
void ShmLink::finish_after_peer() noexcept {
  constexpr unsigned kMostFrames = Ring::kCapacity / kCacheLine;
  receive(kMostFrames);
  // Answers to our requests may lie behind a send that has no receive, or can no longer be pulled.
  if (stalled()) {
    refuse_if_stalled();
  } else if (!failed() && !between_frames() && frame().header.has(Header::kPull)) {
    ask_again();
  }
  receive(kMostFrames);
  collect_acks();
  const std::uint32_t ending = theirs_.ending.load();
  if ((ending & ChannelEnd::kFailed) != 0) {
    fail(Fault::reported(ending & ChannelEnd::kStatusMask));
  } else {
    fail(socket_fault(*peer_end_));
  }
}

void ShmLink::close(const Fault& fault) noexcept {
  // An offer that was never taken up leaves the requester to a TCP link.
  if (socket_) requester_.hold();
  listening_ = false;
  ours_.done.store(responder_.done(), std::memory_order_release);
  ours_.ending.store(fault.cause == nullptr
                         ? ChannelEnd::kClosed
                         : ChannelEnd::kFailed | static_cast<std::uint32_t>(fault.for_peer),
                     std::memory_order_seq_cst);
  memory_.await_departure(false);
  if (!socket_) return;
  context_.poller.withdraw(QueuePairNumber::index_of(responder_.qpn()));
  context_.poller.unwatch_end(socket_.get());
  end_socket(std::move(socket_), peer_end_.has_value());
}

}  // namespace dapple::device::soft
