// A link's outbound frames.
#include "device/soft/rc/link.hpp"

namespace dapple::device::soft {

bool Link::transmit(std::uint32_t budget) noexcept {
  constexpr unsigned kMaxFrames = 64;
  bool worked = false;
  for (unsigned frames = 0; frames < kMaxFrames && budget != 0 && !state_.failed(); ++frames) {
    if (!sending_frame()) {
      const Started started = start_frame(budget);
      if (started == Started::nothing) break;
      worked = true;
      if (started == Started::direct_access) continue;
    }
    const std::uint32_t before = outgoing_.payload.remaining();
    worked |= write(outgoing_, budget);
    if (outgoing_.pending()) break;
    budget -= std::min(budget, before);
    if (sending_ == Sending::response) responder_.response_left();
    sending_ = Sending::nothing;
  }
  return worked;
}

Link::Started Link::start_frame(std::uint32_t& budget) noexcept {
  if (const std::optional<FrameType> type = admission_.take_flow_frame()) {
    send_control(*type);
  } else if (requester_.rewind_due()) {
    credits_.on_rewind(requester_);
    requester_.rewind();
    send_control(FrameType::rewind);
  } else if (grant_.state == Grant::State::due) {
    send_control(FrameType::credit, std::exchange(grant_, {}).count);
  } else if (responder_.has_response()) {
    // Requests and responses take turns, so that neither starves the other.
    if (std::exchange(last_turn_, Sending::request) == Sending::response) {
      const Started started = start_request(budget);
      if (started != Started::nothing || state_.failed()) return started;
    }
    responder_.respond(outgoing_);
    last_turn_ = sending_ = Sending::response;
  } else if (admission_.take_error_frame()) {
    send_control(FrameType::error, admission_.rejection()->for_peer);
  } else {
    return start_request(budget);
  }
  return Started::frame;
}

Link::Started Link::start_request(std::uint32_t& budget) noexcept {
  const Work* work = requester_.ready();
  if (work == nullptr || admission_.rejection() != nullptr) return Started::nothing;
  use_keys();
  const bool bind = work->ticket.opcode == Opcode::bind;
  if (bind || work->revoked) finish_unaided();
  if (state_.failed()) return Started::nothing;
  const bool alone = !requester_.has_unacknowledged();
  if (work->revoked) {
    if (alone) {
      fail(Fault::ours("a request's memory is no longer registered", DAT_DTO_ERR_LOCAL_PROTECTION));
    }
    return Started::nothing;
  }
  const Route chosen = bind && alone ? Route::done : route(*work, budget);
  if (chosen == Route::wait) return Started::nothing;
  if (chosen == Route::done) requester_.finish_unsent();
  if (chosen == Route::done || chosen == Route::partly_done) return Started::direct_access;
  if (!credits_.admit(requester_, *work)) {
    const std::optional<std::uint32_t> wanted = credits_.ask(requester_);
    if (wanted) ask_for_credits(*wanted);
    return wanted ? Started::frame : Started::nothing;
  }
  requester_.send(outgoing_, responder_.done(), chosen == Route::rendezvous);
  sending_ = Sending::request;
  return Started::frame;
}

void Link::ask_for_credits(std::uint32_t count) noexcept {
  if (!responder_.is_xrc()) return send_control(FrameType::credit_request, count);
  outgoing_.start({FrameType::credit_request, Header::kXrc, 0, 0, 0, responder_.done(), count});
  requester_.name_queues(outgoing_, count);
  sending_ = Sending::control;
}

void Link::send_control(FrameType type, std::uint32_t value) noexcept {
  DAPPLE_ASSERT(!sending_frame() && !is_request(type));
  outgoing_.start({type, 0, 0, 0, 0, responder_.done(), value});
  sending_ = Sending::control;
}

}  // namespace dapple::device::soft
