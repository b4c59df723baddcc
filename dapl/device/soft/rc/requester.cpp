#include "device/soft/rc/requester.hpp"

#include <new>
#include <utility>

namespace dapple::device::soft {
namespace {

constexpr bool is_before(std::uint32_t place, std::uint32_t other) {
  return static_cast<std::int32_t>(place - other) < 0;
}

FrameType frame_type(Opcode opcode) {
  switch (opcode) {
    case Opcode::write:
    case Opcode::write_immediate: return FrameType::write;
    case Opcode::read: return FrameType::read;
    case Opcode::fetch_add: return FrameType::fetch_add;
    case Opcode::compare_swap: return FrameType::compare_swap;
    case Opcode::bind: return FrameType::noop;
    default: return FrameType::send;
  }
}

bool has_immediate(Opcode opcode) {
  return opcode == Opcode::send_immediate || opcode == Opcode::write_immediate;
}

}  // namespace

Requester::Requester(const QueuePairSpec& spec, CompletionSink& sink)
    : slots_(spec.max_requests, spec.max_request_segments),
      depth_(spec.max_requests),
      xrc_(spec.type == cm::QpType::xrc),
      sink_(sink),
      owner_(spec.owner) {}

bool Requester::push(const Request& request) noexcept {
  const bool inject = (request.flags & kInlineFlag) != 0;
  if (inject && !injected_) {
    injected_.reset(new (std::nothrow) std::byte[slots_.capacity() * kMaxInject]);
    if (!injected_) return false;
  }
  const std::size_t position = slots_.position(tail_);
  Work& work = append(ticket_of(request), inject ? 1 : request.segment_count);
  if (inject) {
    std::byte* copy = injected_.get() + position * kMaxInject;
    Cursor(request.segments, request.length).gather(copy, request.length);
    *segments_after(work) = {address_of(copy), request.length, 0};
  } else {
    copy_segments(segments_after(work), request.segments, request.segment_count);
  }
  const FrameType type = frame_type(request.opcode);
  if (has_immediate(request.opcode)) work.immediate = request.immediate;
  if (has_target(type)) work.remote_address = request.remote_address;
  if (has_target(type) || request.opcode == Opcode::send_invalidate || xrc_) {
    work.remote_key = request.remote_key;
  }
  if (is_atomic(type)) {
    work.operand = request.operand;
    work.swap = type == FrameType::compare_swap ? request.swap : 0;
  }
  return true;
}

void Requester::push_bind(const Bind& bind, DAT_HANDLE window) noexcept {
  append({bind.cookie, 0, bind.flags, Opcode::bind}, 0).window = window;
}

Work* Requester::ready() const noexcept {
  if (!has_unsent() || flow_ != Flow::open) return nullptr;
  Work& work = slots_[next_];
  // Earlier reads may be using the window that an invalidation takes away.
  const bool fenced = (work.ticket.flags & DAT_COMPLETION_BARRIER_FENCE_FLAG) != 0 ||
                      work.ticket.opcode == Opcode::send_invalidate;
  if (fetches_ != 0 && (fenced || (work.fetches() && fetches_ == kMaxReads))) return nullptr;
  return &work;
}

std::uint32_t Requester::unsent_sends(std::uint32_t limit) const noexcept {
  std::uint32_t sends = 0;
  for (std::uint32_t place = next_; place != tail_ && place - next_ < limit; ++place) {
    sends += slots_[place].uses_receive() ? 1 : 0;
  }
  return sends;
}

void Requester::name_queues(Outgoing& frame, std::uint32_t count) const noexcept {
  for (std::uint32_t place = next_; count != 0; ++place) {
    if (!slots_[place].uses_receive()) continue;
    const Little32 number = slots_[place].remote_key;
    frame.append(&number, sizeof number);
    --count;
  }
}

void Requester::send(Outgoing& frame, std::uint32_t ack, bool rendezvous) noexcept {
  Work& work = slots_[next_++];
  work.volume_before = std::exchange(volume_sent_, volume_sent_ + work.volume());
  const Ticket& ticket = work.ticket;
  Header header{frame_type(ticket.opcode), frame_flags(ticket.flags), 0, 0, ticket.length, ack, 0};
  // A queue of suppressed requests must not fill up for want of an acknowledgement.
  if (is_signalled(ticket.flags) || in_flight() > depth_ / 2) header.flags |= Header::kWantsAck;
  if (has_immediate(ticket.opcode)) {
    header.flags |= Header::kImmediate;
    header.value = work.immediate;
  } else if (ticket.opcode == Opcode::send_invalidate) {
    header.flags |= Header::kInvalidate;
    header.value = work.remote_key;
  }
  if (rendezvous) {
    header.flags |= Header::kRendezvous;
    header.pieces = work.segment_count;
  }
  const bool names_queue = xrc_ && header.type == FrameType::send;
  if (names_queue) header.flags |= Header::kXrc;
  frame.start(header);
  if (names_queue) {
    const Little32 number = work.remote_key;
    frame.append(&number, sizeof number);
  }
  if (has_target(header.type)) {
    const Target target{work.remote_address, work.remote_key, 0};
    frame.append(&target, sizeof target);
  }
  if (is_atomic(header.type)) {
    const Operands operands{work.operand, work.swap};
    frame.append(&operands, sizeof operands);
  }

  if (work.fetches()) {
    ++fetches_;
  } else if (rendezvous) {
    std::array<std::byte, kMaxLastWord> last;
    Cursor cursor = work.cursor();
    cursor.skip(ticket.length - kMaxLastWord);
    cursor.gather(last.data(), kMaxLastWord);
    frame.append(last.data(), last.size());
    frame.append(segments_after(work), work.segment_count * sizeof(Segment));
    work.rendezvous = true;
    ++rendezvous_;
  } else {
    frame.payload = work.cursor();
  }
}

void Requester::finish_unsent() noexcept {
  DAPPLE_ASSERT(has_unsent() && !has_unacknowledged());
  ++unnumbered_;
  answered_ = acked_ = ++next_;
  complete_head(DAT_DTO_SUCCESS);
}

const Work* Requester::awaited() noexcept {
  if (fetches_ == 0) return nullptr;
  if (is_before(answered_, head_)) answered_ = head_;
  while (!slots_[answered_].fetches()) ++answered_;
  return &slots_[answered_];
}

void Requester::answered() noexcept {
  DAPPLE_ASSERT(fetches_ != 0);
  --fetches_;
  // Every eager write was before it.
  eager_ = 0;
  if (is_before(acked_, ++answered_)) acked_ = answered_;
  retire();
}

const Work* Requester::rendezvous(std::uint32_t number) const noexcept {
  const std::uint32_t place = number + unnumbered_;
  return place - acked_ < next_ - acked_ && slots_[place].rendezvous ? &slots_[place] : nullptr;
}

void Requester::rewind() noexcept {
  for (; next_ != acked_; --next_) {
    Work& work = slots_[next_ - 1];
    volume_sent_ -= work.volume();
    if (work.fetches()) --fetches_;
    if (std::exchange(work.rendezvous, false)) --rendezvous_;
  }
  if (is_before(acked_, answered_)) answered_ = acked_;
  eager_ = 0;
  flow_ = Flow::open;
}

void Requester::retire() noexcept {
  if (signalled_ == 0 && fetches_ == 0 && rendezvous_ == 0) head_ = acked_;
  while (head_ != acked_) {
    if (fetches_ != 0 && slots_[head_].fetches() && !is_before(head_, answered_)) break;
    complete_head(DAT_DTO_SUCCESS);
  }
  if (is_before(answered_, head_)) answered_ = head_;
}

void Requester::complete_head(DAT_DTO_COMPLETION_STATUS status) noexcept {
  const Work& work = slots_[head_++];
  if (is_signalled(work.ticket.flags)) --signalled_;
  if (work.rendezvous) --rendezvous_;
  work.ticket.complete(sink_, work.ticket.opcode == Opcode::bind ? work.window : owner_, status);
}

std::optional<std::uint32_t> Requester::revoke(std::uint32_t key, bool leaving,
                                               bool started) noexcept {
  for (std::uint32_t place = head_; place != tail_; ++place) {
    Work& work = slots_[place];
    if (!names_key(segments_after(work), work.segment_count, key)) continue;
    work.revoked = true;
    const bool in_use = !is_before(place, next_) ? started && place == next_
                        : work.fetches()         ? !is_before(place, answered_)
                                                 : (work.rendezvous && !is_before(place, acked_)) ||
                                               (leaving && place == next_ - 1);
    if (in_use) return place;
  }
  return std::nullopt;
}

void Requester::mark_revoked(const KeyTable& keys) noexcept {
  for (std::uint32_t place = head_; place != tail_; ++place) {
    Work& work = slots_[place];
    const Segment* segments = segments_after(work);
    // Our own copy of a payload has key 0.
    work.revoked |= std::any_of(segments, segments + work.segment_count, [&](const Segment& each) {
      return each.segment_length != 0 && each.lmr_context != 0 &&
             keys.find(each.lmr_context) == nullptr;
    });
  }
}

void Requester::flush(std::uint32_t place, DAT_DTO_COMPLETION_STATUS status) noexcept {
  while (head_ != tail_) complete_head(head_ == place ? status : DAT_DTO_ERR_FLUSHED);
  answered_ = acked_ = next_ = head_;
  fetches_ = eager_ = 0;
}

}  // namespace dapple::device::soft
