// The receiving side of an XRC link.
//
// Each send selects the queue that it names, and from there on the link acts as one on an ordinary
// shared queue: it waits in that queue's line, and reserves its receives. So a send to an empty
// queue holds up those behind it, as on an adapter.
#include "device/soft/rc/link.hpp"

namespace dapple::device::soft {

// False if the frame has failed the link.
bool Link::read_xrc_head() noexcept {
  const Header& header = frame_.header;
  const bool must_name_queues =
      responder_.is_xrc() && (uses_receive(header) || header.type == FrameType::credit_request);
  if (header.has(Header::kXrc) != must_name_queues) {
    fail(Fault::protocol("the peer mixed the frames of RC and XRC"));
    return false;
  }
  return header.type != FrameType::send || admission_.discarding() || aim_at_queue(frame_.queue);
}

bool Link::aim_at_queue(std::uint32_t number) noexcept {
  XrcQueue* queue = responder_.xrc_domain().find(number);
  select_queue(queue);
  if (queue != nullptr && !state_.failed()) responder_.redeem_credit(*queue);
  return !state_.failed();
}

void Link::select_queue(XrcQueue* queue) noexcept {
  if (queue == &responder_.receiver().queue()) return;
  // Between frames, only a send that was asked for again holds a receive.
  if (responder_.holds_receive()) return fail(Fault::protocol("the peer redirected a send"));
  ReceiveWaiter::unlink();
  *lacks_receive_ = 0;
  responder_.select(queue);
}

// Grants the longest run of the sends asked for that can all have a receive.
void Link::grant_xrc_credits() noexcept {
  XrcCredits& credits = responder_.xrc_credits();
  std::uint32_t count = 0;
  for (; count < grant_.count; ++count) {
    XrcQueue* queue = responder_.xrc_domain().find(credits.asked[count]);
    const std::uint32_t own = queue == nullptr ? 0 : credits.count(*queue);
    if (queue == nullptr || own < queue->share(own)) {
      credits.reserve(queue);
    } else if (count == 0) {
      select_queue(queue);
      if (!state_.failed()) wait_for_receive();
      return;
    } else {
      break;
    }
  }
  if (count != 0) start_reservation_term();
  grant_ = {Grant::State::due, count};
}

void Link::on_queue_freed(const XrcQueue& queue) noexcept {
  responder_.xrc_credits().forget(queue);
  if (&queue != &responder_.receiver().queue()) return;
  if (responder_.holds_receive()) {
    fail({"an XRC queue was freed while a message was arriving", DAT_DTO_ERR_REMOTE_RESPONDER});
  }
  settle();
  select_queue(nullptr);
  if (state_.failed()) return;
  // A send that was waiting for the queue must now go on, and find it unknown.
  if (admission_.paused()) {
    admission_.resume();
  } else if (admission_.rnr()) {
    admission_.admit();
  } else if (grant_.state == Grant::State::asked) {
    grant_xrc_credits();
  }
  on_queued();
  if (!state_.closed()) context_.poller.rouse(*this);
}

}  // namespace dapple::device::soft
