// The checks on an RC endpoint's requests. Nothing here throws or allocates.
#include <algorithm>
#include <array>

#include "core/ep_rc.hpp"
#include "core/ia.hpp"

namespace dapple::core {
namespace {

constexpr std::uint32_t kAtomicSize = 8;
constexpr DAT_RETURN kWrongLength = failure(DAT_LENGTH_ERROR);

// Stock never reads a remote triplet's length, so programs leave it zero.
bool is_shorter(const DAT_RMR_TRIPLET& remote, std::uint32_t length) {
  return remote.segment_length != 0 && remote.segment_length < length;
}

void set_target(device::Request& request, const DAT_RMR_TRIPLET& remote) {
  request.remote_address = remote.virtual_address;
  request.remote_key = remote.rmr_context;
}

}  // namespace

// The requester's data can overtake its ready message, and the acceptor may answer it at once. So
// devices take requests from the accept on. After the end they flush them.
DAT_RETURN RcService::check_request_state() const noexcept {
  const bool allowed =
      endpoint_.connected() || is_accepting() || state() == DAT_EP_STATE_DISCONNECTED;
  return allowed ? kSuccess : endpoint_.wrong_state();
}

DAT_RETURN RcService::check_request(device::Request& request, Direction direction,
                                    std::uint32_t max_segments, InlinePayload* fallback) noexcept {
  if ((request.flags & ~kAllCompletionFlags) != 0) return bad_argument(5);
  // ibv_post_send(3) allows a fence only on RC.
  if (xrc_ && (request.flags & DAT_COMPLETION_BARRIER_FENCE_FLAG) != 0) return kUnsupported;
  RegionCache& cache = direction == Direction::read ? sources_ : read_buffers_;
  if (request.segment_count == 1 && request.segments != nullptr &&
      cache.covers(*request.segments)) {
    request.length = request.segments->segment_length;
    return kSuccess;
  }
  if (const DAT_RETURN status = check_request_state(); status != kSuccess) return status;
  if (request.segment_count > max_segments) return bad_argument(2);
  std::uint64_t length = 0;
  const DAT_RETURN status =
      endpoint_.adapter().memory().check(endpoint_, *endpoint_.zone(), request.segments,
                                         request.segment_count, direction, &cache, length);
  const device::Attributes& limits = endpoint_.adapter().limits();
  if (status != kSuccess) {
    return fallback != nullptr && fallback->take(request, limits.max_inject) ? kSuccess : status;
  }
  if (length > limits.max_message_size) return kWrongLength;
  request.length = static_cast<std::uint32_t>(length);
  return kSuccess;
}

DAT_RETURN RcService::post_send(device::Request& request) noexcept {
  if (xrc_) return kUnsupported;
  if (request.opcode == device::Opcode::send_invalidate &&
      endpoint_.adapter().limits().max_windows == 0) {
    return kUnsupported;
  }
  InlinePayload payload;
  DAT_RETURN status =
      check_request(request, Direction::read, endpoint_.setup_.max_send_segments(), &payload);
  if (status != kSuccess) return status;
  if (request.opcode != device::Opcode::send || request.segment_count != 1 ||
      (request.flags & device::kInlineFlag) != 0) {
    return endpoint_.submit(request, DCNT_EP_POST_SEND);
  }
  status = endpoint_.queue_pair_->post_send_fast(request.length, *request.segments, request.cookie,
                                                 request.flags);
  if (status == kSuccess) endpoint_.fast_.count(DCNT_EP_POST_SEND, request.length);
  return status;
}

DAT_RETURN RcService::post_xrc_send(device::Request& request, std::uint32_t queue_number) noexcept {
  if (!xrc_) return bad_handle(Endpoint::kBadHandle);
  if (queue_number > DAPPLE_XRC_MAX_SRQ_NUMBER) return bad_argument(2);
  InlinePayload payload;
  const DAT_RETURN status =
      check_request(request, Direction::read, endpoint_.setup_.max_send_segments(), &payload);
  if (status != kSuccess) return status;
  request.remote_key = queue_number;
  return endpoint_.submit(request, DCNT_EP_POST_SEND);
}

DAT_RETURN RcService::post_write(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept {
  if (xrc_ && request.opcode == device::Opcode::write_immediate) return kUnsupported;
  InlinePayload payload;
  const DAT_RETURN status =
      check_request(request, Direction::read, endpoint_.setup_.max_rdma_segments(), &payload);
  if (status != kSuccess) return status;
  if (remote == nullptr) return bad_argument(5);
  if (is_shorter(*remote, request.length)) return kWrongLength;
  set_target(request, *remote);
  return endpoint_.submit(request, request.opcode == device::Opcode::write
                                       ? DCNT_EP_POST_WRITE
                                       : DCNT_EP_POST_WRITE_IMM);
}

DAT_RETURN RcService::post_read(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept {
  const DAT_RETURN status =
      check_request(request, Direction::write, endpoint_.setup_.max_rdma_segments());
  if (status != kSuccess) return status;
  if (remote == nullptr) return bad_argument(5);
  set_target(request, *remote);
  if (!is_shorter(*remote, request.length)) return endpoint_.submit(request, DCNT_EP_POST_READ);

  // An adapter fills every segment that it is given.
  std::array<Segment, kMaxSegments> filled;
  std::uint32_t used = 0;
  for (std::uint32_t left = remote->segment_length; left != 0; ++used) {
    filled[used] = request.segments[used];
    filled[used].segment_length = std::min(filled[used].segment_length, left);
    left -= filled[used].segment_length;
  }
  device::Request shorter = request;
  shorter.segments = filled.data();
  shorter.segment_count = used;
  shorter.length = remote->segment_length;
  return endpoint_.submit(shorter, DCNT_EP_POST_READ);
}

DAT_RETURN RcService::post_atomic(device::Request& request,
                                  const DAT_RMR_TRIPLET* remote) noexcept {
  if (!endpoint_.adapter().limits().atomics) return kUnsupported;
  DAT_RETURN status = check_request(request, Direction::write, 1);
  if (status != kSuccess) return status;
  if (remote == nullptr || remote->virtual_address % kAtomicSize != 0) return bad_argument(5);
  if (request.length < kAtomicSize || is_shorter(*remote, kAtomicSize)) return kWrongLength;

  Segment result = *request.segments;
  device::Request exact = request;
  exact.segments = &result;
  exact.length = result.segment_length = kAtomicSize;
  set_target(exact, *remote);
  status = endpoint_.queue_pair_->post(exact);
  if (status == kSuccess) {
    ++endpoint_.fast_.counters[exact.opcode == device::Opcode::fetch_add ? DCNT_EP_POST_FETCH_ADD
                                                                         : DCNT_EP_POST_CMP_SWAP];
  }
  return status;
}

DAT_RETURN RcService::post_bind(device::Bind bind, std::uint32_t& key) noexcept {
  if (xrc_) return kUnsupported;
  if (!endpoint_.allows_unsignalled())
    bind.flags &= ~std::uint32_t{DAT_COMPLETION_UNSIGNALLED_FLAG};
  const DAT_RETURN status = is_accepting() ? endpoint_.wrong_state() : check_request_state();
  return status == kSuccess ? endpoint_.queue_pair_->post_bind(bind, key) : status;
}

}  // namespace dapple::core
