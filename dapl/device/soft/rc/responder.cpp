#include "device/soft/rc/responder.hpp"

#include <boost/endian/conversion.hpp>

namespace dapple::device::soft {
namespace {

constexpr Fault kReceiveFreed{"a receive's memory is no longer registered",
                              DAT_DTO_ERR_REMOTE_RESPONDER};

constexpr Fault kUnknownQueue{"the peer sent to an XRC queue that its domain does not have",
                              DAT_DTO_ERR_REMOTE_RESPONDER};

Segment target_of(const Frame& frame) {
  return {frame.target.address, frame.header.length, frame.target.key};
}

std::uint64_t apply_atomic(const Frame& frame) {
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(pointer_to(frame.target.address)));
  std::uint64_t value = frame.operands.operand;
  if (frame.header.type == FrameType::fetch_add) return word.fetch_add(value);
  word.compare_exchange_strong(value, frame.operands.swap);
  return value;
}

}  // namespace

std::optional<Fault> Responder::begin(const Frame& frame) noexcept {
  switch (frame.header.type) {
    case FrameType::send: return begin_send(frame.header);
    case FrameType::write:
      if (!permits(target_of(frame), MrEntry::kRemoteWrite)) return kAccessRefused;
      if (uses_receive(frame.header)) take_receive();
      target_ = target_of(frame);
      destination_ = {&target_, 1};
      return std::nullopt;
    case FrameType::noop: return std::nullopt;
    default: return begin_fetch(frame);
  }
}

void Responder::select(XrcQueue* queue) noexcept {
  DAPPLE_ASSERT(is_xrc() && !holding_);
  release_selected();
  if (queue == nullptr) return receiver_.deselect();
  receiver_.select(*queue, queue->sink());
  queue_number_ = queue->number();
}

void Responder::redeem_credit(const XrcQueue& queue) noexcept {
  if (holding_ || reserved_ != 0) return;
  if (xrc_credits_->take(queue)) {
    reserved_ = 1;
  } else {
    xrc_credits_->release();
  }
}

void Responder::take_receive() noexcept {
  if (std::exchange(holding_, true)) return;
  ReceiveQueue& queue = receiver_.queue();
  held_ = queue.front();
  copy_segments(held_segments_.data(), segments_after(queue.front()), held_.segment_count);
  queue.lend();
  pop_receive();
}

std::optional<Fault> Responder::begin_send(const Header& header) noexcept {
  if (!receiver_.has_queue()) return kUnknownQueue;
  if (header.has(Header::kInvalidate) && !keys_.invalidate(header.value, zone_, qpn_)) {
    return kAccessRefused;
  }
  // Taking away a window that is in use brings the connection down, which flushes its receives.
  if (lacks_receive(header)) return kAccessRefused;
  take_receive();
  if (header.length > held_.capacity) {
    fail_receive(DAT_DTO_ERR_LOCAL_LENGTH);
    return Fault{"a message is longer than its receive", DAT_DTO_ERR_REMOTE_RESPONDER};
  }
  if (held_.checked_at != keys_.revocations() &&
      !keys_.all_registered(held_segments_.data(), held_.segment_count)) {
    fail_receive(DAT_DTO_ERR_LOCAL_PROTECTION);
    return kReceiveFreed;
  }
  destination_ = {held_segments_.data(), held_.segment_count};
  return std::nullopt;
}

std::optional<Fault> Responder::begin_fetch(const Frame& frame) noexcept {
  if (queued_ - sent_ == kMaxReads) return Fault::protocol("the peer has too many reads in flight");
  const bool atomic = is_atomic(frame.header.type);
  if (atomic && frame.target.address % sizeof(std::uint64_t) != 0) {
    return Fault{"the peer's atomic operation is misaligned", DAT_DTO_ERR_REMOTE_RESPONDER};
  }
  if (!permits(target_of(frame), atomic ? MrEntry::kRemoteAtomic : MrEntry::kRemoteRead))
    return kAccessRefused;
  Response& response = responses_[queued_++ % kMaxReads];
  response.source = target_of(frame);
  if (atomic) {
    response.value = boost::endian::native_to_little(apply_atomic(frame));
    response.source = {address_of(&response.value), sizeof response.value, 0};
  }
  return std::nullopt;
}

void Responder::complete_held(const Header& header) noexcept {
  holding_ = false;
  receiver_.queue().end_loan();
  complete_receive(header, held_.cookie);
}

void Responder::finish(const Header& header) noexcept {
  if (uses_receive(header)) complete_held(header);
  destination_ = {};
  ++done_;
}

bool Responder::finish_placed(const Header& header) noexcept {
  if (lacks_receive(header)) return false;
  take_receive();
  if (header.length > held_.capacity) return false;
  complete_held(header);
  return true;
}

void Responder::respond(Outgoing& frame) noexcept {
  const Segment& source = responses_[sent_ % kMaxReads].source;
  frame.start({FrameType::response, 0, 0, 0, source.segment_length, done_, 0});
  frame.payload = {&source, source.segment_length};
}

std::optional<Fault> Responder::revoke(std::uint32_t key) noexcept {
  if (names_key(destination_.data(), static_cast<std::uint32_t>(destination_.size()), key)) {
    return destination_.data() == &target_ ? kAccessRefused : kReceiveFreed;
  }
  for (std::uint32_t index = sent_; index != queued_; ++index) {
    if (names_key(&responses_[index % kMaxReads].source, 1, key)) {
      return Fault{"memory was freed while the peer was reading it"};
    }
  }
  return std::nullopt;
}

void Responder::fail_receive(DAT_DTO_COMPLETION_STATUS status) noexcept {
  if (!std::exchange(holding_, false)) return;
  receiver_.queue().end_loan();
  receiver_.fail(held_.cookie, status);
}

void Responder::flush() noexcept {
  destination_ = {};
  sent_ = queued_;
  fail_receive(DAT_DTO_ERR_FLUSHED);
  release_reserved();
  receiver_.flush();
}

}  // namespace dapple::device::soft
