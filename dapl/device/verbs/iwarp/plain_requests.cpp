#include "device/verbs/iwarp/plain_requests.hpp"

#include <algorithm>
#include <array>

#include "base/log.hpp"
#include "base/sigpipe_guard.hpp"

namespace dapple::device::verbs {
namespace {

constexpr std::uint32_t kMostPlainRequests = 2048;

}  // namespace

// One is for a nudge.
std::uint32_t PlainRequestQueue::slots_for(const Port& port, const QueuePairSpec& spec) {
  return std::min(std::min(spec.max_requests, kMostPlainRequests) + spec.max_request_segments + 1,
                  port.largest_work_queue());
}

PlainRequestQueue::PlainRequestQueue(RequestHost& host, ProtectionDomain& pd,
                                     const QueuePairSpec& spec)
    : host_(host),
      pd_(pd),
      reporter_(spec),
      depth_(spec.max_requests),
      slots_(slots_for(pd.port(), spec)),
      issued_(std::min(depth_, kMostPlainRequests)) {}

void PlainRequestQueue::open(std::uint32_t reads_at_once) noexcept {
  reads_at_once_ = std::max(reads_at_once, 1U);
  release_held();
}

DAT_RETURN PlainRequestQueue::post(const Request& request) noexcept {
  if (request.opcode != Opcode::send && request.opcode != Opcode::write &&
      request.opcode != Opcode::read) {
    log(Topic::error, "with cm=rdma, iWARP has no immediate data");
    return failure(DAT_MODEL_NOT_SUPPORTED);
  }
  if (abandoned_) {
    reporter_.flush(request);
    return DAT_SUCCESS;
  }
  if (pending() >= depth_ || !held_.empty() || !can_issue(request)) {
    host_.poll_send_cq();
    if (pending() >= depth_) return kQueueFull;
  }
  try {
    if (held_.empty() && can_issue(request)) {
      issue(request);
    } else {
      held_.emplace_back(request);
      host_.attend_later();
    }
  } catch (const std::exception&) {
    return post_exception();
  }
  ++requests_posted_;
  report_finished();
  return DAT_SUCCESS;
}

bool PlainRequestQueue::can_issue(const Request& request) const {
  const bool read = request.opcode == Opcode::read;
  const std::uint32_t needed = read ? request.segment_count : 1;
  if (reads_at_once_ == 0 || frozen_ || issued_.full() || in_hardware_ + needed > slots_) {
    return false;
  }
  // The fence is ours, since Soft-iWARP refuses one on a read.
  const bool fenced = (request.flags & DAT_COMPLETION_BARRIER_FENCE_FLAG) != 0;
  return reads_ == 0 || (!fenced && (!read || reads_ + needed <= reads_at_once_));
}

void PlainRequestQueue::issue(const Request& request) {
  const bool read = request.opcode == Opcode::read;
  const bool inlined = !read && may_inline(request, request.length, host_.inline_limit());
  std::array<Segment, kMaxSegmentsWithHeader> segments{};
  std::uint32_t count = 0;
  for (Segment segment : std::span(request.segments, request.segment_count)) {
    // An empty segment in a list crashes the kernel's Soft-iWARP.
    if (segment.segment_length == 0) continue;
    if (read) {
      segment.lmr_context = pd_.read_sink_key(segment.lmr_context);
    } else if (!inlined && (request.flags & kInlineFlag) != 0) {
      const auto slots = static_cast<std::uint32_t>(issued_.capacity());
      if (!bounce_) bounce_.emplace(pd_, slots, pd_.port().attributes().max_inject, 0);
      segment = bounce_->fill(static_cast<std::uint32_t>(requests_issued_ % slots), segment);
    }
    segments.at(count++) = segment;
  }

  ++requests_issued_;
  issued_.push_back({{this},
                     request.cookie,
                     request.length,
                     request.flags,
                     read ? count : 1,
                     request.opcode,
                     DAT_DTO_SUCCESS});
  ibv_send_wr out{};
  if (request.opcode != Opcode::send) out.wr.rdma = {request.remote_address, request.remote_key};
  if (read) {
    // The protocol gives a read one sink, so each segment gets a read of its own. A read of nothing
    // gets none: Soft-iWARP would fail it.
    out.opcode = IBV_WR_RDMA_READ;
    out.num_sge = 1;
    reads_ += count;
    for (const Segment& sink : std::span(segments).first(count)) {
      out.sg_list = to_sge_list(&sink);
      submit(issued_.back(), out);
      out.wr.rdma.remote_addr += sink.segment_length;
    }
    return;
  }
  out.opcode = request.opcode == Opcode::send ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
  set_segments(out, segments.data(), count);
  if ((inlined && pd_.port().inlines(out.num_sge)) || count == 0) out.send_flags = IBV_SEND_INLINE;
  if (out.opcode == IBV_WR_SEND && (request.flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG) != 0) {
    out.send_flags |= IBV_SEND_SOLICITED;
  }
  submit(issued_.back(), out);
}

void PlainRequestQueue::nudge() noexcept {
  if (in_hardware_ >= slots_) return;
  ibv_send_wr out{};
  out.opcode = IBV_WR_RDMA_WRITE;
  set_segments(out, nullptr, 0);
  out.send_flags = IBV_SEND_INLINE;
  submit(nudge_, out);
}

// Room is counted here, so a refusal means that the connection has ended. rdma_cm will say so.
void PlainRequestQueue::submit(Work& work, ibv_send_wr& request) noexcept {
  if (frozen_) return;
  request.wr_id = work_id(work);
  request.send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  std::optional<SigpipeGuard> no_signal;
  if (pd_.port().quirks().posts_raise_sigpipe) no_signal.emplace();
  const int error = std::abs(ibv_post_send(host_.hardware(), &request, &refused));
  if (error == 0) {
    ++in_hardware_;
    return;
  }
  frozen_ = true;
  if (error == ENOTCONN || (error == EINVAL && pd_.port().quirks().refuses_posts_in_error)) return;
  has_fault_ = true;
  static_cast<void>(host_.on_post_refused(error));
  host_.on_work_failed();
}

void PlainRequestQueue::release_held() noexcept {
  try {
    for (; !held_.empty() && can_issue(held_.front().get()); held_.pop_front()) {
      issue(held_.front().get());
      host_.note_progress();
    }
  } catch (const std::exception&) {
    post_exception();
    frozen_ = has_fault_ = true;
    host_.on_work_failed();
  }
  report_finished();
}

void PlainRequestQueue::complete(Work& work, const ibv_wc& result) noexcept {
  if (abandoned_) return;
  in_hardware_ -= std::min(in_hardware_, 1U);
  const bool failed = result.status != IBV_WC_SUCCESS;
  frozen_ |= failed;
  if (&work == &nudge_) return;
  auto& request = static_cast<Issued&>(work);
  if (request.unfinished == 0) return;
  --request.unfinished;
  if (request.status == DAT_DTO_SUCCESS) request.status = to_status(result.status);
  if (request.opcode == Opcode::read) {
    --reads_;
    heard_peer_ |= !failed;
  }
  if (failed && result.status != IBV_WC_WR_FLUSH_ERR) {
    has_fault_ = true;
    host_.note_cause("a request", result.status);
    host_.on_work_failed();
  }
  report_finished();
  if (!held_.empty()) release_held();
}

void PlainRequestQueue::report_finished() noexcept {
  for (; !issued_.empty() && issued_.front().unfinished == 0; issued_.pop_front()) {
    const Issued& request = issued_.front();
    // TCP may have taken a send that follows a failed read, but nothing succeeds after a failure.
    const std::uint8_t status =
        reported_failure_ ? std::uint8_t{DAT_DTO_ERR_FLUSHED} : request.status;
    ++requests_finished_;
    reported_failure_ = status != DAT_DTO_SUCCESS;
    reporter_.report(request.opcode, request.cookie, request.length, request.flags, status);
  }
}

void PlainRequestQueue::abandon() noexcept {
  frozen_ = abandoned_ = true;
  for (Issued& request : issued_) {
    if (std::exchange(request.unfinished, 0) != 0 && request.status == DAT_DTO_SUCCESS) {
      request.status = DAT_DTO_ERR_FLUSHED;
    }
  }
  report_finished();
  for (; !held_.empty(); held_.pop_front()) reporter_.flush(held_.front().get());
  requests_finished_ = requests_posted_;
}

}  // namespace dapple::device::verbs
