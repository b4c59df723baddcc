// Sends to a consumer that only watches its receive buffers, and so would leave them to its thread.
//
// Its link advertises the next receives. The sender *places* the payload in the first of them by
// cross-memory attach, under that receive's key, and puts only a header in the ring. That record
// completes the receive when it is taken. The send has completed by then, so it is no numbered
// request.
//
// A send is placed only while the ring holds nothing but such records. So it overtakes nothing, and
// no receive has to be claimed. Any other send goes the usual way, and the receiver accepts both.
#include "device/soft/shm/link.hpp"

namespace dapple::device::soft {

// False if the send is still to be done. Whatever is wrong with it, the usual way finds that.
bool ShmLink::place_send(const Request& request) noexcept {
  const bool immediate = request.opcode == Opcode::send_immediate;
  if ((request.opcode != Opcode::send && !immediate) || request.length - 1 >= kPostBudget ||
      !peer_->attachable()) {
    return false;
  }
  if (requester_.outstanding() != 0) refresh();
  if (state().failed() || requester_.outstanding() != 0 || !requester_.clear() || sending_frame()) {
    return false;
  }
  if (writer_.position() != placed_run_.end) placed_run_ = {writer_.position(), writer_.position()};
  const std::optional<Segment> receive = theirs_.advert.find(placed_run_.start, sends_placed_);
  if (!receive || receive->segment_length < request.length) return false;
  std::byte* record = reserve_record(sizeof(Header));
  if (record == nullptr) return false;

  ours_.placing.store(sends_placed_ + 1, std::memory_order_relaxed);
  if (memory_.fill_receive(Cursor(request.segments, request.length), *receive) !=
      AccessResult::done) {
    ours_.placing.store(sends_placed_, std::memory_order_relaxed);
    return false;
  }
  const std::uint8_t marks =
      frame_flags(request.flags) | Header::kPlaced | (immediate ? Header::kImmediate : 0);
  new (record)
      Header{FrameType::send, marks, 0, 0, request.length, 0, immediate ? request.immediate : 0};
  publish(sizeof(Header));
  ++sends_placed_;
  placed_run_.end = writer_.position();
  requester_.finish_unqueued(ticket_of(request));
  return true;
}

// False unless this is the record of a placed send, and there is a receive that it could be for.
bool ShmLink::take_placed(Record record) noexcept {
  constexpr std::uint8_t kOptional = Header::kImmediate | Header::kSolicited;
  Header header;
  if (record.size() != sizeof header) return false;
  std::memcpy(&header, record.data(), sizeof header);
  if (header.type != FrameType::send || (header.flags & ~kOptional) != Header::kPlaced ||
      !has_advertised_ || !admission().open() || !responder_.finish_placed(header)) {
    return false;
  }
  reader_.pop(record, false);
  ++placed_taken_;
  watch_.note_placed();
  return true;
}

void ShmLink::take_all_placed() noexcept {
  // The receives bound this loop.
  while (has_advertised_ && at_record_start() && take_placed(reader_.front())) {
  }
}

// For a poll that has taken that many records.
void ShmLink::observe_poll(unsigned taken) noexcept {
  if (responder_.receiver().shares() || state().failed()) return;
  const bool placed = std::exchange(placed_observed_, placed_taken_) != placed_taken_;
  watch_.note_starvations(context_.poller.starvations());
  if (!placed && !context_.poller.stands_in()) {
    watch_.note_other_poll();
  } else if (!placed && taken != 0) {
    // The consumer's polls for placed sends must not keep the thread from the others for long.
    if (watch_.watching()) context_.poller.note_one_sided();
    watch_.note_taken_by_thread();
  }
  follow_watcher(taken != 0);
}

// Brings what we listen for, and what the peer is told, into line with the detector.
void ShmLink::follow_watcher(bool receives_changed) noexcept {
  const bool wanted = tuning.place_sends.value_or(watch_.watching());
  observing_ = tuning.place_sends.value_or(watch_.suspects());
  ReceiveQueue& queue = responder_.receiver().queue();
  queue.set_listener(observing_ ? this : nullptr);
  const bool changed = std::exchange(advertising_, wanted) != wanted;
  if (wanted && (changed || receives_changed) && at_record_start() && admission().open() &&
      !responder_.holds_receive()) {
    has_advertised_ = true;
    ours_.advert.publish(reader_.position(), placed_taken_, queue);
  }
  if (changed) ours_.advertising.store(wanted ? 1 : 0, std::memory_order_relaxed);
}

void ShmLink::on_posted() noexcept {
  if (state().failed()) return;
  watch_.note_post();
  follow_watcher(true);
}

// A consumer that has seen a message may use its place in the queue, even before the record comes.
bool ShmLink::free_a_slot() noexcept {
  if (state().failed() || !has_advertised_) return false;
  take_all_placed();
  report_progress();
  if (!responder_.receiver().queue().full()) return true;
  const bool under_way = theirs_.placing.load(std::memory_order_relaxed) != placed_taken_;
  if (!under_way || responder_.holds_receive() || !responder_.has_receive()) return false;
  responder_.take_receive();
  return true;
}

}  // namespace dapple::device::soft
