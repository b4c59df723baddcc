// Frames on their way into the ring.
#include "device/soft/shm/link.hpp"

namespace dapple::device::soft {

static_assert(sizeof(EagerRecord) + ShmLink::kMaxEager <= Ring::kMaxRecord);

[[gnu::hot]] DAT_RETURN ShmLink::post_send_fast(std::uint32_t length, const Segment& source,
                                                std::uint64_t cookie,
                                                std::uint32_t flags) noexcept {
  const auto size = static_cast<std::uint32_t>(sizeof(Header) + length);
  if (length > kMaxEager || !requester_.clear() || sending_frame() || !writer_.has_room(size) ||
      peer_advertises()) [[unlikely]] {
    return Link::post_send_fast(length, source, cookie, flags);
  }
  std::byte* record = writer_.record();
  // The reader is polling this line, so the stores to it come close together.
  copy_small(record + sizeof(Header), pointer_to(source.virtual_address), length);
  const std::uint8_t marks = frame_flags(flags) | (is_signalled(flags) ? Header::kWantsAck : 0);
  new (record) Header{FrameType::send, marks, 0, 0, length, responder_.done(), 0};
  publish(size);
  requester_.push_sent({cookie, length, flags, Opcode::send}, source);
  if (policy_.is_writing()) [[unlikely]] {
    take_eager_record();
    settle();
  }
  return DAT_SUCCESS;
}

Link::Route ShmLink::route(const Work& work, std::uint32_t& budget) noexcept {
  // What does not fit the ring needs its sender to go on polling, and a rendezvous does not.
  constexpr std::uint32_t kLeastForRoom = 24 * 1024;
  // With more requests than this outstanding, the sender is streaming, and will poll.
  constexpr std::uint32_t kShortBurst = 8;

  const Opcode opcode = work.ticket.opcode;
  if (opcode == Opcode::write || opcode == Opcode::read) {
    const Route direct = route_rdma(work, budget);
    if (direct != Route::stream) return direct;
  }
  const std::uint32_t length = work.ticket.length;
  // A rendezvous that fails is sent again, and an invalidation cannot be done twice.
  if (length <= kMaxEager || work.fetches() || opcode == Opcode::send_invalidate ||
      theirs_.can_attach.load(std::memory_order_relaxed) == 0) {
    return Route::stream;
  }
  if (!RendezvousAdvisor::covers(length) ||
      RendezvousAdvisor::advises_rendezvous(theirs_.advice.load(std::memory_order_relaxed),
                                            length)) {
    return Route::rendezvous;
  }
  if (length < kLeastForRoom || writer_.would_take(length)) return Route::stream;
  collect_acks();
  if (state().failed()) return Route::wait;
  return requester_.outstanding() <= kShortBurst ? Route::rendezvous : Route::stream;
}

bool ShmLink::write(Outgoing& frame, std::uint32_t budget) noexcept {
  // In at least this many pieces, the reader copies one while we copy the next.
  constexpr std::uint32_t kPieces = 4;
  const std::uint32_t piece = std::max(
      Ring::kQuietSize, frame.payload.remaining() / kPieces & ~std::uint32_t{kCacheLine - 1});
  unsigned records = 0;
  std::uint32_t copied = 0;
  for (; copied < budget && frame.pending(); ++records) {
    const Bytes head = frame.head();
    const auto head_size = static_cast<std::uint32_t>(head.size());
    const std::uint32_t payload =
        std::min({frame.payload.remaining(), piece, writer_.largest_record() - head_size});
    std::byte* record = reserve_record(head_size + payload);
    if (record == nullptr) break;
    copy_small(record, head.data(), head_size);
    frame.head_taken(head_size);
    frame.payload.gather(record + head_size, payload);
    writer_.publish(head_size + payload);
    copied += payload;
    // A sleeping reader can start on the first record while we copy the rest.
    if (records == 0) notify();
  }
  if (records != 1 || frame.pending()) notify();
  if (copied > kMaxEager && !frame.pending() && ++sent_since_receive_ == 1)
    writer_.prefetch(copied);
  return records != 0;
}

}  // namespace dapple::device::soft
