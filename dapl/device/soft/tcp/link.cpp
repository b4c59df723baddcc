#include "device/soft/tcp/link.hpp"

#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <climits>

#include "base/checkers.hpp"
#include "device/soft/raw_calls.hpp"
#include "device/soft/rc/socket_end.hpp"

namespace dapple::device::soft {
namespace {

// Payloads above this go straight between the socket and the consumer's memory.
constexpr std::uint32_t kMaxCopied = 16 * 1024;
constexpr std::size_t kInboundSize = std::size_t{32} * 1024;
constexpr std::size_t kOutboundSize = std::size_t{64} * 1024;
// Enough for a head, but little of a payload that could also be read straight in.
constexpr std::size_t kShortRead = 1024;
constexpr unsigned kFramesPerPoll = 256;
constexpr std::chrono::microseconds kLongestHold{200};

iovec vector_of(Bytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

// Either option may be refused, which costs only speed.
void tune_for_data(const Descriptor& socket, bool on_this_host) {
  // What waits in the kernel goes cold there, and holds up the frames behind it.
  const int unsent_limit = 64 * 1024;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_limit, sizeof unsent_limit);
  if (!on_this_host) return;
  // There is no network to congest, and an algorithm that paces, as BBR does, only holds us back.
  constexpr std::string_view kPlainest = "reno";
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, kPlainest.data(), kPlainest.size());
}

}  // namespace

void TcpLink::Buffer::compact() {
  if (begin_ == 0) return;
  std::memmove(memory_.get(), memory_.get() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
}

void TcpLink::Buffer::release_pages() {
  const std::size_t page = page_size();
  const std::uint64_t first = round_up(address_of(memory_.get() + end_), page);
  const std::uint64_t end = address_of(memory_.get() + size_) / page * page;
  if (first < end) ::madvise(pointer_to(first), end - first, MADV_DONTNEED);
}

TcpLink::TcpLink(const LinkParts& parts, Descriptor socket, const Address& peer, bool with_credits)
    : Link(parts), socket_(std::move(socket)), in_(kInboundSize), out_(kOutboundSize) {
  context_.poller.watch_socket(socket_.get(), *this);
  watched_ = true;
  if (with_credits) enable_credits();
  clear_user_timeout(socket_.get());
  // The handshake's last message may still be on its way.
  context_.poller.patrol(*this, silence_.period());
  tune_for_data(socket_, same_host(peer, context_.address));
  context_.poller.set_reads_socket(*this, true);
}

TcpLink::~TcpLink() {
  if (!state().closed()) close({});
}

void TcpLink::on_descriptor_ready() noexcept {
  readable_ = true;
  if (awaits_ == Awaits::data_or_room) await(Awaits::data);
  // In an RNR the socket stays readable, and only rest() looks past the send.
  context_.poller.keep_polling(*this);
}

void TcpLink::await(Awaits wanted) noexcept {
  if (!watched_ || awaits_ == wanted) return;
  if (context_.poller.rewatch_socket(socket_.get(), *this, awaits_, wanted)) {
    awaits_ = wanted;
  } else {
    context_.poller.poll_again_later(*this);
  }
}

// Each packet for a socket in an epoll set waits for the kernel to note it there. So one that every
// poll tries anyway leaves the set until its next rest, unless somebody is asleep on it already.
void TcpLink::look_at_socket() noexcept {
  if (context_.poller.tries_sockets()) {
    readable_ = true;
    if (++tries_ >= kTriesBeforeLeavingEpoll && !context_.poller.armed()) await(Awaits::nothing);
  } else if (awaits_ == Awaits::nothing) {
    readable_ = true;
    tries_ = 0;
    await(Awaits::data);
  }
}

bool TcpLink::progress() noexcept {
  if (state().closed()) return false;
  if (pauses_) pauses_->begin_poll(Clock::now());
  bool worked = false;
  // An acknowledgement waits one poll, in case the consumer has a reply to carry it.
  if (ack_due_ != AckDue::eventually) queue_ack();
  // A burst is held across a poll only if it has already gone on after one. Other consumers may
  // well give up the processor when they find nothing.
  const bool after_post = std::exchange(posted_since_poll_, false);
  if (!after_post) ++idle_polls_;
  if (!after_post || !polls_in_burst_) worked |= release();

  look_at_socket();
  const bool received = receive(kFramesPerPoll);
  const std::size_t held = out_.content().size();
  if (has_frames_due() || requester_.has_unsent()) {
    // Longer calls are quicker, so a link that keeps no other waiting does as much as a post.
    worked |= transmit(context_.poller.hot_tasks() == 1 ? kPostBudget : kPollBudget);
  }
  if (out_.content().size() != held) flush();
  deposit_ack();
  if (out_.content().empty()) worked |= conclude_rejection();
  if (pauses_ && (worked || received)) pauses_->note_call(Clock::now());
  settle();
  return worked || received;
}

void TcpLink::collect_acks() noexcept {
  if (state().closed()) return;
  flush();
  readable_ = true;
  if (receive(kFramesPerPoll)) {
    deposit_ack();
    context_.poller.rouse(*this);
  } else if (admission().rnr()) {
    context_.poller.keep_polling(*this);
  }
}

void TcpLink::on_queued() noexcept {
  Poller& poller = context_.poller;
  poller.wake(*this);
  // A lone message never waits, not even for a reading of the clock.
  const bool alone = requester_.in_flight() == 0;
  const bool in_burst = !alone && burst_.may_hold(Clock::now(), idle_polls_) && !has_frames_due();
  polls_in_burst_ = in_burst && (polls_in_burst_ || !posted_since_poll_);
  posted_since_poll_ = true;
  transmit(kPostBudget);
  if (in_burst && !out_.content().empty()) {
    hold();
  } else {
    release();
    const Clock::time_point now = Clock::now();
    if (alone) burst_.begin(now, idle_polls_);
    burst_.note_sent(now);
    if (pauses_) pauses_->note_call(now);
  }
  settle();
  if (!state().closed() &&
      (sending_frame() || requester_.has_unsent() || (!holding_ && !out_.content().empty()))) {
    poller.rouse(*this);
  }
}

void TcpLink::hold() noexcept {
  if (!std::exchange(holding_, true)) context_.poller.begin_hold(kLongestHold);
}

// Sends what has been held back. Returns whether any of it left.
bool TcpLink::release() noexcept {
  const bool sent = flush();
  if (std::exchange(holding_, false)) {
    context_.poller.end_hold();
    burst_.note_sent(Clock::now());
  }
  return sent;
}

void TcpLink::rest() noexcept {
  if (state().closed()) return;
  // From here on the socket is watched, so nothing waits for a poll.
  pauses_.reset();
  // The peer's death would be queued behind a send that has no receive.
  expire_reservations();
  pause_if_rnr();
  transmit();
  // An acknowledgement that nobody has asked for would only wake the peer, and a reply may yet
  // carry it. So it waits for a second rest with no request in between, which the poller's sweeps
  // bring.
  if (std::exchange(done_at_rest_, responder_.done()) == responder_.done() ||
      ack_due_ != AckDue::eventually) {
    queue_ack();
  }
  release();
  const bool needs_room = sending_frame() || !out_.content().empty();
  await(needs_room ? Awaits::data_or_room : Awaits::data);
  tries_ = 0;
}

void TcpLink::trim() noexcept {
  in_.release_pages();
  out_.release_pages();
}

void TcpLink::on_request_done(const Header& header) noexcept {
  reads_bulk_ &= header.length > kMaxCopied;
  if (header.has(Header::kWantsAck)) {
    ack_due_ = std::max(ack_due_, uses_receive(header) ? AckDue::before_return : AckDue::next_poll);
  }
  if (!is_one_sided(header)) return;
  if (!pauses_) pauses_.emplace();
  if (pauses_->note_operation()) context_.poller.report_late();
}

void TcpLink::queue_ack() noexcept {
  if (acked_ == responder_.done()) {
    ack_due_ = AckDue::eventually;
  } else if (!sending_frame() && !state().failed()) {
    send_control(FrameType::ack);
    transmit();
  }
}

// The consumer may exit as soon as it sees a receive complete. So the acknowledgement goes to the
// kernel first, which holds it for the reply or the next poll, and sends it if the socket closes.
void TcpLink::deposit_ack() noexcept {
  if (ack_due_ != AckDue::before_return || state().closed()) return;
  ack_due_ = AckDue::next_poll;
  queue_ack();
  if (out_.content().empty()) return;
  iovec vector = vector_of(out_.content());
  out_.removed(write_socket(&vector, 1, MSG_MORE));
}

Bytes TcpLink::peek(std::size_t size) noexcept {
  if (in_.content().size() < size) {
    in_.compact();
    iovec vector = vector_of(read_ahead());
    in_.added(read_socket(&vector, 1));
    if (in_.content().size() < size) return {};
  }
  return in_.content();
}

std::span<std::byte> TcpLink::read_ahead() const noexcept {
  return reads_bulk_ ? in_.room().first(kShortRead) : in_.room();
}

bool TcpLink::fill(RecvScatter& scatter) noexcept {
  reads_bulk_ = frame().header.length > kMaxCopied && !admission().discarding();
  bool worked = !in_.content().empty();
  in_.removed(scatter.feed(in_.content()));
  if (scatter.done()) return worked;

  std::array<iovec, kMaxSegments + 1> vectors;
  const std::uint32_t body = std::min(scatter.body_size(), kPollBudget);
  std::size_t count = scatter.body().describe(vectors.data(), body);
  if (body == scatter.body_size()) vectors[count++] = vector_of(read_ahead());
  const std::size_t size = read_socket(vectors.data(), count);
  const auto direct = static_cast<std::uint32_t>(std::min<std::size_t>(size, body));
  if (direct != 0) scatter.body_filled(direct);
  in_.added(size - direct);
  in_.removed(scatter.feed(in_.content()));
  return worked || size != 0;
}

std::size_t TcpLink::read_socket(iovec* vectors, std::size_t count) noexcept {
  if (!readable_) return 0;
  msghdr message{};
  message.msg_iov = vectors;
  message.msg_iovlen = count;
  const ssize_t size = raw::receive(socket_.get(), message);
  if (size <= 0) {
    readable_ = false;
    if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
      on_socket_error(size == 0 ? write_error_ : errno);
    }
    return 0;
  }
  // A short read has emptied the socket.
  std::size_t wanted = 0;
  for (std::size_t i = 0; i < count; ++i) wanted += vectors[i].iov_len;
  readable_ = static_cast<std::size_t>(size) == wanted;
  return static_cast<std::size_t>(size);
}

void TcpLink::on_socket_error(int error) noexcept {
  stop_watching();
  Fault fault = socket_fault(error, heard_farewell());
  // An abrupt disconnect has no way to say so there.
  if (fault.unannounced != nullptr && receiving_frame()) {
    fault.unannounced = "in the middle of a message";
  }
  fail(fault);
}

void TcpLink::on_patrol() noexcept {
  if (state().closed()) return;
  const SilenceCheck::Verdict verdict = silence_.look(socket_.get());
  if (verdict == SilenceCheck::Verdict::waiting) {
    context_.poller.patrol(*this, silence_.period());
  } else if (verdict == SilenceCheck::Verdict::silent) {
    on_socket_error(ETIMEDOUT);
    settle();
  }
}

bool TcpLink::write(Outgoing& frame, std::uint32_t budget) noexcept {
  const Bytes head = frame.head();
  const std::uint32_t payload = frame.payload.remaining();
  acked_ = frame.ack();
  if (payload <= kMaxCopied) {
    const std::size_t size = head.size() + payload;
    if (out_.room().size() < size) {
      flush();
      out_.compact();
      if (out_.room().size() < size) return false;
    }
    std::memcpy(out_.room().data(), head.data(), head.size());
    frame.head_taken(head.size());
    frame.payload.gather(out_.room().data() + head.size(), payload);
    out_.added(size);
    return true;
  }

  std::array<iovec, kMaxSegments + 2> vectors;
  vectors[0] = vector_of(out_.content());
  vectors[1] = vector_of(head);
  const std::uint32_t piece = std::min(payload, budget);
  const std::size_t count = 2 + frame.payload.describe(&vectors[2], piece);
  // A short segment costs the kernel almost as much as a full one, so it waits for the next piece.
  const std::size_t size = write_socket(vectors.data(), count, piece < payload ? MSG_MORE : 0);
  const std::size_t of_buffer = std::min(size, vectors[0].iov_len);
  const std::size_t of_head = std::min(size - of_buffer, head.size());
  out_.removed(of_buffer);
  frame.head_taken(of_head);
  frame.payload.skip(static_cast<std::uint32_t>(size - of_buffer - of_head));
  return size != 0;
}

bool TcpLink::flush() noexcept {
  if (out_.content().empty()) {
    // tcp(7): setting this sends what is pending.
    const int on = 1;
    if (!sending_frame() && std::exchange(corked_, false)) {
      ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    }
    return false;
  }
  iovec vector = vector_of(out_.content());
  const std::size_t size = write_socket(&vector, 1);
  out_.removed(size);
  return size != 0;
}

std::size_t TcpLink::write_socket(iovec* vectors, std::size_t count, int flags) noexcept {
  if (write_error_ != 0) return 0;
  if (!Patrolled::is_linked()) context_.poller.patrol(*this, silence_.period());
  msghdr message{};
  message.msg_iov = vectors;
  message.msg_iovlen = count;
  const ssize_t size = raw::send(socket_.get(), message, flags);
  if (size > 0) corked_ = flags == MSG_MORE;
  if (size >= 0) return static_cast<std::size_t>(size);
  if (errno == EAGAIN || errno == EINTR || errno == ENOBUFS || errno == ENOMEM) return 0;
  write_error_ = errno;
  // Otherwise the end is left for the reader to find, after the peer's last words.
  if (write_error_ != EPIPE && write_error_ != ECONNRESET) on_socket_error(write_error_);
  return 0;
}

void TcpLink::stop_watching() noexcept {
  if (!std::exchange(watched_, false)) return;
  context_.poller.unwatch_socket(socket_.get());
  context_.poller.set_reads_socket(*this, false);
}

void TcpLink::close(const Fault& fault) noexcept {
  // The last frame must not be turned away only because much is waiting to leave.
  const int unlimited = INT_MAX;
  if (watched_) {
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unlimited, sizeof unlimited);
  }
  if (watched_ && !sending_frame() && !has_sent_rejection()) {
    if (fault.cause != nullptr) {
      send_control(FrameType::error, fault.for_peer);
    } else {
      send_control(FrameType::ack, Header::kFarewell);
    }
    write(outgoing_, kPollBudget);
  }
  release();
  const bool peer_has_ended = !watched_;
  stop_watching();
  // Closing over unread data sends a reset, which would drop what we have not sent yet.
  const memcheck::Unchecked no_buffer;
  raw::receive(socket_.get(), nullptr, kMaxMessage / 2, MSG_TRUNC);
  end_socket(std::move(socket_), peer_has_ended);
}

}  // namespace dapple::device::soft
