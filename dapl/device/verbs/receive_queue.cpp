#include "device/verbs/receive_queue.hpp"

#include <algorithm>
#include <array>

#include "base/log.hpp"

namespace dapple::device::verbs {

DAT_RETURN post_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    log(Topic::error, "a post failed: ", error.what());
    return error.code();
  } catch (const std::exception&) {
    return failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
  }
}

ReceiveQueue::ReceiveQueue(const ProtectionDomain& pd, std::uint32_t window,
                           ReceiveListener& listener)
    : listener_(listener),
      window_(window),
      needs_segment_(pd.port().quirks().rejects_empty_receives) {
  // Deep queues are seldom filled, so further slots are made as they are first needed.
  constexpr std::uint32_t kReadySlots = 256;
  while (slots_.size() < std::min(window, kReadySlots)) add_slot();
  if (window > 0 && pd.port().header_size() != 0) {
    headers_.emplace(pd, window, pd.port().header_size(), IBV_ACCESS_LOCAL_WRITE);
  }
}

void ReceiveQueue::deliver_plain(const QueuePairSpec& spec) {
  plain_sink_ = &static_cast<CompletionGroup*>(spec.receive_queue)->sink();
  owner_ = spec.owner;
  choose_path();
}

void ReceiveQueue::choose_path() noexcept {
  slow_path_ = plain_sink_ == nullptr || frozen_ || !held_.empty() ? 1 : 0;
}

void ReceiveQueue::widen(std::uint32_t window) noexcept {
  window_ = window;
  refill();
}

void ReceiveQueue::add_slot() {
  Receive& receive = slots_.emplace_back();
  receive.queue = this;
  receive.index = static_cast<std::uint32_t>(slots_.size() - 1);
  free_slot(receive);
}

DAT_RETURN ReceiveQueue::post(const Segment* segments, std::uint32_t count,
                              std::uint64_t cookie) noexcept {
  try {
    if (!frozen_ && !held_back_ && held_.empty() && in_hardware() < window_) {
      // A refusal may be the news that the connection has ended. The receive is then owed a flush.
      const DAT_RETURN code = submit({segments, count}, cookie);
      if (!frozen_) return code;
    }
    held_.push_back({cookie, SegmentList(segments, segments + count)});
    choose_path();
    return DAT_SUCCESS;
  } catch (const std::exception&) {
    return post_exception();
  }
}

DAT_RETURN ReceiveQueue::submit(std::span<const Segment> segments, std::uint64_t cookie) {
  if (free_ == nullptr) add_slot();
  SegmentList& kept = free_->segments;
  kept.clear();
  // In a shared queue of mlx5, a length of zero means 2 GiB.
  for (const Segment& segment : segments) {
    if (segment.segment_length != 0) kept.push_back(segment);
  }
  segments = {kept.data(), kept.size()};
  const Receive& receive = take_slot(cookie);

  std::array<Segment, kMaxSegmentsWithHeader + 1> framed;
  if (headers_) {
    framed[0] = headers_->segment(receive.index, kMessageHeaderSize);
    std::copy(segments.begin(), segments.end(), framed.begin() + 1);
    segments = std::span(framed).first(segments.size() + 1);
  } else if (needs_segment_ && segments.empty()) {
    framed[0] = {};
    segments = std::span(framed).first(1);
  }
  ibv_recv_wr request{};
  request.wr_id = request_.wr_id;
  set_segments(request, segments.data(), segments.size());
  ibv_recv_wr* refused = nullptr;
  const int error = shared_ != nullptr ? ibv_post_srq_recv(shared_, &request, &refused)
                                       : ibv_post_recv(queue_pair_, &request, &refused);
  return error == 0 ? DAT_RETURN{DAT_SUCCESS} : undo_post(error);
}

[[gnu::noinline]] DAT_RETURN ReceiveQueue::undo_post(int error) noexcept {
  free_slot(static_cast<Receive&>(work_of(request_.wr_id)));
  --submitted_;
  return listener_.on_post_refused(error);
}

void ReceiveQueue::hold_back(bool on) noexcept {
  held_back_ = on;
  refill();
}

void ReceiveQueue::feed(std::uint64_t count) noexcept {
  try {
    while (!frozen_ && !held_.empty() && in_hardware() < std::min<std::uint64_t>(count, window_)) {
      const HeldReceive& next = held_.front();
      if (submit({next.segments.data(), next.segments.size()}, next.cookie) != DAT_SUCCESS) break;
      held_.pop_front();
    }
  } catch (const std::exception&) {
    log(Topic::warning, "out of memory; a receive waits for the next to complete");
  }
  choose_path();
}

void ReceiveQueue::complete(Work& work, const ibv_wc& result) noexcept {
  auto& receive = static_cast<Receive&>(work);
  if (!is_plain(result)) [[unlikely]] {
    complete_slowly(receive, result);
    return;
  }
  ++completed_;
  free_slot(receive);
  CompletionSink& sink = *plain_sink_;
  Completion& completion = sink.next();
  completion.owner = owner_;
  completion.cookie = receive.cookie;
  completion.length = result.byte_len;
  completion.opcode = Opcode::receive;
  completion.status = DAT_DTO_SUCCESS;
  completion.flags = Completion::kSolicited;
  sink.commit();
}

Polled ReceiveQueue::complete_into(PlainCompletion& plain, Work& work,
                                   const ibv_wc& result) noexcept {
  if (!is_plain(result)) [[unlikely]] {
    return WorkQueue::complete_into(plain, work, result);
  }
  auto& receive = static_cast<Receive&>(work);
  ++completed_;
  free_slot(receive);
  plain = {owner_, receive.cookie, result.byte_len, Opcode::receive};
  return Polled::plain;
}

[[gnu::noinline]] void ReceiveQueue::complete_slowly(Receive& receive,
                                                     const ibv_wc& result) noexcept {
  if (abandoned_) return;
  listener_.on_receive(receive, result, headers_ ? headers_->slot(receive.index) : nullptr);
  ++completed_;
  free_slot(receive);
  refill();
  listener_.after_receive();
}

void ReceiveQueue::freeze() noexcept {
  frozen_ = true;
  choose_path();
}

void ReceiveQueue::abandon(const std::function<void(std::uint64_t)>& flush) noexcept {
  freeze();
  if (std::exchange(abandoned_, true)) return;
  free_ = nullptr;
  if (in_hardware() > 0) {
    // Late completions still point at the slots, but no longer look into them.
    std::sort(slots_.begin(), slots_.end(),
              [](const Receive& one, const Receive& other) { return one.order < other.order; });
    for (const Receive& receive : slots_) {
      if (receive.order != 0) flush(receive.cookie);
    }
  }
  completed_ = submitted_;
  for (; !held_.empty(); held_.pop_front()) flush(held_.front().cookie);
}

std::vector<HeldReceive> ReceiveQueue::snapshot() const {
  std::vector<const Receive*> busy;
  for (const Receive& receive : slots_) {
    if (receive.order != 0) busy.push_back(&receive);
  }
  std::sort(busy.begin(), busy.end(),
            [](const Receive* one, const Receive* other) { return one->order < other->order; });
  std::vector<HeldReceive> receives;
  receives.reserve(posted());
  for (const Receive* receive : busy) receives.push_back({receive->cookie, receive->segments});
  receives.insert(receives.end(), held_.begin(), held_.end());
  return receives;
}

}  // namespace dapple::device::verbs
