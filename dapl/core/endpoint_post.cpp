// An endpoint's data path. Nothing here throws, and only a receive that is held allocates.
#include <algorithm>
#include <array>

#include "core/adapter.hpp"
#include "core/address_handle.hpp"
#include "core/endpoint.hpp"

namespace dapple::core {
namespace {

constexpr std::uint32_t kAtomicSize = 8;
constexpr DAT_RETURN kWrongLength = failure(DAT_LENGTH_ERROR);

void aim(device::Request& request, const DAT_RMR_TRIPLET& remote) {
  request.remote_address = remote.virtual_address;
  request.remote_key = remote.rmr_context;
}

}  // namespace

DAT_RETURN Endpoint::not_datagram() const noexcept {
  return adapter().limits().datagrams ? bad_handle(DAT_INVALID_HANDLE_EP) : kUnsupported;
}

DAT_RETURN Endpoint::check_request_state() const noexcept {
  if (datagram_) return bad_handle(DAT_INVALID_HANDLE_EP);
  if (connected() || phase_ == Phase::disconnected) return kSuccess;
  // On these a message can overtake the peer's ready message, and the consumer may answer it.
  const device::Transport transport = adapter().limits().transport;
  const bool early =
      transport == device::Transport::infiniband || transport == device::Transport::roce;
  return early && phase_ == Phase::accepting ? kSuccess : wrong_state();
}

DAT_RETURN Endpoint::check_request(device::Request& request, Direction direction,
                                   std::uint32_t max_segments) noexcept {
  if ((request.flags & ~kAllCompletionFlags) != 0) return bad_argument(5);
  RegionCache& cache = direction == Direction::read ? fast_.sources : read_buffers_;
  if (request.segment_count == 1 && request.segments != nullptr &&
      cache.covers(*request.segments)) {
    request.length = request.segments->segment_length;
    return kSuccess;
  }
  if (const DAT_RETURN status = check_request_state(); status != kSuccess) return status;
  if (request.segment_count > max_segments) return bad_argument(2);
  std::uint64_t length = 0;
  const DAT_RETURN status = adapter().memory().check(
      *setup_.zone, request.segments, request.segment_count, direction, &cache, length);
  if (status != kSuccess) return status;
  if (length > adapter().limits().max_message_size) return kWrongLength;
  request.length = static_cast<std::uint32_t>(length);
  return kSuccess;
}

DAT_RETURN Endpoint::post_send(device::Request& request) noexcept {
  if (request.opcode == device::Opcode::send_invalidate && adapter().limits().max_windows == 0) {
    return kUnsupported;
  }
  DAT_RETURN status = check_request(request, Direction::read, max_send_segments_);
  if (status != kSuccess) return status;
  if (request.opcode != device::Opcode::send || request.segment_count != 1) {
    return submit(request, DCNT_EP_POST_SEND);
  }
  status =
      queue_pair_->post_send_fast(request.length, *request.segments, request.cookie, request.flags);
  if (status != kSuccess) return queue_pair_->undo_post(request.opcode, status);
  fast_.count(DCNT_EP_POST_SEND, request.length);
  return kSuccess;
}

DAT_RETURN Endpoint::post_write(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept {
  const DAT_RETURN status = check_request(request, Direction::read, max_rdma_segments_);
  if (status != kSuccess) return status;
  if (remote == nullptr) return bad_argument(5);
  if (request.length > remote->segment_length) return kWrongLength;
  aim(request, *remote);
  return submit(request, request.opcode == device::Opcode::write ? DCNT_EP_POST_WRITE
                                                                 : DCNT_EP_POST_WRITE_IMM);
}

DAT_RETURN Endpoint::post_read(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept {
  const DAT_RETURN status = check_request(request, Direction::write, max_rdma_segments_);
  if (status != kSuccess) return status;
  if (remote == nullptr) return bad_argument(5);
  if (request.length < remote->segment_length) return kWrongLength;
  aim(request, *remote);
  if (request.length == remote->segment_length) return submit(request, DCNT_EP_POST_READ);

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
  return submit(shorter, DCNT_EP_POST_READ);
}

DAT_RETURN Endpoint::post_atomic(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept {
  if (!adapter().limits().atomics) return kUnsupported;
  DAT_RETURN status = check_request(request, Direction::write, 1);
  if (status != kSuccess) return status;
  if (remote == nullptr || remote->virtual_address % kAtomicSize != 0) return bad_argument(5);
  if (request.length < kAtomicSize || remote->segment_length < kAtomicSize) return kWrongLength;

  Segment result = *request.segments;
  device::Request exact = request;
  exact.segments = &result;
  exact.length = result.segment_length = kAtomicSize;
  aim(exact, *remote);
  status = queue_pair_->post(exact);
  if (status == kSuccess) {
    ++fast_.counters[exact.opcode == device::Opcode::fetch_add ? DCNT_EP_POST_FETCH_ADD
                                                               : DCNT_EP_POST_CMP_SWAP];
  }
  return status;
}

DAT_RETURN Endpoint::post_bind(const device::Bind& bind, std::uint32_t& key) noexcept {
  const DAT_RETURN status = phase_ == Phase::accepting ? wrong_state() : check_request_state();
  return status == kSuccess ? queue_pair_->post_bind(bind, key) : status;
}

AddressHandle* Endpoint::find_destination(const DAT_IB_ADDR_HANDLE* address) const noexcept {
  auto* found = address == nullptr ? nullptr : find<AddressHandle>(address->ah);
  return found != nullptr && found->zone() == zone() ? found : nullptr;
}

DAT_RETURN Endpoint::address_datagram(device::Request& request,
                                      const DAT_IB_ADDR_HANDLE* address) noexcept {
  if (!datagram_) return not_datagram();
  if (address == nullptr) return bad_argument(4);
  const AddressHandle* destination = find_destination(address);
  if (destination == nullptr) return bad_handle(DAT_INVALID_HANDLE4);
  last_destination_ = destination->handle();
  request.destination = &destination->device();
  request.remote_key = address->qpn;
  return kSuccess;
}

DAT_RETURN Endpoint::post_datagram(device::Request& request,
                                   const DAT_IB_ADDR_HANDLE* address) noexcept {
  DAT_RETURN status = address_datagram(request, address);
  if (status != kSuccess) return status;
  if ((request.flags & ~kAllCompletionFlags) != 0) return bad_argument(6);
  std::uint64_t length = 0;
  if (request.segment_count == 1 && request.segments != nullptr &&
      datagram_sources_.covers(*request.segments)) {
    length = request.segments->segment_length;
  } else {
    if (request.segment_count > max_send_segments_) return bad_argument(2);
    status = adapter().memory().check(*setup_.zone, request.segments, request.segment_count,
                                      Direction::read, &datagram_sources_, length);
    if (status != kSuccess) return status;
  }
  if (length > mtu_) return kWrongLength;
  request.length = static_cast<std::uint32_t>(length);
  return submit(request, DCNT_EP_POST_SEND_UD);
}

DAT_RETURN Endpoint::inject(const void* data, std::uint32_t size, const DAT_IB_ADDR_HANDLE* address,
                            const std::uint32_t* immediate) noexcept {
  const device::Attributes& limits = adapter().limits();
  if (limits.max_inject == 0) return kUnsupported;
  const Segment segment{reinterpret_cast<std::uintptr_t>(data), size, 0};
  device::Request request{};
  request.opcode = immediate == nullptr ? device::Opcode::send : device::Opcode::send_immediate;
  request.flags = device::kInjectFlag | DAT_COMPLETION_SUPPRESS_FLAG;
  request.segments = &segment;
  request.segment_count = 1;
  request.length = size;
  if (immediate != nullptr) request.immediate = *immediate;

  if (!datagram_ && address != nullptr) return bad_argument(4);
  const DAT_RETURN status = datagram_ ? address_datagram(request, address) : check_request_state();
  if (status != kSuccess) return status;
  if (size > limits.max_inject || (datagram_ && size > limits.mtu)) return kWrongLength;
  if (data == nullptr && size != 0) return bad_argument(2);
  return submit(request, datagram_ ? DCNT_EP_POST_SEND_UD : DCNT_EP_POST_SEND);
}

DAT_RETURN Endpoint::post_receive(const Segment* segments, std::uint32_t segment_count,
                                  std::uint64_t cookie) noexcept {
  if (setup_.shared_queue) return bad_state(DAT_INVALID_STATE_SRQ_IN_USE);
  if (!setup_.zone) return bad_state(DAT_INVALID_STATE_EP_PZ);
  if (segment_count > max_receive_segments_) return bad_argument(2);
  RegionCache* cache = holds_receives() || has_watermark() ? nullptr : &fast_.receive_buffers;
  std::uint64_t length = 0;
  DAT_RETURN status = adapter().memory().check(*setup_.zone, segments, segment_count,
                                               Direction::write, cache, length);
  if (status != kSuccess) return status;
  status = holds_receives() ? hold_receive(segments, segment_count, cookie)
                            : queue_pair_->post_receive(segments, segment_count, cookie);
  if (status == kSuccess) fast_.count(DCNT_EP_POST_RECV, length);
  check_watermarks();
  return status;
}

DAT_RETURN Endpoint::hold_receive(const Segment* segments, std::uint32_t segment_count,
                                  std::uint64_t cookie) noexcept {
  const auto depth = static_cast<std::size_t>(std::max(setup_.attributes.max_recv_dtos, 1));
  if (held_receives_.size() >= depth) return device::kQueueFull;
  const std::size_t segments_before = held_segments_.size();
  try {
    held_segments_.insert(held_segments_.end(), segments, segments + segment_count);
    held_receives_.push_back({cookie, segment_count});
  } catch (const std::bad_alloc&) {
    held_segments_.resize(segments_before);
    return kNoMemory;
  }
  return kSuccess;
}

void Endpoint::hand_over_receives() {
  fail_held_receives(held_receives_.size());
  const Segment* segments = held_segments_.data();
  for (const HeldReceive& receive : held_receives_) {
    const DAT_RETURN status =
        queue_pair_->post_receive(segments, receive.segment_count, receive.cookie);
    if (status != kSuccess) throw Error(status, "the device refused the endpoint's receives");
    segments += receive.segment_count;
  }
}

void Endpoint::fail_held_receives(std::size_t keep) noexcept {
  std::size_t kept = 0;
  Segment* kept_end = held_segments_.data();
  const Segment* segments = held_segments_.data();
  for (const HeldReceive receive : held_receives_) {
    const Segment* first = std::exchange(segments, segments + receive.segment_count);
    std::uint64_t length = 0;
    if (kept < keep && setup_.zone &&
        adapter().memory().check(*setup_.zone, first, receive.segment_count, Direction::write,
                                 nullptr, length) == kSuccess) {
      held_receives_[kept++] = receive;
      for (; first != segments; ++first) *kept_end++ = *first;
    } else if (setup_.receives) {
      device::Completion& completion = setup_.receives->next();
      completion = {};
      completion.owner = handle();
      completion.cookie = receive.cookie;
      completion.opcode = device::Opcode::receive;
      completion.status = kept < keep ? DAT_DTO_ERR_LOCAL_PROTECTION : DAT_DTO_ERR_FLUSHED;
      setup_.receives->commit();
    }
  }
  held_receives_.resize(kept);
  held_segments_.resize(static_cast<std::size_t>(kept_end - held_segments_.data()));
}

}  // namespace dapple::core
