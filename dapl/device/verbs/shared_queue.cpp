#include "device/verbs/shared_queue.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "device/verbs/xrc/calls.hpp"

namespace dapple::device::verbs {

SharedReceiveQueue::SharedReceiveQueue(ProtectionDomain& pd, VerbsWorker& worker,
                                       std::uint32_t depth, std::uint32_t max_segments,
                                       SharedQueueObserver& observer, ibv_xrcd* xrcd,
                                       CompletionGroup* completions)
    : EventTarget(worker.mailbox()),
      pd_(pd),
      reactor_(worker.reactor()),
      observer_(observer),
      depth_(depth),
      max_segments_(max_segments),
      xrcd_(xrcd),
      xrc_completions_(completions) {
  rebuild(window_for(depth));
}

// A queue in use cannot be replaced, and few devices resize one, so those get room to grow.
std::uint32_t SharedReceiveQueue::window_for(std::uint32_t depth) const {
  const Port& port = pd_.port();
  const std::uint32_t wanted = port.has(IBV_DEVICE_SRQ_RESIZE) ? depth : std::max(2 * depth, 1023U);
  const int most = std::min(port.limits().max_srq_wr, port.limits().max_cqe);
  return std::clamp(wanted, 1U, static_cast<std::uint32_t>(most));
}

// Moves the receives to a new hardware queue. Nothing may be using the old one.
void SharedReceiveQueue::rebuild(std::uint32_t window) {
  ibv_srq_init_attr request{};
  request.srq_context = static_cast<EventTarget*>(this);
  request.attr.max_wr = window;
  request.attr.max_sge = std::max(max_segments_, 1U) + pd_.port().header_segments();
  auto receives = std::make_unique<ReceiveQueue>(pd_, window, static_cast<ReceiveListener&>(*this));
  auto hardware = create_hardware(request);
  receives->attach(hardware.get());
  receives->hold_back(holds_back());
  if (receives_) {
    for (const HeldReceive& receive : receives_->snapshot()) {
      const auto count = static_cast<std::uint32_t>(receive.segments.size());
      if (const DAT_RETURN code = receives->post(receive.segments.data(), count, receive.cookie)) {
        throw Error(code, "moving receives to a new shared receive queue failed");
      }
    }
  }
  hardware_ = std::move(hardware);
  receives_ = std::move(receives);
  armed_limit_ = 0;
  needs_rebuild_ = false;
  arm();
}

Owned<ibv_srq> SharedReceiveQueue::create_hardware(ibv_srq_init_attr& request) {
  if (xrcd_ == nullptr) {
    return own(ibv_create_srq(&pd_.get(), &request), "creating a shared receive queue",
               DAT_RESOURCE_SRQ);
  }
  reservations_[xrc_completions_] = xrc_room_ = xrc_completions_->reserve(request.attr.max_wr);
  return create_xrc_srq(pd_.get(), *xrcd_, *xrc_room_->queue().get(), request);
}

void SharedReceiveQueue::destroy_hardware() noexcept {
  poll_cq();
  receives_->abandon([](std::uint64_t /*cookie*/) {});
  hardware_.reset();
  // A driver may leave completions behind, and those point at us.
  poll_cq();
}

DAT_RETURN SharedReceiveQueue::post_receive(const Segment* segments, std::uint32_t count,
                                            std::uint64_t cookie) noexcept {
  if (receives_->posted() >= depth_ && posted() >= depth_) {
    return failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_SRQ);
  }
  const DAT_RETURN code = receives_->post(segments, count, cookie);
  if (receives_->held() > 0) arm();
  last_count_ = receives_->posted();
  on_count_changed();
  return code;
}

std::uint32_t SharedReceiveQueue::posted() const noexcept {
  poll_cq();
  return receives_->posted();
}

void SharedReceiveQueue::poll_cq() const noexcept {
  for (const auto& entry : reservations_) {
    if (const auto reservation = entry.second.lock()) reservation->queue().poll_cq();
  }
}

void SharedReceiveQueue::resize(std::uint32_t depth) {
  if (depth > receives_->window()) {
    // A new XRC queue would have another number.
    if (users_.empty() && xrcd_ == nullptr) {
      rebuild(window_for(depth));
    } else {
      try_to_widen(window_for(depth));
    }
  }
  depth_ = depth;
}

void SharedReceiveQueue::try_to_widen(std::uint32_t window) {
  const Port& port = pd_.port();
  // The slots for headers cannot grow.
  if (!port.has(IBV_DEVICE_SRQ_RESIZE) || port.header_size() != 0) return;
  for (const auto& entry : reservations_) {
    const auto reservation = entry.second.lock();
    if (reservation && !reservation->grow_to(window)) return;
  }
  ibv_srq_attr change{.max_wr = window, .max_sge = 0, .srq_limit = 0};
  if (ibv_modify_srq(get(), &change, IBV_SRQ_MAX_WR) != 0) return;
  receives_->widen(window);
  arm();
}

void SharedReceiveQueue::set_low_watermark(std::uint32_t count) {
  poll_cq();
  watermark_ = count;
  fell_below_ = false;
  after_receive();
  arm();
}

// The hardware's limit event tells us when to poll while the consumer is not polling: at the
// watermark or, if receives are waiting for room, when half of the window is used.
void SharedReceiveQueue::arm() noexcept {
  const std::uint32_t window = receives_->window();
  limit_is_watermark_ = receives_->held() == 0 && watermark_ <= window;
  // The hardware's count says nothing while receives are held back.
  const std::uint32_t limit = holds_back()          ? 0
                              : limit_is_watermark_ ? watermark_
                                                    : (window + 1) / 2;
  if (limit == armed_limit_) return;
  ibv_srq_attr change{.max_wr = 0, .max_sge = 0, .srq_limit = limit};
  if (ibv_modify_srq(get(), &change, IBV_SRQ_LIMIT) == 0) armed_limit_ = limit;
}

void SharedReceiveQueue::on_async_event(ibv_event_type /*event*/) noexcept {
  armed_limit_ = 0;
  poll_until_ = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  reactor_.soon(*this);
}

void SharedReceiveQueue::attend() noexcept {
  poll_cq();
  if (std::exchange(fell_below_, false)) observer_.on_low_watermark();
  arm();
  // The event comes when a receive is taken, and the counts change only when it completes.
  if (armed_limit_ != 0 && std::chrono::steady_clock::now() < poll_until_) {
    reactor_.later(*this);
  }
}

void SharedReceiveQueue::on_receive(const Receive& receive, const ibv_wc& result,
                                    const std::byte* header) noexcept {
  const auto user = users_.find(result.qp_num);
  if (user != users_.end()) user->second->on_receive(receive, result, header);
}

void SharedReceiveQueue::after_receive() noexcept {
  last_count_ = receives_->posted();
  on_count_changed();
  if (receives_->posted() < watermark_) {
    watermark_ = 0;
    fell_below_ = true;
    reactor_.soon(*this);
  } else if (!limit_is_watermark_ && receives_->held() == 0) {
    arm();
  }
}

std::shared_ptr<Reservation> SharedReceiveQueue::reserve(CompletionGroup& group) {
  std::erase_if(reservations_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Reservation>& known = reservations_[&group];
  auto reservation = known.lock();
  if (!reservation) known = reservation = group.reserve(receives_->window());
  return reservation;
}

void SharedReceiveQueue::attach(std::uint32_t queue_pair, ReceiveListener& user) {
  users_[queue_pair] = &user;
}

void SharedReceiveQueue::detach(std::uint32_t queue_pair, bool may_hold_receive) noexcept {
  users_.erase(queue_pair);
  needs_rebuild_ |= may_hold_receive || (holds_back() && in_hardware() > 0);
  if (!users_.empty() || !needs_rebuild_) return;
  try {
    rebuild(receives_->window());
  } catch (const std::exception& error) {
    log(Topic::warning, "a shared receive may stay out of use: ", error.what());
  }
}

void SharedReceiveQueue::attach_datagrams() {
  if (datagram_users_++ > 0) return;
  if (in_hardware() > 0 && users_.empty()) {
    try {
      rebuild(receives_->window());
    } catch (const std::exception&) {
      --datagram_users_;
      throw;
    }
  } else if (in_hardware() > 0) {
    log(Topic::warning, port().attributes().name, " holds ", in_hardware(),
        " receives of an SRQ for its connections, and datagrams can use only those posted from now "
        "on; create the SRQ's first UD endpoint before its RC ones, or before posting");
  }
  receives_->hold_back(true);
  arm();
}

void SharedReceiveQueue::detach_datagrams() noexcept {
  if (--datagram_users_ > 0) return;
  receives_->hold_back(false);
  on_count_changed();
  arm();
}

void SharedReceiveQueue::spend_oldest_held() noexcept {
  receives_->drop_oldest_held();
  after_receive();
}

}  // namespace dapple::device::verbs
