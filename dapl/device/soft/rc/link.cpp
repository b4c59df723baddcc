#include "device/soft/rc/link.hpp"

#include "base/cancel_state.hpp"

namespace dapple::device::soft {

Link::Link(const LinkParts& parts)
    : context_(parts.context),
      requester_(parts.requester),
      responder_(parts.responder),
      owner_(parts.owner) {
  context_.keys.watch(*this);
}

Link::~Link() { context_.poller.forget(*this); }

void Link::refresh() noexcept {
  if (!fault_) collect_acks();
  settle();
}

bool Link::make_room() noexcept {
  if (requester_.full()) refresh();
  return !requester_.full();
}

DAT_RETURN Link::post(const Request& request) noexcept {
  if (!make_room()) return kQueueFull;
  if (!requester_.push(request)) return failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
  if (closed_) {
    requester_.flush(0, DAT_DTO_ERR_FLUSHED);
  } else {
    on_queued();
  }
  return DAT_SUCCESS;
}

void Link::on_queued() noexcept {
  transmit();
  settle();
  if (!closed_ && (mid_frame() || requester_.has_unsent())) context_.poller.rouse(*this);
}

void Link::drain() noexcept {
  draining_ = true;
  refresh();
  // A link that is resting may not have asked to hear of acknowledgements.
  if (draining_) context_.poller.rouse(*this);
}

bool Link::receive(unsigned frames) noexcept {
  const bool was_stalled = stalled();
  bool worked = false;
  for (; frames != 0 && !fault_; --frames) {
    const bool first = between_frames();
    if (first) {
      if (!read_head()) break;
      worked = true;
      if (between_frames()) continue;
    }
    if (inbound_ == Inbound::pull) {
      worked |= fill_by_pull(scatter_, first);
    } else if (!scatter_.done()) {
      worked |= fill(scatter_);
    }
    if (!scatter_.done() || fault_) break;
    end_frame();
  }
  // A link that has just stalled needs another rest(), in case what it waits for lies behind.
  return worked || stalled() != was_stalled;
}

bool Link::read_head() noexcept {
  Bytes bytes = peek(sizeof(Header));
  if (bytes.empty()) return false;
  Header& header = frame_.header;
  std::memcpy(&header, bytes.data(), sizeof header);
  const std::size_t size = head_size(header);
  if (size > bytes.size()) bytes = peek(size);
  if (bytes.empty()) return false;
  if (size == 0 || !decode_head(bytes.data(), frame_)) {
    fail(Fault::protocol("the peer sent a malformed frame"));
    return false;
  }
  acknowledge(header.ack);
  if (fault_) return false;

  const bool discarding = intake_ != Intake::open && !stalled();
  if (!discarding && responder_.lacks_receive(header)) {
    stall();
    return false;
  }
  consume(size);
  if (header.type == FrameType::response) {
    begin_response();
  } else if (!is_request(header.type)) {
    obey_control();
  } else if (discarding) {
    discard_request();
  } else {
    begin_request();
  }
  return true;
}

void Link::begin_request() noexcept {
  intake_ = Intake::open;
  const Header& header = frame_.header;
  if (const std::optional<Fault> fault = responder_.begin(frame_)) return reject(*fault);
  // Taking away a window can bring this very link down.
  if (closed_) return responder_.flush();
  const bool pull = header.has(Header::kPull);
  scatter_.start(responder_.destination().data(),
                 pull ? header.length.value() : frame_.payload_size());
  inbound_ = pull ? Inbound::pull : Inbound::request;
}

void Link::reject(const Fault& fault) noexcept {
  const bool must_queue = reports_in_stream() || responder_.has_response();
  if (fault_ || fault.for_peer == DAT_DTO_ERR_FLUSHED || !must_queue) return fail(fault);
  rejection_ = fault;
  intake_ = Intake::rejecting;
  error_due_ = reports_in_stream();
  discard_request();
}

void Link::discard_request() noexcept {
  scatter_.start_discarding(frame_.payload_size());
  inbound_ = Inbound::discard;
}

void Link::begin_response() noexcept {
  const Work* work = requester_.awaited();
  const bool unfinished = leaving_ == Leaving::request && work == requester_.newest_sent();
  // A rewind would take the request back while its data is landing.
  const bool refused = rewind_due_ && !requester_.awaited_is_acknowledged();
  if (work == nullptr || unfinished || refused || work->ticket.length != frame_.header.length) {
    return fail(Fault::protocol("the peer sent data that was not asked for"));
  }
  if (work->ticket.opcode == Opcode::read) {
    scatter_.start(segments_after(*work), work->ticket.length);
  } else {
    scatter_.start_number(segments_after(*work));
  }
  inbound_ = Inbound::response;
}

void Link::obey_control() noexcept {
  switch (frame_.header.type) {
    case FrameType::pause: requester_.hold(); break;
    case FrameType::resume:
      requester_.hold();
      rewind_due_ = true;
      break;
    case FrameType::rewind:
      if (intake_ != Intake::awaiting_rewind) fail(Fault::protocol("the peer rewound unasked"));
      intake_ = Intake::open;
      break;
    case FrameType::error: fail(Fault::reported(frame_.header.value)); break;
    default: break;
  }
}

void Link::end_frame() noexcept {
  const Inbound ended = std::exchange(inbound_, Inbound::head);
  if (ended == Inbound::response) {
    requester_.answered();
  } else if (ended == Inbound::request || ended == Inbound::pull) {
    const Header& header = frame_.header;
    responder_.finish(header);
    if (has_target(header.type) && !header.has(Header::kImmediate)) {
      context_.poller.note_one_sided();
    }
    on_request_done(header);
  }
}

bool Link::fill_by_pull(RecvScatter& /*landing*/, bool /*first*/) noexcept {
  fail(Fault::protocol("the peer offered its memory over a socket"));
  return false;
}

void Link::stall() noexcept {
  // The consumer has polled this often and has still not posted a receive.
  constexpr unsigned kPatience = 64;
  if (std::exchange(intake_, Intake::stalled) != Intake::stalled) stalled_polls_ = 0;
  responder_.receiver().queue().wait(*this);
  if (needs_inbound() && ++stalled_polls_ > kPatience) refuse_if_stalled();
}

void Link::refuse_if_stalled() noexcept {
  if (!stalled()) return;
  // Only a post can end a refusal. One may have come since the last poll, and ended our wait.
  ReceiveQueue& queue = responder_.receiver().queue();
  if (!queue.empty()) return;
  queue.wait(*this);
  intake_ = Intake::refusing;
  signal_due_ = true;
}

void Link::ask_again() noexcept {
  responder_.abandon();
  scatter_.start_discarding(0);
  inbound_ = Inbound::discard;
  intake_ = Intake::awaiting_rewind;
  signal_due_ = true;
}

void Link::on_receive_posted() noexcept {
  if (closed_) return;
  if (intake_ == Intake::refusing) {
    intake_ = Intake::awaiting_rewind;
    signal_due_ = true;
    on_queued();
  } else if (stalled()) {
    // Left for the next poll, so that a consumer that is behind gets its messages in batches.
    context_.poller.rouse(*this);
  }
}

bool Link::transmit() noexcept {
  constexpr unsigned kMaxFrames = 64;
  bool worked = false;
  for (unsigned frames = 0; frames < kMaxFrames && !fault_; ++frames) {
    if (!mid_frame() && !start_frame(worked)) break;
    if (!mid_frame()) continue;
    worked |= write(outgoing_);
    if (outgoing_.pending()) break;
    if (leaving_ == Leaving::response) responder_.response_left();
    leaving_ = Leaving::nothing;
  }
  return worked;
}

// Returns whether to go on. It may have dealt with a request without starting a frame.
bool Link::start_frame(bool& worked) noexcept {
  if (std::exchange(signal_due_, false)) {
    send_control(intake_ == Intake::refusing ? FrameType::pause : FrameType::resume);
    return true;
  }
  if (std::exchange(rewind_due_, false)) {
    requester_.rewind();
    send_control(FrameType::rewind);
    return true;
  }
  if (!responder_.has_response()) {
    if (!std::exchange(error_due_, false)) return start_request(worked);
    send_control(FrameType::error, rejection_->for_peer);
    return true;
  }
  // Requests and responses take turns, so that neither starves the other.
  response_turn_ = !response_turn_;
  if (!response_turn_ && start_request(worked)) return true;
  responder_.respond(outgoing_);
  leaving_ = Leaving::response;
  return true;
}

bool Link::start_request(bool& worked) noexcept {
  const Work* work = requester_.ready();
  if (work == nullptr || rejection_) return false;
  const bool alone = !requester_.has_unacknowledged();
  if (work->revoked) {
    if (alone) {
      fail(Fault::ours("a request's memory is no longer registered", DAT_DTO_ERR_LOCAL_PROTECTION));
    }
    return false;
  }
  const Route chosen = work->ticket.opcode == Opcode::bind && alone ? Route::done : route(*work);
  worked |= chosen != Route::wait;
  if (chosen == Route::wait || chosen == Route::partly_done) return false;
  if (chosen == Route::done) {
    requester_.finish_unsent();
  } else {
    requester_.send(outgoing_, responder_.done(), chosen == Route::pull);
    leaving_ = Leaving::request;
  }
  return true;
}

void Link::send_control(FrameType type, std::uint32_t value) noexcept {
  outgoing_.start({type, 0, 0, 0, 0, responder_.done(), value});
  leaving_ = Leaving::control;
}

void Link::on_revoked(std::uint32_t key) noexcept {
  if (!closed_) {
    if (requester_.has_pulls() && !fault_) collect_acks();
    std::optional<Fault> fault = responder_.revoke(key);
    if (const auto place =
            requester_.revoke(key, leaving_ == Leaving::request, started_directly())) {
      fault = Fault::ours("a request's memory was freed while in use", DAT_DTO_ERR_LOCAL_PROTECTION,
                          place);
    }
    if (fault) {
      fault_ = fault;
      settle_slowly();
    }
  }
  await_release(key);
}

void Link::settle_slowly() noexcept {
  if (closed_) return;
  // A poll or a post can get here, and closing makes calls that could cancel the thread.
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  if (!fault_) {
    if (requester_.outstanding() != 0) return;
    draining_ = false;
    return owner_.on_drained();
  }
  const Fault fault = *fault_;
  go_down(fault);
  owner_.on_link_down(fault);
}

void Link::shut_down() noexcept {
  if (closed_) return;
  if (!fault_) collect_acks();
  fail({});
  go_down(*fault_);
}

void Link::go_down(const Fault& fault) noexcept {
  closed_ = true;
  draining_ = false;
  close(fault);
  ReceiveWaiter::unlink();
  requester_.flush(fault.place.value_or(requester_.first_unacknowledged()), fault.for_us);
  responder_.flush();
}

}  // namespace dapple::device::soft
