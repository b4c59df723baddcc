// Polling a shared-memory link, and taking records out of its ring.
//
// Every record goes through take_records. It deals with one that is a whole message where it lies,
// and hands any other to Link::receive, which treats the ring as a stream of bytes.
#include "device/soft/shm/link.hpp"

#include "base/relax.hpp"

namespace dapple::device::soft {
namespace {

// Writes make no events, so their target keeps up with any stream, and then takes each line from
// the writer just before it is written. A pause of a few hundred nanoseconds lets a batch build up.
void let_writer_get_ahead() {
  constexpr int kPauses = 8;
  for (int i = 0; i < kPauses; ++i) relax();
}

}  // namespace

[[gnu::hot]] bool ShmLink::progress() noexcept {
  const bool busy = pace_ != Pace::idle || reader_.is_record_ready() || requester_.awaits_ack() ||
                    !state().open();
  const bool worked = busy && poll();
  if (policy_.is_writing() && pickup_timer_.is_due()) [[unlikely]] {
    return watch_pickup() || worked;
  }
  return worked;
}

[[gnu::hot]] bool ShmLink::poll() noexcept {
  constexpr unsigned kBatch = 32;
  constexpr std::uint32_t kLongRun = 16;
  if (state().failed() || peer_end_) [[unlikely]] {
    if (state().closed()) return false;
    if (!state().failed()) finish_after_peer();
    settle();
    return true;
  }
  if (writes_in_a_row_ >= kLongRun && pace_ == Pace::streaming) let_writer_get_ahead();
  const bool batches = pace_ >= Pace::streaming && !responder_.receiver().queue().crowded();
  const unsigned taken = take_records(batches ? kBatch : 1);
  report_progress();
  if (observing_ || context_.poller.stands_in()) [[unlikely]] {
    observe_poll(taken);
  }
  bool worked = taken != 0;
  // In a conversation a reply follows, and its line can be on its way meanwhile. Asking any sooner
  // would give the peer time to take the line back.
  if (taken != 0 && std::exchange(sent_since_receive_, 0) != 0) {
    writer_.prefetch_next();
    writes_in_a_row_ = 0;
  }

  // The acknowledgements are in a line of their own, which would delay a lone message.
  if (taken == 0 || pace_ >= Pace::streaming || has_frames_due()) {
    if (requester_.awaits_ack() || has_frames_due() || state().draining()) {
      worked |= advance_requests();
    }
    worked |= conclude_rejection();
    if (polls_until_steady_ != 0 && --polls_until_steady_ == 0 && !state().failed()) {
      ours_.polling.store(can_place_eager_writes() ? 1 : 0, std::memory_order_relaxed);
    }
  }
  settle();

  if (taken != 0) {
    pace_ = taken == kBatch ? Pace::backlogged : Pace::streaming;
  } else {
    const bool quiet = at_record_start() && admission().open() && !has_frames_due() && !peer_end_ &&
                       polls_until_steady_ == 0 && !observing_;
    pace_ = quiet ? Pace::idle : Pace::single;
  }
  return worked || peer_end_.has_value();
}

// Returns how many records it got on with.
[[gnu::hot]] unsigned ShmLink::take_records(unsigned batch) noexcept {
  unsigned taken = 0;
  while (at_record_start()) {
    const bool takes_plain_sends = admission().open() && !responder_.is_xrc();
    const Record record = takes_plain_sends ? take_sends(taken, batch) : reader_.front();
    if (state().failed()) return taken;
    if (record.empty()) {
      if (reader_.corrupt()) break;
      return taken;
    }
    const Taken result = EagerRecord::starts(record.data())
                             ? take_eager(record, may_hand_back(taken))
                             : take_write(record, may_hand_back(taken));
    if (result == Taken::as_frame) break;
    if (result == Taken::not_yet) return taken;
    // That counts as work, so that nobody sleeps on the record.
    if (result == Taken::interrupted) return taken + 1;
    if (++taken == batch || state().failed()) return taken;
    if (pace_ == Pace::backlogged) reader_.prefetch_ahead();
  }
  // Frames are handed over one at a time, so that the consumer keeps pace with large messages.
  if (taken != 0 || !receive(1)) return taken;
  report_.flags |= Header::kWantsAck;
  return 1;
}

// Goes on with a batch for as long as the records are sends that have a receive. Returns the
// record that stopped it, if one did.
inline Record ShmLink::take_sends(unsigned& taken, unsigned batch) noexcept {
  constexpr std::uint8_t kPlain = Header::kImmediate | Header::kSolicited | Header::kWantsAck;
  const bool backlogged = pace_ == Pace::backlogged;
  std::uint8_t flags = 0;
  Record other;
  for (; taken != batch; ++taken) {
    const Record record = reader_.front();
    if (record.empty()) break;
    Header header;
    std::memcpy(&header, record.data(), sizeof header);
    if (header.type != FrameType::send || (header.flags & ~kPlain) != 0 ||
        std::uint64_t{header.length} + sizeof header != record.size() ||
        !responder_.try_deliver(header, record.data() + sizeof header)) {
      other = record;
      break;
    }
    reader_.pop(record, may_hand_back(taken));
    flags |= header.flags;
    if (backlogged) reader_.prefetch_ahead();
  }
  report_.flags |= flags;
  return other;
}

// On an adapter, a request completes well before the peer's answer to it arrives. MPI libraries
// dequeue only until they see that answer, and slow down if that leaves completions behind. So a
// write that brings any waits for the next poll, which comes when they have been dequeued.
bool ShmLink::completes_requests(std::uint32_t ack) noexcept {
  const std::uint32_t before = requester_.signalled();
  acknowledge(ack);
  return requester_.signalled() != before || state().failed();
}

ShmLink::Taken ShmLink::take_write(Record record, bool may_hand_back) noexcept {
  WriteHead head;
  std::memcpy(&head, record.data(), sizeof head);
  const Segment target{head.target.address, head.header.length, head.target.key};
  if (head.header.has(Header::kPlaced)) return take_placed(record) ? Taken::yes : Taken::as_frame;
  if (head.header.type != FrameType::write) return take_xrc_send(record, may_hand_back);
  if ((head.header.flags & ~Header::kWantsAck) != 0 || !admission().open() ||
      std::uint64_t{target.segment_length} + sizeof head != record.size() ||
      !responder_.permits(target, MrEntry::kRemoteWrite)) {
    return Taken::as_frame;
  }
  if (completes_requests(head.header.ack)) return Taken::interrupted;
  place(pointer_to(target.virtual_address), record.data() + sizeof head, target.segment_length);
  responder_.count_done();
  context_.poller.note_one_sided();
  reader_.pop(record, may_hand_back);
  report_.flags |= head.header.flags;
  return Taken::yes;
}

// Apart from take_sends, so that other connections pay nothing for it.
ShmLink::Taken ShmLink::take_xrc_send(Record record, bool may_hand_back) noexcept {
  constexpr std::uint8_t kPlain = Header::kImmediate | Header::kSolicited | Header::kWantsAck;
  struct {
    Header header;
    Little32 queue;
  } head;
  std::memcpy(&head, record.data(), sizeof head);
  const Header& header = head.header;
  if (!responder_.is_xrc() || !admission().open() || header.type != FrameType::send ||
      (header.flags & ~kPlain) != Header::kXrc ||
      std::uint64_t{header.length} + sizeof head != record.size()) {
    return Taken::as_frame;
  }
  if (!aim_at_queue(head.queue)) return Taken::interrupted;
  if (!responder_.try_deliver(header, record.data() + sizeof head)) return Taken::as_frame;
  reader_.pop(record, may_hand_back);
  report_.flags |= header.flags;
  return Taken::yes;
}

ShmLink::Taken ShmLink::take_eager(Record record, bool may_hand_back) noexcept {
  EagerRecord head;
  std::memcpy(&head, record.data(), sizeof head);
  std::byte* data = record.data() + sizeof head;
  if (head.type > EagerRecord::Type::share_read || head.length == 0 ||
      head.length + sizeof head != record.size() || !can_place_eager_writes()) [[unlikely]] {
    return Taken::as_frame;
  }
  const bool writing = head.type == EagerRecord::Type::write;
  if (head.type > EagerRecord::Type::read) [[unlikely]] {
    if (head.length != sizeof(ShareRecord)) return Taken::as_frame;
    take_share(head, data);
    reader_.pop(record, false);
    return Taken::interrupted;
  }
  if (!writing) {
    // The initiator finds out for itself why a read was refused.
    const bool permitted =
        admission().open() &&
        responder_.permits({head.address, head.length, head.key}, MrEntry::kRemoteRead);
    if (permitted) copy_small(data, pointer_to(head.address), head.length);
    EagerRecord::answer_in(record.data())
        .store(permitted ? EagerRecord::kData : EagerRecord::kRefused, std::memory_order_release);
  } else if (admission().open()) {
    if (completes_requests(head.ack)) return Taken::interrupted;
    const Taken result = place_eager_write(head, data);
    if (result != Taken::yes) return result;
  }
  // A read's lines are the initiator's until it has seen the answer.
  reader_.pop(record, may_hand_back && writing);
  return Taken::yes;
}

ShmLink::Taken ShmLink::place_eager_write(const EagerRecord& head, const std::byte* data) noexcept {
  const EagerPlacer::Turn turn = placer_.look();
  if (turn == EagerPlacer::Turn::undecided) return Taken::not_yet;
  if (turn == EagerPlacer::Turn::recalled) {
    placer_.skip();
  } else if (!responder_.permits({head.address, head.length, head.key}, MrEntry::kRemoteWrite)) {
    reject(kAccessRefused);
    return Taken::yes;
  } else if (!placer_.place(pointer_to(head.address), data, head.length)) {
    return Taken::interrupted;
  }
  responder_.count_done();
  report_.flags |= head.flags;
  ++writes_in_a_row_;
  return Taken::yes;
}

// For a post. The peer may be waiting for a pickup, and a burst of posts has no polls in it.
void ShmLink::take_eager_record() noexcept {
  if (!reader_.is_record_ready() || !at_record_start() || state().failed()) return;
  stir();
  const Record record = reader_.front();
  if (record.empty() || !EagerRecord::starts(record.data())) return;
  if (take_eager(record, false) == Taken::yes) sent_since_receive_ = 0;
  report_progress();
}

[[gnu::hot]] void ShmLink::report_progress() noexcept {
  if (report_.position == reader_.position() && report_.done == responder_.done()) return;
  const bool asked = (report_.flags & Header::kWantsAck) != 0;
  report_ = {reader_.position(), responder_.done()};
  ours_.consumed.store(report_.position, std::memory_order_release);
  ours_.done.store(report_.done, std::memory_order_release);
  // A peer that sleeps until our reply gains nothing by waking now, and may take our core.
  if (asked || theirs_.wants_acks.load(std::memory_order_relaxed) != 0) notify();
}

Bytes ShmLink::peek(std::size_t size) noexcept {
  const Bytes record = reader_.peek();
  if (record.size() >= size) return record;
  // A head is never divided between records.
  if (!record.empty() || reader_.corrupt()) fail(Fault::protocol("the shared ring is corrupt"));
  return {};
}

void ShmLink::begin_timing(bool by_rendezvous) noexcept {
  const Header& header = frame().header;
  timed_since_.reset();
  if (is_request(header.type) && RendezvousAdvisor::covers(header.length) &&
      advisor_.wants_time(header.length, by_rendezvous)) {
    timed_since_ = Clock::now();
  }
}

void ShmLink::on_request_done(const Header& header) noexcept {
  if (!timed_since_ || !RendezvousAdvisor::covers(header.length)) return;
  advisor_.note_time(header.length, Clock::now() - *std::exchange(timed_since_, {}));
  if (ours_.advice.load(std::memory_order_relaxed) != advisor_.advice()) {
    ours_.advice.store(advisor_.advice(), std::memory_order_relaxed);
  }
}

bool ShmLink::fill(RecvScatter& scatter) noexcept {
  constexpr unsigned kMostRecords = 64;
  if (scatter.remaining() == frame().header.length) begin_timing(false);
  std::uint32_t copied = 0;
  for (unsigned records = 0; records < kMostRecords && copied < kPollBudget && !scatter.done();
       ++records) {
    const Bytes record = peek(1);
    if (record.empty()) break;
    const std::uint32_t size = scatter.feed(record);
    reader_.consume(size);
    copied += size;
  }
  return copied != 0;
}

bool ShmLink::fill_by_rendezvous(RecvScatter& scatter, bool first) noexcept {
  if (first) begin_timing(true);
  if (first && rendezvous_.start(frame(), responder_.destination(), responder_.done())) notify();
  const bool worked = rendezvous_.step(frame(), scatter);
  const std::optional<AccessResult> outcome = rendezvous_.outcome();
  if (!outcome) return worked;
  if (*outcome == AccessResult::done) {
    scatter.body_filled(scatter.body_size());
    scatter.feed(frame().last);
  } else if (*outcome == AccessResult::forbidden) {
    if (!peer_->attachable()) ours_.can_attach.store(0);
    ask_again();
  } else if (*outcome == AccessResult::ended) {
    note_peer_end();
    return false;
  } else {
    fail({kUnmapped, DAT_DTO_ERR_REMOTE_RESPONDER});
  }
  return true;
}

}  // namespace dapple::device::soft
