// Our own RDMA writes and reads on shared memory. Each takes the first way that is open:
//
//   1. loads and stores, if the memory came from dapple_mem_alloc;
//   2. an eager record in the ring, if it is small and the target is polling (see EagerPolicy);
//   3. cross-memory attach, if no earlier request is still in the ring. A target that is polling
//      shares the copying of a large one (see link_share.cpp);
//   4. a frame, as on TCP.
//
// Only the last needs the target to run, since an eager write that is not picked up is recalled.
// A write is eager only if every unacknowledged request is, so those are always the oldest.
#include "device/soft/shm/link.hpp"

namespace dapple::device::soft {
namespace {

// Bounds the work of one recall.
constexpr std::uint32_t kMostEagerWrites = 256;

Direction direction_of(Opcode opcode) {
  return opcode == Opcode::write ? Direction::write : Direction::read;
}

// Beyond these sizes, two copies through the ring take longer than one system call.
bool is_worth_the_ring(const Request& request) {
  // A page, and the header that an MPI library puts before it.
  constexpr std::uint32_t kLongestWrite = 4096 + 256;
  constexpr std::uint32_t kLongestRead = 1024;
  static_assert(kLongestWrite <= ShmLink::kMaxEager);
  return request.length - 1 < (request.opcode == Opcode::write ? kLongestWrite : kLongestRead);
}

std::uint32_t eager_record_size(std::uint32_t length) {
  return static_cast<std::uint32_t>(sizeof(EagerRecord)) + length;
}

}  // namespace

// Whatever else is wrong with a request, the direct way finds it without the target.
inline bool ShmLink::suits_ring(const Request& request) const noexcept {
  if (!is_worth_the_ring(request) || sending_frame() || !peer_->attachable() ||
      theirs_.polling.load(std::memory_order_relaxed) == 0) {
    return false;
  }
  return tuning.eager_rdma.value_or(policy_.mode() != EagerPolicy::Mode::direct) &&
         memory_.is_permitted_heap(direction_of(request.opcode), request.remote_address,
                                   request.length, request.remote_key);
}

// The ring must have room. Returns where the data goes.
inline std::byte* ShmLink::begin_eager_record(const Request& request, bool wants_ack) noexcept {
  std::byte* record = writer_.record();
  std::byte* data = record + sizeof(EagerRecord);
  const bool writing = request.opcode == Opcode::write;
  if (writing && request.segment_count == 1) {
    copy_small(data, pointer_to(request.segments->virtual_address), request.length);
  } else if (writing) {
    Cursor(request.segments, request.length).gather(data, request.length);
  }
  new (record) EagerRecord{writing ? EagerRecord::Type::write : EagerRecord::Type::read,
                           wants_ack ? Header::kWantsAck : std::uint8_t{0},
                           static_cast<std::uint16_t>(request.length),
                           responder_.done(),
                           request.remote_key,
                           EagerRecord::kNone,
                           request.remote_address};
  return data;
}

inline void ShmLink::write_eagerly(const Request& request) noexcept {
  constexpr std::uint32_t kWritesPerClockReading = 16;
  const bool attended = policy_.mode() == EagerPolicy::Mode::attended && !tuning.eager_rdma;
  const std::byte* data = begin_eager_record(request, !attended && is_signalled(request.flags));
  publish(eager_record_size(request.length));
  requester_.push_eager(request, data);
  ++eager_sent_;

  // A gap that this shows is too late for this write, but not for the next.
  if (attended || !policy_.is_writing() || sent_since_receive_ % kWritesPerClockReading == 1)
    policy_.note_time(Clock::now());
  policy_.note_eager();
  if (attended) {
    await_pickup(0);
  } else if (requester_.eager() == 1) {
    context_.poller.wake(*this);
    context_.poller.set_backstop(*this);
  } else {
    take_eager_record();
  }
  settle();
}

DAT_RETURN ShmLink::post_write_fast(const Segment& source, const DAT_RMR_TRIPLET& target,
                                    std::uint64_t cookie, std::uint32_t flags) noexcept {
  if (requester_.outstanding() == 0 && !state().failed() &&
      memory_.store(source, target.virtual_address, target.rmr_context)) {
    requester_.finish_unqueued({cookie, source.segment_length, flags, Opcode::write});
    return DAT_SUCCESS;
  }
  const Request request = plain_write(source, target, cookie, flags);
  if (requester_.clear() && requester_.only_eager() && requester_.eager() < kMostEagerWrites &&
      writer_.has_room(eager_record_size(request.length)) && suits_ring(request)) {
    write_eagerly(request);
    return DAT_SUCCESS;
  }
  return Link::post_write_fast(source, target, cookie, flags);
}

// The short way for a write that must follow a request that only the target can carry out. False
// if it must be queued instead.
bool ShmLink::write_in_frame(const Request& request) noexcept {
  const std::uint32_t size = static_cast<std::uint32_t>(sizeof(WriteHead)) + request.length;
  if (request.segment_count != 1 || request.length > kMaxEager || !requester_.clear() ||
      (request.flags & kInlineFlag) != 0 || sending_frame() || !writer_.has_room(size)) {
    return false;
  }
  std::byte* record = writer_.record();
  copy_small(record + sizeof(WriteHead), pointer_to(request.segments->virtual_address),
             request.length);
  const std::uint8_t marks = is_signalled(request.flags) ? Header::kWantsAck : 0;
  new (record) WriteHead{{FrameType::write, marks, 0, 0, request.length, responder_.done(), 0},
                         {request.remote_address, request.remote_key, 0}};
  publish(size);
  requester_.push_sent_write(request, *request.segments);
  take_eager_record();
  settle();
  return true;
}

DAT_RETURN ShmLink::post(const Request& request) noexcept {
  const bool writing = request.opcode == Opcode::write;
  if (!writing && request.opcode != Opcode::read) {
    if (peer_advertises() && place_send(request)) return DAT_SUCCESS;
    return Link::post(request);
  }
  if (!requester_.only_eager()) refresh();
  if (state().failed()) return Link::post(request);
  if (!requester_.only_eager()) {
    if (writing && write_in_frame(request)) return DAT_SUCCESS;
    return Link::post(request);
  }
  // Making room may show that the target has stopped polling.
  if (writing && suits_ring(request) && make_room_for_eager_write(request.length) &&
      suits_ring(request)) {
    write_eagerly(request);
    return DAT_SUCCESS;
  }
  await_pickup(0);
  if (requester_.outstanding() != 0 || state().failed() || request.length - 1 >= kLeastShared - 1) {
    return Link::post(request);
  }
  if (writing || !suits_ring(request) || !read_eagerly(request)) {
    note_direct(request);
    // Anything but plain success is left for the queued request to find again.
    if (state().failed() ||
        memory_.access(direction_of(request.opcode), Cursor(request.segments, request.length),
                       request.length, request.remote_address, request.remote_key, 0,
                       request.length) != AccessResult::done) {
      return Link::post(request);
    }
  }
  requester_.finish_unqueued(ticket_of(request));
  settle();
  return DAT_SUCCESS;
}

bool ShmLink::make_room_for_eager_write(std::uint32_t length) noexcept {
  const std::uint32_t size = eager_record_size(length);
  if (requester_.full() || requester_.eager() >= kMostEagerWrites) collect_acks();
  if (requester_.full() || requester_.eager() >= kMostEagerWrites ||
      reserve_record(size) == nullptr) {
    // The reader may have to pass a skip record first.
    notify();
    await_pickup(requester_.eager() / 2);
  }
  return requester_.clear() && !state().failed() && requester_.eager() < kMostEagerWrites &&
         reserve_record(size) != nullptr;
}

// False if the read is still to be done. A late answer does no harm: nobody looks at it.
bool ShmLink::read_eagerly(const Request& request) noexcept {
  const std::uint32_t size = eager_record_size(request.length);
  std::byte* record = reserve_record(size);
  if (record == nullptr) {
    notify();
    return false;
  }
  const std::byte* data = begin_eager_record(request, false);
  writer_.publish(size);
  notify();
  PickupTimer timer;
  const auto answer = EagerRecord::answer_in(record);
  while (answer.load(std::memory_order_acquire) == EagerRecord::kNone) {
    take_eager_record();
    if (state().failed()) return false;
    if (timer.waited(0) > EagerPolicy::kPostPatience) {
      policy_.note_miss();
      return false;
    }
  }
  if (answer.load(std::memory_order_relaxed) != EagerRecord::kData) return false;
  writer_.prefetch_next();
  policy_.note_eager();
  Cursor(request.segments, request.length).scatter(data, request.length);
  return true;
}

// Direct accesses never wake the target's link, so it would never learn that it is being polled.
void ShmLink::note_direct(const Request& request) noexcept {
  constexpr std::uint32_t kAccessesPerMark = 16;
  if (!is_worth_the_ring(request)) return;
  policy_.note_direct();
  if (direct_accesses_++ % kAccessesPerMark == 0 &&
      theirs_.polling.load(std::memory_order_relaxed) == 0 &&
      memory_.is_permitted_heap(direction_of(request.opcode), request.remote_address,
                                request.length, request.remote_key)) {
    peer_->mark(peer_bell_address_);
  }
}

// Returns when at most `most_left` eager writes are unacknowledged, having recalled them if the
// target is too slow. It gives up if the target is half way through one and waiting for a
// processor.
void ShmLink::await_pickup(std::uint32_t most_left) noexcept {
  if (requester_.eager() <= most_left || state().failed()) return;
  for (PickupTimer timer; requester_.eager() > most_left && !state().failed();) {
    take_eager_record();
    collect_acks();
    const std::chrono::nanoseconds waited = timer.waited(oldest_eager());
    if (waited > EagerPolicy::kPostPatience ||
        theirs_.polling.load(std::memory_order_relaxed) == 0) {
      return recall();
    }
  }
}

// What await_pickup does, for one poll in many. Returns whether it completed anything.
bool ShmLink::watch_pickup() noexcept {
  const std::uint32_t before = requester_.eager();
  const Clock::time_point now = Clock::now();
  policy_.note_poll(now, before != 0);
  context_.poller.postpone_backstops(now);
  if (before == 0 || state().failed()) return false;
  const std::chrono::nanoseconds waited = pickup_timer_.waited(oldest_eager(), now);
  if (waited == std::chrono::nanoseconds::zero()) return false;
  collect_acks();
  if (waited > EagerPolicy::kPollPatience && requester_.eager() == before) recall();
  settle();
  return requester_.eager() != before;
}

void ShmLink::on_alarm() noexcept {
  if (share_ && !state().closed()) context_.poller.rouse(*this);
  if (state().failed() || requester_.eager() == 0) return;
  // Whether the consumer has left them alone, rather than being in the middle of a stream.
  const bool unwatched = policy_.is_gap(Clock::now());
  collect_acks();
  collect_claims();
  if (unwatched && requester_.eager() != 0) policy_.note_stall();
  await_pickup(0);
  settle();
  if (!state().closed() && (requester_.has_unsent() || peer_end_)) context_.poller.rouse(*this);
}

void ShmLink::collect_claims() noexcept {
  requester_.acknowledge_eager(recaller_.placed(oldest_eager(), requester_.eager()));
}

void ShmLink::recall() noexcept {
  const std::uint32_t count = requester_.eager();
  // Without cross-memory attach, they are the target's to place after all.
  if (count == 0 || state().failed() || !peer_->attachable()) return;
  const std::uint64_t first = oldest_eager();
  const std::optional<std::uint32_t> placed = recaller_.lock(first, count);
  if (placed != count) policy_.note_miss();

  std::uint32_t landed = placed.value_or(0);
  AccessResult result = AccessResult::done;
  if (placed) {
    while (landed < count) {
      const Work& work = requester_.eager_write(landed);
      const std::uint32_t length = work.ticket.length;
      result = memory_.access(Direction::write, work.cursor(), length, work.remote_address,
                              work.remote_key, 0, length);
      if (result != AccessResult::done) break;
      ++landed;
    }
    // Nothing may land after a write that has failed, so the target then stays shut out. It waits
    // at that record until it sees the link end.
    const bool fatal = result == AccessResult::denied || result == AccessResult::unmapped;
    if (!fatal) recaller_.unlock(first + landed);
  }
  notify();
  requester_.acknowledge_eager(landed);
  on_failed_access(result);
  if (landed == count) return;
  context_.poller.wake(*this);
  context_.poller.set_alarm(*this);
}

Link::Route ShmLink::route_rdma(const Work& work, std::uint32_t& budget) noexcept {
  // Going straight to memory must not overtake what is still in the ring.
  const bool can_catch_up = requester_.in_flight() == requester_.eager() && peer_->attachable();
  if (can_catch_up) await_pickup(0);
  if (state().failed()) return Route::wait;
  if (!requester_.has_unacknowledged()) return access_directly(work, budget);
  const bool waits = can_catch_up || work.ticket.opcode == Opcode::read;
  return waits && peer_->attachable() ? Route::wait : Route::stream;
}

Link::Route ShmLink::access_directly(const Work& work, std::uint32_t& budget) noexcept {
  // A smaller step is not worth its system call.
  constexpr std::uint32_t kLeastStep = 64 * 1024;
  const std::uint32_t length = work.ticket.length;
  if (length == 0) return Route::done;
  if (share_) {
    const bool forbidden = share_->forbidden;
    if (!settle_share()) return Route::wait;
    if (forbidden) {
      direct_offset_ = 0;
      return Route::stream;
    }
  }
  const Direction direction = direction_of(work.ticket.opcode);
  const std::uint32_t offset = std::exchange(direct_offset_, 0);
  // The last word is never divided between steps, nor shared.
  const std::uint32_t left = length - offset;
  const std::uint32_t step = std::max(budget, kLeastStep);
  std::uint32_t size = left < step + kMaxLastWord ? left : step;
  if (suits_sharing(direction, work.segment_count, work.remote_address + offset, left,
                    work.remote_key)) {
    const std::uint32_t both = std::min({left - kMaxLastWord, 2 * step, kPostBudget});
    size = offer_share(work, offset, offset + both) - offset;
  }
  Cursor local = work.cursor();
  local.skip(offset);
  const AccessResult result =
      memory_.access(direction, local, size, work.remote_address, work.remote_key, offset, length);
  if (result == AccessResult::forbidden) {
    // The frame must not start while the target is copying.
    if (!share_) return Route::stream;
    share_->forbidden = true;
    return Route::partly_done;
  }
  if (result != AccessResult::done) {
    on_failed_access(result);
    return Route::wait;
  }
  budget -= std::min(budget, size);
  if (size == left) return Route::done;
  direct_offset_ = offset + size;
  return Route::partly_done;
}

void ShmLink::on_failed_access(AccessResult result) noexcept {
  if (result == AccessResult::denied) {
    fail(Fault::reported(DAT_DTO_ERR_REMOTE_ACCESS));
  } else if (result == AccessResult::unmapped) {
    fail(Fault::ours(kUnmapped, DAT_DTO_ERR_REMOTE_RESPONDER));
  } else if (result == AccessResult::ended) {
    note_peer_end();
  }
}

}  // namespace dapple::device::soft
