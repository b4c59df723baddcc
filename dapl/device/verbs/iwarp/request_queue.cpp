#include "device/verbs/iwarp/request_queue.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "base/assert.hpp"
#include "base/log.hpp"
#include "base/sigpipe_guard.hpp"

namespace dapple::device::verbs {
namespace {

constexpr std::uint32_t kMostIssued = 2048;
constexpr std::uint32_t kOwnCounter = 0;
constexpr std::uint32_t kPeerCounter = 1;

bool uses_receive(Opcode opcode) { return opcode != Opcode::write && opcode != Opcode::read; }

// For counters that wrap.
bool is_after(std::uint32_t one, std::uint32_t other) {
  return static_cast<std::int32_t>(one - other) > 0;
}

std::uint32_t work_needed(const Request& request) {
  if (request.opcode == Opcode::read) return std::max(request.segment_count, 1U);
  return request.opcode == Opcode::write_immediate ? 2 : 1;
}

// Returns how many it copied. An empty segment in a list crashes the kernel's Soft-iWARP.
int copy_unless_empty(const Request& request, Segment* to) {
  const auto filled = [](const Segment& segment) { return segment.segment_length != 0; };
  return static_cast<int>(
      std::copy_if(request.segments, request.segments + request.segment_count, to, filled) - to);
}

}  // namespace

std::uint32_t IwarpRequestQueue::slots_for(const Port& port, const QueuePairSpec& spec) {
  const std::uint32_t wanted =
      2 * std::min(spec.max_requests, kMostIssued) + spec.max_request_segments + kMostConfirmations;
  return std::min(wanted, port.largest_work_queue());
}

IwarpRequestQueue::IwarpRequestQueue(RequestHost& host, ControlSocket& socket, ProtectionDomain& pd,
                                     const QueuePairSpec& spec)
    : host_(host),
      socket_(socket),
      pd_(pd),
      reporter_(spec),
      depth_(spec.max_requests),
      slots_(slots_for(pd.port(), spec)),
      issued_(std::min(depth_, kMostIssued)),
      slot_mask_(std::bit_ceil(std::min(depth_, kMostIssued)) - 1),
      headers_(pd, slot_mask_ + 1, sizeof(FrameHeader), 0),
      counters_(pd, 2, kCreditReadSize,
                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE) {
  publish_receives(0);
}

void IwarpRequestQueue::describe_credits(IwarpOffer& offer) const {
  offer.credit_address = counters_.segment(kOwnCounter, 0).virtual_address;
  offer.credit_key = counters_.remote_key();
}

void IwarpRequestQueue::publish_receives(std::uint32_t count) noexcept {
  own_receives_ = count;
  const auto counter = std::bit_cast<std::uint64_t>(CreditCounter{count, ~count});
  // Released, so that the adapter sees the receive before the peer hears of it.
  __atomic_store_n(reinterpret_cast<std::uint64_t*>(counters_.slot(kOwnCounter)), counter,
                   __ATOMIC_RELEASE);
}

void IwarpRequestQueue::set_peer(const IwarpOffer& peer, std::uint32_t reads_at_once) {
  reads_.set_capacity(std::max(reads_at_once, kMaxSegmentsWithHeader));
  peer_ = peer;
  reads_at_once_ = reads_at_once;
}

void IwarpRequestQueue::open() noexcept {
  if (std::exchange(open_, true)) return;
  confirm();
  release_held();
}

void IwarpRequestQueue::update_credits(std::uint32_t count) noexcept {
  if (peer_.shared_receives == 0 && is_after(count, peer_receives_)) accept_grant(count);
}

void IwarpRequestQueue::accept_grant(std::uint32_t total) noexcept {
  peer_receives_ = total;
  asked_ = false;
  idle_confirmations_ = 0;
  if (!held_.empty()) release_held();
}

void IwarpRequestQueue::answer_recall() noexcept {
  socket_.send(ControlKind::give_back, messages_sent_);
  accept_grant(messages_sent_);
}

DAT_RETURN IwarpRequestQueue::post(const Request& request) noexcept {
  if (request.opcode == Opcode::fetch_add || request.opcode == Opcode::compare_swap ||
      request.opcode == Opcode::send_invalidate) {
    log(Topic::error, "iWARP has neither atomics nor memory windows");
    return failure(DAT_MODEL_NOT_SUPPORTED);
  }
  if (abandoned_) {
    reporter_.flush(request);
    return DAT_SUCCESS;
  }
  if (pending() >= depth_ || !held_.empty() || confirmations_ == kMostConfirmations) {
    host_.poll_send_cq();
    if (pending() >= depth_) return kQueueFull;
  }
  try {
    if (held_.empty() && can_issue(request)) {
      issue(request);
    } else {
      held_.emplace_back(request);
    }
  } catch (const std::exception&) {
    return post_exception();
  }
  ++requests_posted_;
  if (advance()) host_.attend_later();
  return DAT_SUCCESS;
}

bool IwarpRequestQueue::lacks_receive(const Request& request) const {
  return uses_receive(request.opcode) && !is_after(peer_receives_, messages_sent_);
}

bool IwarpRequestQueue::has_room_for(const Request& request) const {
  const std::uint32_t needed = work_needed(request);
  // One slot is kept for the confirmation.
  if (!open_ || frozen_ || broken_ || abandoned_ || issued_.full() ||
      work_issued_ - work_finished_ + needed >= slots_) {
    return false;
  }
  if (request.opcode == Opcode::read && !reads_.empty() &&
      reads_.size() + needed > reads_at_once_) {
    return false;
  }
  // The fence is ours, since Soft-iWARP refuses one on a read.
  const bool fenced = (request.flags & DAT_COMPLETION_BARRIER_FENCE_FLAG) != 0;
  return !fenced || !has_reads();
}

void IwarpRequestQueue::issue(const Request& request) {
  DAPPLE_ASSERT(can_issue(request));
  if (request.opcode == Opcode::read) {
    issue_reads(request);
  } else if (request.opcode == Opcode::write) {
    issue_write(request);
  } else {
    issue_message(request);
  }
  issued_.push_back(
      {request.cookie, request.length, request.flags, messages_sent_, request.opcode});
  ++requests_issued_;
}

void IwarpRequestQueue::issue_message(const Request& request) {
  const std::uint32_t slot = requests_issued_ & slot_mask_;
  FrameHeader header{FrameKind::send, {}, 0, 0, own_receives_};
  std::array<Segment, kMaxSegmentsWithHeader + 1> segments{headers_.segment(slot, sizeof header)};
  ibv_send_wr out{};
  out.opcode = IBV_WR_SEND;
  out.sg_list = to_sge_list(segments.data());
  out.num_sge = 1;
  std::uint64_t length = sizeof header;
  if (request.opcode == Opcode::write_immediate) {
    header.kind = FrameKind::write_immediate;
    header.written = request.length;
    issue_write(request);
  } else {
    if (request.opcode == Opcode::send_immediate) header.kind = FrameKind::send_immediate;
    out.num_sge += copy_unless_empty(request, &segments[1]);
    length += request.length;
  }
  if (header.kind != FrameKind::send) header.immediate = request.immediate;
  std::memcpy(headers_.slot(slot), &header, sizeof header);

  if (may_inline(request, length, host_.inline_limit()) && pd_.port().inlines(out.num_sge)) {
    out.send_flags = IBV_SEND_INLINE;
  } else if ((request.flags & kInlineFlag) != 0 && out.num_sge > 1) {
    segments[1] = bounce(segments[1]);
  }
  if ((request.flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG) != 0) {
    out.send_flags |= IBV_SEND_SOLICITED;
  }
  ++messages_sent_;
  submit(out);
}

void IwarpRequestQueue::issue_write(const Request& request) {
  ibv_send_wr out{};
  out.opcode = IBV_WR_RDMA_WRITE;
  std::array<Segment, kMaxSegmentsWithHeader> segments;
  const int count = copy_unless_empty(request, segments.data());
  set_segments(out, segments.data(), static_cast<std::size_t>(count));
  if (may_inline(request, request.length, host_.inline_limit()) && pd_.port().inlines(count)) {
    out.send_flags = IBV_SEND_INLINE;
  } else if ((request.flags & kInlineFlag) != 0 && out.num_sge > 0) {
    segments[0] = bounce(segments[0]);
  }
  out.wr.rdma = {request.remote_address, request.remote_key};
  submit(out);
}

Segment IwarpRequestQueue::bounce(const Segment& unregistered) {
  if (!bounce_) bounce_.emplace(pd_, slot_mask_ + 1, pd_.port().attributes().max_inject, 0);
  return bounce_->fill(requests_issued_ & slot_mask_, unregistered);
}

// The protocol gives a read one sink, so each segment gets a read of its own.
void IwarpRequestQueue::issue_reads(const Request& request) {
  std::array<Segment, kMaxSegmentsWithHeader> sinks{};
  std::uint32_t count = 0;
  for (const Segment& segment : std::span(request.segments, request.segment_count)) {
    if (segment.segment_length == 0) continue;
    sinks.at(count) = segment;
    sinks.at(count++).lmr_context = pd_.read_sink_key(segment.lmr_context);
  }
  if (count == 0) {
    // Soft-iWARP fails a read of nothing, so one of the credit counter keeps its place in the
    // order.
    issue_read(counters_.segment(kPeerCounter, kCreditReadSize), peer_.credit_address,
               peer_.credit_key, {requests_issued_ + 1, work_issued_ + 1, false});
  }
  std::uint64_t address = request.remote_address;
  for (std::uint32_t i = 0; i < count; ++i) {
    const std::uint32_t finishes = requests_issued_ + (i + 1 == count ? 1 : 0);
    issue_read(sinks.at(i), address, request.remote_key, {finishes, work_issued_ + 1, false});
    address += sinks.at(i).segment_length;
  }
}

void IwarpRequestQueue::issue_read(const Segment& sink, std::uint64_t address, std::uint32_t key,
                                   const Read& record) noexcept {
  ibv_send_wr out{};
  out.opcode = IBV_WR_RDMA_READ;
  out.send_flags = IBV_SEND_SIGNALED;
  out.sg_list = to_sge_list(&sink);
  out.num_sge = 1;
  out.wr.rdma = {address, key};
  DAPPLE_ASSERT(!reads_.full());
  reads_.push_back(record);
  requests_covered_ = record.requests;
  submit(out);
}

void IwarpRequestQueue::confirm() noexcept {
  if (!open_ || broken_ || abandoned_ || confirmations_ == kMostConfirmations ||
      reads_.size() >= reads_at_once_ || work_issued_ - work_finished_ >= slots_) {
    return;
  }
  ++confirmations_;
  issue_read(counters_.segment(kPeerCounter, kCreditReadSize), peer_.credit_address,
             peer_.credit_key, {requests_issued_, work_issued_ + 1, true});
}

// Room is counted here, so a refusal means that the connection has ended.
void IwarpRequestQueue::submit(ibv_send_wr& request) noexcept {
  request.wr_id = work_id(tag_);
  ibv_send_wr* refused = nullptr;
  ++work_issued_;
  std::optional<SigpipeGuard> no_signal;
  if (pd_.port().quirks().posts_raise_sigpipe) no_signal.emplace();
  if (!broken_ && ibv_post_send(host_.hardware(), &request, &refused) != 0) give_up();
}

void IwarpRequestQueue::give_up() noexcept {
  broken_ = true;
  host_.on_work_failed();
}

void IwarpRequestQueue::release_held() noexcept {
  try {
    for (; !held_.empty() && can_issue(held_.front().get()); held_.pop_front()) {
      issue(held_.front().get());
      host_.note_progress();
    }
  } catch (const std::exception&) {
    post_exception();
    give_up();
  }
  starved_ = !held_.empty() && lacks_receive(held_.front().get());
  if (requests_covered_ != requests_issued_) confirm();
  if (peer_.shared_receives != 0 && !asked_ && !held_.empty() &&
      has_room_for(held_.front().get())) {
    asked_ = true;
    socket_.send(ControlKind::ask, static_cast<std::uint32_t>(held_.size()));
  }
}

bool IwarpRequestQueue::advance() noexcept {
  release_held();
  if (!held_.empty() && reads_.empty() && !frozen_ && peer_.shared_receives == 0) confirm();
  return open_ && !broken_ && (!held_.empty() || requests_covered_ != requests_issued_);
}

void IwarpRequestQueue::complete(Work& /*work*/, const ibv_wc& result) noexcept {
  if (abandoned_) return;
  if (result.status != IBV_WC_SUCCESS) {
    if (result.status == IBV_WC_LOC_PROT_ERR) local_error_ = DAT_DTO_ERR_LOCAL_PROTECTION;
    host_.note_cause("a request", result.status);
    lost_track_ = true;
    give_up();
  }
  if (lost_track_ || reads_.empty()) return;

  const Read read = reads_.front();
  reads_.pop_front();
  work_finished_ = read.work;
  while (requests_issued_ - static_cast<std::uint32_t>(issued_.size()) != read.requests) {
    finish_oldest(DAT_DTO_SUCCESS);
  }
  if (read.confirmation) {
    --confirmations_;
    CreditCounter counter;
    std::memcpy(&counter, counters_.slot(kPeerCounter), sizeof counter);
    if (counter.count == ~counter.complement) update_credits(counter.count);
  }
  release_held();
  // The peer is probably about to post, so it is worth a few quick reads before the timer fires.
  constexpr std::uint32_t kQuickRetries = 4;
  if (!held_.empty() && reads_.empty() && idle_confirmations_ < kQuickRetries) {
    ++idle_confirmations_;
    advance();
  }
  if (!std::exchange(heard_peer_, true) || (draining_ && pending() == 0)) {
    draining_ &= pending() != 0;
    host_.attend_soon();
  }
}

void IwarpRequestQueue::finish_oldest(std::uint8_t status) noexcept {
  DAPPLE_ASSERT(!issued_.empty());
  const Issued request = issued_.front();
  issued_.pop_front();
  ++requests_finished_;
  reporter_.report(request.opcode, request.cookie, request.length, request.flags, status);
}

void IwarpRequestQueue::abandon(std::optional<std::uint32_t> messages_received,
                                bool blame) noexcept {
  abandoned_ = true;
  std::size_t delivered = 0;
  for (std::size_t i = 0; messages_received && i < issued_.size(); ++i) {
    const Issued& request = issued_[i];
    if (request.opcode == Opcode::read || is_after(request.messages, *messages_received)) break;
    if (uses_receive(request.opcode)) delivered = i + 1;
  }
  for (; delivered > 0; --delivered) finish_oldest(DAT_DTO_SUCCESS);

  if (!issued_.empty() && local_error_ != DAT_DTO_SUCCESS) {
    finish_oldest(local_error_);
  } else if (!issued_.empty() && blame) {
    const Opcode opcode = issued_.front().opcode;
    const bool send = opcode == Opcode::send || opcode == Opcode::send_immediate;
    finish_oldest(send ? DAT_DTO_ERR_REMOTE_RESPONDER : DAT_DTO_ERR_REMOTE_ACCESS);
  }
  while (!issued_.empty()) finish_oldest(DAT_DTO_ERR_FLUSHED);
  for (; !held_.empty(); held_.pop_front()) reporter_.flush(held_.front().get());
  requests_finished_ = requests_posted_;
}

}  // namespace dapple::device::verbs
