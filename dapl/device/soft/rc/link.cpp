// A link's life: posts, draining, faults and closing.
#include "device/soft/rc/link.hpp"

#include "base/cancel_state.hpp"

namespace dapple::device::soft {

Link::Link(const LinkParts& parts)
    : context_(parts.context),
      requester_(parts.requester),
      responder_(parts.responder),
      owner_(parts.owner) {}

Link::~Link() { context_.poller.forget(*this); }

void Link::add_probes(status::Probes& probes) const noexcept {
  credits_.add_probes(probes);
  probes.add(status::Figure::lacks_receive, *lacks_receive_);
}

void Link::refresh() noexcept {
  if (!state_.failed()) collect_acks();
  settle();
}

bool Link::make_room() noexcept {
  if (requester_.full()) refresh();
  if (requester_.full()) {
    finish_unaided();
    settle();
  }
  return !requester_.full();
}

DAT_RETURN Link::post(const Request& request) noexcept {
  if (!make_room()) return kQueueFull;
  if (!requester_.push(request)) return failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
  if (state_.closed()) {
    requester_.flush(0, DAT_DTO_ERR_FLUSHED);
  } else {
    on_queued();
  }
  return DAT_SUCCESS;
}

void Link::on_queued() noexcept {
  transmit(kPostBudget);
  settle();
  if (!state_.closed() && (sending_frame() || requester_.has_unsent())) {
    context_.poller.rouse(*this);
  }
}

void Link::drain() noexcept {
  state_.begin_drain();
  refresh();
  // A link that is resting may not have asked to hear of acknowledgements.
  if (state_.draining()) context_.poller.rouse(*this);
}

void Link::fail(const Fault& fault) noexcept {
  const Fault* rejection = admission_.rejection();
  if (!state_.failed()) state_.fail(rejection != nullptr ? *rejection : fault);
}

void Link::on_revoked(std::uint32_t key) noexcept {
  // The peer may have finished copying from that memory.
  if (requester_.has_rendezvous() && !state_.failed()) collect_acks();
  if (state_.closed()) return;
  std::optional<Fault> fault = responder_.revoke(key);
  if (const auto place = requester_.revoke(key, sending_ == Sending::request, started_directly())) {
    fault = Fault::ours("a request's memory was freed while in use", DAT_DTO_ERR_LOCAL_PROTECTION,
                        place);
  }
  if (!fault) return;
  state_.fail(*fault);
  settle_slowly();
}

bool Link::try_to_go_idle() noexcept {
  return state_.closed() ||
         !(sending_frame() || receiving_frame() || started_directly() ||
           responder_.has_response() || requester_.awaits_data() || requester_.has_rendezvous());
}

void Link::settle_slowly() noexcept {
  if (state_.closed() || (state_.draining() && requester_.outstanding() != 0)) return;
  // A poll or a post can get here, and closing makes calls that could cancel the thread.
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  if (state_.draining()) {
    state_.end_drain();
    owner_.on_drained();
  } else {
    go_down();
    owner_.on_link_down(state_.fault());
  }
}

void Link::shut_down() noexcept {
  if (!state_.failed()) collect_acks();
  if (!state_.failed()) finish_unaided();
  if (state_.closed()) return;
  fail({});
  go_down();
}

void Link::go_down() noexcept {
  state_.close();
  const Fault& fault = state_.fault();
  close(fault);
  ReceiveWaiter::unlink();
  requester_.flush(fault.place.value_or(requester_.first_unacknowledged()), fault.for_us);
  responder_.flush();
}

}  // namespace dapple::device::soft
