#include "device/verbs/completion_queue.hpp"

#include <algorithm>
#include <array>

namespace dapple::device::verbs {
namespace {

Polled complete_into(PlainCompletion& plain, const ibv_wc& result) noexcept {
  Work& work = work_of(result.wr_id);
  return work.queue->complete_into(plain, work, result);
}

}  // namespace

std::uint8_t to_status(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS: return DAT_DTO_SUCCESS;
    case IBV_WC_WR_FLUSH_ERR: return DAT_DTO_ERR_FLUSHED;
    case IBV_WC_LOC_LEN_ERR: return DAT_DTO_ERR_LOCAL_LENGTH;
    case IBV_WC_LOC_QP_OP_ERR: return DAT_DTO_ERR_LOCAL_EP;
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR: return DAT_DTO_ERR_LOCAL_PROTECTION;
    case IBV_WC_MW_BIND_ERR: return DAT_RMR_OPERATION_FAILED;
    case IBV_WC_BAD_RESP_ERR: return DAT_DTO_ERR_BAD_RESPONSE;
    case IBV_WC_REM_ACCESS_ERR: return DAT_DTO_ERR_REMOTE_ACCESS;
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_INV_RD_REQ_ERR:
    case IBV_WC_REM_OP_ERR: return DAT_DTO_ERR_REMOTE_RESPONDER;
    case IBV_WC_RNR_RETRY_EXC_ERR: return DAT_DTO_ERR_RECEIVER_NOT_READY;
    default: return DAT_DTO_ERR_TRANSPORT;
  }
}

HardwareQueue::HardwareQueue(CompletionChannel& channel, std::uint32_t capacity)
    : channel_(channel) {
  if (channel.unarmed_.capacity() <= channel.queues_.size()) {
    channel.unarmed_.reserve(2 * channel.queues_.size() + 1);
  }
  ibv_comp_channel* events = channel.channel_.get();
  queue_ = own(ibv_create_cq(events->context, static_cast<int>(capacity), this, events, 0),
               "creating a completion queue", DAT_RESOURCE_TEVD);
  channel.queues_.push_back(this);
  // A thread may be asleep already, having armed the queues that there were.
  ibv_req_notify_cq(queue_.get(), 0);
}

HardwareQueue::~HardwareQueue() {
  std::erase(channel_.queues_, this);
  std::erase(channel_.unarmed_, this);
}

[[gnu::noinline]] Polled WorkQueue::complete_into(PlainCompletion& /*plain*/, Work& work,
                                                  const ibv_wc& result) noexcept {
  complete(work, result);
  return Polled::partly;
}

void HardwareQueue::hand_over_batch() noexcept {
  for (; waiting_ != 0; --waiting_) {
    const ibv_wc& result = *next_++;
    Work& work = work_of(result.wr_id);
    work.queue->complete(work, result);
  }
}

void HardwareQueue::poll_cq() noexcept {
  hand_over_batch();
  // The bound keeps a peer that never pauses from holding the caller here.
  for (int taken = 0;; taken += kBatch) {
    const int count = ibv_poll_cq(queue_.get(), kBatch, batch_.data());
    if (count <= 0) return;
    next_ = batch_.data();
    waiting_ = count;
    hand_over_batch();
    if (count < kBatch || taken > queue_->cqe) return;
  }
}

inline Polled HardwareQueue::poll_cq_into(PlainCompletion& plain) noexcept {
  if (waiting_ == 0) return refill_into(plain);
  --waiting_;
  return complete_into(plain, *next_++);
}

Polled HardwareQueue::refill_into(PlainCompletion& plain) noexcept {
  const int count = ibv_poll_cq(queue_.get(), kBatch, batch_.data());
  if (count != 1) [[unlikely]] {
    if (count <= 0) return Polled::fully;
    next_ = &batch_[1];
    waiting_ = count - 1;
  }
  return complete_into(plain, batch_[0]);
}

bool HardwareQueue::reserve(std::uint32_t count) noexcept {
  const std::uint32_t needed = reserved_ + count;
  if (needed > capacity()) {
    if (!channel_.may_resize_ || needed > channel_.largest_queue()) return false;
    const std::uint32_t size = std::min(std::max(needed, 2 * capacity()), channel_.largest_queue());
    if (ibv_resize_cq(queue_.get(), static_cast<int>(size)) != 0) return false;
  }
  reserved_ = needed;
  return true;
}

bool Reservation::grow_to(std::uint32_t count) noexcept {
  if (count <= count_) return true;
  if (!queue_.reserve(count - count_)) return false;
  count_ = count;
  return true;
}

CompletionChannel::CompletionChannel(ibv_context& context, std::uint32_t largest_queue,
                                     bool may_resize)
    : channel_(own(ibv_create_comp_channel(&context), "creating a completion channel")),
      largest_queue_(largest_queue),
      may_resize_(may_resize) {
  set_non_blocking(descriptor());
}

void CompletionChannel::arm() noexcept {
  while (!unarmed_.empty()) {
    HardwareQueue& queue = *unarmed_.back();
    // It fails only on a device that is gone, and then there is nothing to wait for.
    ibv_req_notify_cq(queue.get(), 0);
    queue.armed_ = true;
    unarmed_.pop_back();
    queue.poll_cq();
  }
}

void CompletionChannel::service() noexcept {
  ibv_cq* fired = nullptr;
  void* context = nullptr;
  while (unarmed_.size() < queues_.size() &&
         ibv_get_cq_event(channel_.get(), &fired, &context) == 0) {
    ibv_ack_cq_events(fired, 1);
    auto* queue = static_cast<HardwareQueue*>(context);
    if (std::exchange(queue->armed_, false)) unarmed_.push_back(queue);
  }
  for (HardwareQueue* queue : unarmed_) queue->poll_cq();
}

void CompletionChannel::poll_all_cqs() noexcept {
  for (HardwareQueue* queue : queues_) queue->poll_cq();
}

void CompletionGroup::poll() noexcept {
  for (const auto& queue : queues_) queue->poll_cq();
  if (source_ != nullptr) source_->poll();
  reactor_.run_due();
}

void CompletionGroup::attach(CompletionSource& source) noexcept {
  source_ = &source;
  ++source_users_;
  choose_path();
}

void CompletionGroup::detach_source() noexcept {
  if (--source_users_ == 0) source_ = nullptr;
  choose_path();
}

void CompletionGroup::choose_path() noexcept {
  sole_queue_ = queues_.size() == 1 && source_ == nullptr ? queues_.front().get() : nullptr;
}

// Tasks that are due run from the control descriptor.
Polled CompletionGroup::poll_one(PlainCompletion& plain) noexcept {
  return sole_queue_ != nullptr ? sole_queue_->poll_cq_into(plain) : Polled::partly;
}

std::shared_ptr<Reservation> CompletionGroup::reserve(std::uint32_t count) {
  HardwareQueue& queue = make_room(count);
  try {
    return std::make_shared<Reservation>(queue, count);
  } catch (const std::bad_alloc&) {
    queue.release(count);
    throw;
  }
}

HardwareQueue& CompletionGroup::make_room(std::uint32_t count) {
  constexpr std::uint32_t kSmallestQueue = 255;
  // The newest is the largest, and the likeliest to have room.
  for (auto queue = queues_.rbegin(); queue != queues_.rend(); ++queue) {
    if ((*queue)->reserve(count)) return **queue;
  }
  const std::uint32_t roomy = queues_.empty() ? kSmallestQueue : 4 * queues_.back()->capacity();
  const std::uint32_t size = std::max(count, std::min(roomy, channel_.largest_queue()));
  HardwareQueue& queue = *queues_.emplace_back(std::make_unique<HardwareQueue>(channel_, size));
  choose_path();
  queue.reserve(count);
  return queue;
}

}  // namespace dapple::device::verbs
