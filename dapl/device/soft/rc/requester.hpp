// The sending half of a reliable connection: its requests, from post to completion.
//
//   head_ ......... acked_ ............. next_ .......... tail_
//   awaiting data | sent, unacknowledged | not yet sent |
#pragma once

#include <memory>
#include <optional>

#include "base/assert.hpp"
#include "device/soft/key_table.hpp"
#include "device/soft/rc/frame.hpp"
#include "device/soft/request_completion.hpp"
#include "device/soft/slots.hpp"

namespace dapple::device::soft {

struct Work {
  Ticket ticket;
  std::uint8_t segment_count;
  bool rendezvous;           // the peer reads the payload from our memory
  bool revoked;              // its memory was freed before it could be sent
  std::uint32_t remote_key;  // in a send on XRC, the number of the peer's queue
  std::uint32_t immediate;
  std::uint64_t remote_address;
  std::uint64_t operand;
  std::uint64_t volume_before;  // of the requests that send() took before it
  union {
    std::uint64_t swap;
    DAT_HANDLE window;  // a bind's owner
  };

  [[nodiscard]] Cursor cursor() const { return {segments_after(*this), ticket.length}; }
  [[nodiscard]] bool uses_receive() const {
    return !fetches() && ticket.opcode != Opcode::write && ticket.opcode != Opcode::bind;
  }
  // Roughly what it puts on the wire, with the headers of TCP and IP.
  [[nodiscard]] std::uint64_t volume() const {
    constexpr std::uint64_t kOverhead = 128;
    return kOverhead + (fetches() ? 0 : ticket.length);
  }
  // Whether the peer answers with data.
  [[nodiscard]] bool fetches() const {
    return ticket.opcode == Opcode::read || ticket.opcode == Opcode::fetch_add ||
           ticket.opcode == Opcode::compare_swap;
  }
};

class Requester {
 public:
  Requester(const QueuePairSpec& spec, CompletionSink& sink);

  [[nodiscard]] std::uint32_t outstanding() const { return tail_ - head_; }
  [[nodiscard]] bool full() const { return outstanding() >= depth_; }
  [[nodiscard]] bool has_unsent() const { return next_ != tail_; }
  [[nodiscard]] bool has_unacknowledged() const { return head_ != next_; }
  [[nodiscard]] std::uint32_t in_flight() const { return next_ - head_; }
  [[nodiscard]] std::uint32_t signalled() const { return signalled_; }
  [[nodiscard]] bool awaits_data() const { return fetches_ != 0; }
  [[nodiscard]] bool has_rendezvous() const { return rendezvous_ != 0; }
  // Whether anything hangs on the next acknowledgement.
  [[nodiscard]] bool awaits_ack() const {
    return signalled_ != 0 || has_unsent() || rendezvous_ != 0;
  }
  // Whether a new request could go out at once, fenced or not.
  [[nodiscard]] bool clear() const {
    return !has_unsent() && fetches_ == 0 && flow_ == Flow::open && !full();
  }
  // How many of the oldest unacknowledged requests are eager writes, and whether that is all.
  [[nodiscard]] std::uint32_t eager() const { return eager_; }
  [[nodiscard]] bool only_eager() const { return outstanding() == eager_; }
  [[nodiscard]] const Work& eager_write(std::uint32_t index) const {
    return slots_[acked_ + index];
  }

  // Sums of Work::volume(), for a link all of whose requests go through send().
  [[nodiscard]] std::uint64_t volume_sent() const { return volume_sent_; }
  [[nodiscard]] std::uint64_t volume_acknowledged() const {
    return acked_ == next_ ? volume_sent_ : slots_[acked_].volume_before;
  }
  // How many of the next `limit` requests use a receive.
  [[nodiscard]] std::uint32_t unsent_sends(std::uint32_t limit) const noexcept;

  void add_probes(status::Probes& probes) const noexcept {
    probes.add_queue(status::Figure::requests_queued, head_, tail_);
    probes.add(status::Figure::awaits_receive, flow_);
  }
  // For XRC: appends the queue numbers of the next `count` sends.
  void name_queues(Outgoing& frame, std::uint32_t count) const noexcept;

  // The queue must not be full. False if there was no memory for an injected payload.
  bool push(const Request& request) noexcept;
  void push_bind(const Bind& bind, DAT_HANDLE window) noexcept;
  // Records a request of one segment that the link has already sent, while clear().
  [[gnu::always_inline]] Work& push_sent(const Ticket& ticket, const Segment& segment) noexcept {
    DAPPLE_ASSERT(clear());
    Work& work = append(ticket, 1);
    *segments_after(work) = segment;
    ++next_;
    return work;
  }
  [[gnu::always_inline]] void push_sent_write(const Request& request,
                                              const Segment& segment) noexcept {
    Work& work = push_sent(ticket_of(request), segment);
    work.remote_address = request.remote_address;
    work.remote_key = request.remote_key;
  }
  // The same for an eager write, while only_eager(). Its source is the link's copy of the data.
  [[gnu::always_inline]] void push_eager(const Request& request, const std::byte* data) noexcept {
    DAPPLE_ASSERT(only_eager());
    push_sent_write(request, {address_of(data), request.length, 0});
    ++eager_;
  }

  // The next request, if it may go now.
  [[nodiscard]] Work* ready() const noexcept;
  // Turns ready() into a frame.
  void send(Outgoing& frame, std::uint32_t ack, bool rendezvous) noexcept;
  // ready() was carried out without a frame, with nothing unacknowledged before it.
  void finish_unsent() noexcept;
  // The same for a request that was never queued.
  void finish_unqueued(const Ticket& ticket) const noexcept {
    ticket.complete(sink_, owner_, DAT_DTO_SUCCESS);
  }

  // `count` requests have been carried out. False if that is more than were sent; the last is
  // `unfinished` while its frame is still leaving.
  bool acknowledge(std::uint32_t count, bool unfinished) noexcept {
    const std::uint32_t advance = count + unnumbered_ - acked_;
    // Counts come by two roads, so an old one may follow a newer.
    if (static_cast<std::int32_t>(advance) <= 0) return true;
    if (advance > next_ - acked_ - (unfinished ? 1 : 0)) return false;
    acked_ += advance;
    eager_ -= std::min(eager_, advance);
    retire();
    return true;
  }
  // The oldest `count` eager writes have landed, though the peer has not said so.
  void acknowledge_eager(std::uint32_t count) noexcept {
    DAPPLE_ASSERT(count <= eager_);
    acknowledge(acked_ - unnumbered_ + count, false);
  }
  // The oldest read or atomic with no data yet, and the news that it has it.
  [[nodiscard]] const Work* awaited() noexcept;
  void answered() noexcept;
  [[nodiscard]] bool awaited_is_acknowledged() const { return answered_ - head_ < acked_ - head_; }
  [[nodiscard]] const Work* newest_sent() const { return &slots_[next_ - 1]; }
  // The request that the peer knows by this number, if it is an unacknowledged rendezvous.
  [[nodiscard]] const Work* rendezvous(std::uint32_t number) const noexcept;

  // The peer's pause and resume frames, and our answer to the second.
  void pause() noexcept { flow_ = std::max(flow_, Flow::paused); }
  void resume() noexcept { flow_ = Flow::rewind_due; }
  [[nodiscard]] bool rewind_due() const { return flow_ == Flow::rewind_due; }
  void rewind() noexcept;

  // Marks requests that name the key. Returns the place of the first whose memory is in use, if
  // any. The newest one sent is `leaving` while its frame is, and the next `started` if it is
  // partly done.
  std::optional<std::uint32_t> revoke(std::uint32_t key, bool leaving, bool started) noexcept;
  // Marks requests that name any key which is gone. None of them may be using its memory.
  void mark_revoked(const KeyTable& keys) noexcept;

  [[nodiscard]] std::uint32_t first_unacknowledged() const { return acked_; }
  // Completes everything: the request at `place` with `status`, and the rest as flushed.
  void flush(std::uint32_t place, DAT_DTO_COMPLETION_STATUS status) noexcept;

 private:
  // The other side of the peer's Admission: open -> paused -> rewind_due -> open. The pause may be
  // left out.
  enum class Flow : std::uint8_t { open, paused, rewind_due };

  Work& append(const Ticket& ticket, std::uint32_t segment_count) noexcept {
    DAPPLE_ASSERT(outstanding() < slots_.capacity());
    Work& work = slots_[tail_++];
    work.ticket = ticket;
    work.segment_count = static_cast<std::uint8_t>(segment_count);
    work.rendezvous = work.revoked = false;
    signalled_ += is_signalled(ticket.flags) ? 1 : 0;
    return work;
  }
  void retire() noexcept;
  void complete_head(DAT_DTO_COMPLETION_STATUS status) noexcept;

  Slots<Work> slots_;
  std::uint32_t head_ = 0;
  std::uint32_t acked_ = 0;
  std::uint32_t next_ = 0;
  std::uint32_t tail_ = 0;
  std::uint32_t answered_ = 0;    // reads and atomics before it have their data
  std::uint32_t unnumbered_ = 0;  // requests that the peer never saw
  std::uint32_t signalled_ = 0;
  std::uint32_t fetches_ = 0;
  std::uint32_t rendezvous_ = 0;
  std::uint32_t depth_;
  std::uint32_t eager_ = 0;
  Flow flow_ = Flow::open;
  bool xrc_;
  std::uint64_t volume_sent_ = 0;
  CompletionSink& sink_;
  DAT_HANDLE owner_;
  // Injected payloads, by slot: a request may have to be sent again.
  std::unique_ptr<std::byte[]> injected_;
};

}  // namespace dapple::device::soft
