// A link's inbound frames.
#include "device/soft/rc/link.hpp"

namespace dapple::device::soft {

bool Link::receive(unsigned frames) noexcept {
  const bool was_rnr = admission_.rnr();
  bool worked = false;
  for (std::uint32_t copied = 0; frames != 0 && copied < kPollBudget && !state_.failed();
       --frames) {
    const bool first = !receiving_frame();
    if (first) {
      if (!read_head()) break;
      worked = true;
    }
    if (receiving_frame()) {
      copied += scatter_.remaining();
      if (receiving_ == Receiving::rendezvous) {
        worked |= fill_by_rendezvous(scatter_, first);
      } else if (!scatter_.done()) {
        worked |= fill(scatter_);
      }
      if (!scatter_.done() || state_.failed()) break;
      end_frame();
      worked = true;
    } else {
      copied += frame_.header.length;
    }
    if (uses_receive(frame_.header) && responder_.receiver().queue().crowded()) break;
  }
  // A new RNR needs another rest(), in case what we wait for lies behind it.
  return worked || admission_.rnr() != was_rnr;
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
  if (state_.failed()) return false;
  if ((responder_.is_xrc() || header.has(Header::kXrc)) && !read_xrc_head()) return false;

  if (!admission_.discarding()) {
    if (responder_.lacks_receive(header) && responder_.receiver().has_queue()) {
      on_rnr();
      return false;
    }
    admission_.admit();
    // Most sends are all at hand.
    if (header.type == FrameType::send && !header.has(Header::kInvalidate | Header::kRendezvous) &&
        header.length <= bytes.size() - size &&
        responder_.try_deliver(header, bytes.data() + size)) {
      consume(size + header.length);
      on_request_done(header);
      return true;
    }
  }
  consume(size);
  if (header.type == FrameType::response) {
    begin_response();
  } else if (!is_request(header.type)) {
    obey_control();
  } else if (admission_.discarding()) {
    discard_payload(frame_.payload_size());
  } else {
    begin_request();
  }
  return true;
}

void Link::begin_request() noexcept {
  use_keys();
  const Header& header = frame_.header;
  if (const std::optional<Fault> fault = responder_.begin(frame_)) {
    reject(*fault);
    return discard_payload(frame_.payload_size());
  }
  // Invalidating a window can bring this very link down.
  if (state_.closed()) return responder_.flush();
  const bool rendezvous = header.has(Header::kRendezvous);
  scatter_.start(responder_.destination().data(),
                 rendezvous ? header.length.value() : frame_.payload_size());
  receiving_ = rendezvous ? Receiving::rendezvous : Receiving::request;
}

void Link::reject(const Fault& fault) noexcept {
  const bool must_queue = reports_in_stream() || responder_.has_response();
  if (state_.failed() || fault.for_peer == DAT_DTO_ERR_FLUSHED || !must_queue) return fail(fault);
  admission_.reject(fault, reports_in_stream());
}

void Link::discard_payload(std::uint32_t size) noexcept {
  scatter_.start_discarding(size);
  receiving_ = Receiving::discarded;
}

void Link::begin_response() noexcept {
  const Work* work = requester_.awaited();
  const bool unfinished = sending_ == Sending::request && work == requester_.newest_sent();
  // A rewind would take the request back while its data is arriving.
  const bool discarded = requester_.rewind_due() && !requester_.awaited_is_acknowledged();
  if (work == nullptr || unfinished || discarded || work->ticket.length != frame_.header.length) {
    return fail(Fault::protocol("the peer sent data that was not asked for"));
  }
  if (work->ticket.opcode == Opcode::read) {
    scatter_.start(segments_after(*work), work->ticket.length);
  } else {
    scatter_.start_number(segments_after(*work));
  }
  receiving_ = Receiving::response;
}

void Link::obey_control() noexcept {
  switch (frame_.header.type) {
    case FrameType::ack: heard_farewell_ = frame_.header.value == Header::kFarewell; break;
    case FrameType::pause: requester_.pause(); break;
    case FrameType::resume: requester_.resume(); break;
    case FrameType::rewind:
      if (!admission_.accept_rewind()) fail(Fault::protocol("the peer rewound unasked"));
      break;
    case FrameType::error: fail(Fault::reported(frame_.header.value)); break;
    case FrameType::credit_request:
    case FrameType::credit: on_credit_frame(); break;
    default: break;
  }
}

void Link::end_frame() noexcept {
  DAPPLE_ASSERT(receiving_frame() && scatter_.done());
  const Receiving ended = std::exchange(receiving_, Receiving::head);
  if (ended == Receiving::response) {
    requester_.answered();
  } else if (ended != Receiving::discarded) {
    const Header& header = frame_.header;
    responder_.finish(header);
    if (is_one_sided(header)) {
      context_.poller.note_one_sided();
    }
    on_request_done(header);
  }
}

bool Link::fill_by_rendezvous(RecvScatter& /*scatter*/, bool /*first*/) noexcept {
  fail(Fault::protocol("the peer offered its memory over a socket"));
  return false;
}

void Link::ask_again() noexcept {
  DAPPLE_ASSERT(receiving_ == Receiving::rendezvous);
  responder_.abandon();
  discard_payload(0);
  admission_.resume();
}

}  // namespace dapple::device::soft
