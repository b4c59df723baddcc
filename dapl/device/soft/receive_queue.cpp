#include "device/soft/receive_queue.hpp"

namespace dapple::device::soft {

DAT_RETURN ReceiveQueue::post_slowly(const Segment* segments, std::uint32_t count,
                                     std::uint64_t cookie) noexcept {
  if (full() && (listener_ == nullptr || !listener_->free_a_slot())) return kQueueFull;
  Receive& receive = slots_[tail_++];
  receive = {cookie, total_length(segments, count), count, keys_.revocations()};
  copy_segments(segments_after(receive), segments, count);
  tell_waiters();
  if (listener_ != nullptr) listener_->on_posted();
  return DAT_SUCCESS;
}

void ReceiveQueue::resize(std::uint32_t depth) {
  if (depth < posted()) {
    throw Error(failure(DAT_INVALID_STATE), "more receives are posted than the new size holds");
  }
  Slots<Receive> resized(depth, max_segments_);
  for (std::uint32_t index = head_; index != tail_; ++index) {
    const Receive& receive = slots_[index];
    resized[index] = receive;
    copy_segments(segments_after(resized[index]), segments_after(receive), receive.segment_count);
  }
  slots_ = std::move(resized);
  depth_ = depth;
  set_listener(listener_);
}

void ReceiveQueue::set_low_watermark(std::uint32_t count) {
  low_watermark_ = count;
  if (tail_ - head_ < count) report_low();
}

void ReceiveQueue::report_low() noexcept {
  low_watermark_ = 0;
  observer_->on_low_watermark();
}

void ReceiveQueue::tell_waiters() noexcept {
  // Those that find nothing left queue up again, behind those not yet asked.
  AutoList<ReceiveWaiter> asked;
  asked.swap(waiters_);
  while (!asked.empty() && available() != 0) {
    ReceiveWaiter& waiter = asked.front();
    asked.pop_front();
    waiter.on_receive_posted();
  }
  waiters_.splice(waiters_.begin(), asked);
}

Receiver::Receiver(const KeyTable& keys, const QueuePairSpec& spec, CompletionSink& sink)
    : queue_(static_cast<ReceiveQueue*>(spec.shared_queue)),
      sink_(&sink),
      owner_(spec.owner),
      flags_(static_cast<std::uint8_t>((spec.type == cm::QpType::ud ? Completion::kDatagram : 0) |
                                       (queue_ != nullptr ? Completion::kShared : 0))) {
  if (spec.xrc_domain != nullptr) flags_ |= Completion::kShared | Completion::kXrc;
  if (queue_ == nullptr) queue_ = &own_.emplace(keys, spec.max_receives, spec.max_receive_segments);
}

void Receiver::fail(std::uint64_t cookie, DAT_DTO_COMPLETION_STATUS status) const noexcept {
  Completion& completion = prepare(cookie, Opcode::receive, status, 0);
  completion.flags |= Completion::kSolicited;
  completion.sender_qpn = 0;
  completion.sender_node = {};
  if ((flags_ & Completion::kXrc) != 0) completion.queue_number = queue_->number();
  commit();
}

void Receiver::flush() noexcept {
  for (; own_ && !own_->empty(); own_->pop()) fail(own_->front().cookie, DAT_DTO_ERR_FLUSHED);
}

}  // namespace dapple::device::soft
