#include "device/soft/shm/rendezvous.hpp"

namespace dapple::device::soft {
namespace {

constexpr std::uint32_t kMaxChunk = 2 * kPollBudget;
constexpr std::uint32_t kChunkAlignment = 4096;
constexpr unsigned kBackShift = 16;
constexpr std::uint32_t kFrontMask = (1U << kBackShift) - 1;
static_assert(kMaxMessage / kMaxChunk <= kFrontMask);

// The receiver starts first and finishes last, so it takes a little over half.
constexpr std::uint32_t kHeadStart = 2048;

// How both sides divide all of a message but its last word, which travels in the frame.
class Chunks {
 public:
  explicit Chunks(std::uint32_t length)
      : body_(length - kMaxLastWord),
        size_(
            std::min(static_cast<std::uint32_t>(round_up(body_ / 2 + kHeadStart, kChunkAlignment)),
                     kMaxChunk)) {}

  [[nodiscard]] std::uint32_t size() const { return size_; }
  [[nodiscard]] std::uint32_t count() const { return (body_ + size_ - 1) / size_; }

  AccessResult copy(PeerMemory& memory, Direction direction, Cursor local, Cursor remote,
                    std::uint32_t index) const {
    const std::uint32_t offset = index * size_;
    local.skip(offset);
    remote.skip(offset);
    return memory.copy(direction, local, remote, std::min(size_, body_ - offset));
  }

 private:
  std::uint32_t body_;
  std::uint32_t size_;
};

bool any_unclaimed(std::uint32_t range) { return (range & kFrontMask) < range >> kBackShift; }

}  // namespace

bool Rendezvous::start(const Frame& frame, std::span<const Segment> destination,
                       std::uint32_t request) noexcept {
  chunks_ = Chunks(frame.header.length).count();
  claimed_ = 1;
  copied_ = 0;
  result_ = AccessResult::done;
  offer_.request = request;
  offer_.segment_count = static_cast<std::uint32_t>(destination.size());
  copy_segments(offer_.destination.data(), destination.data(),
                static_cast<std::uint32_t>(destination.size()));
  offer_.helped.store(0, std::memory_order_relaxed);
  offer_.spoiled.store(0, std::memory_order_relaxed);
  offer_.unclaimed.store(chunks_ << kBackShift | claimed_, std::memory_order_release);
  return frame.header.length >= kMaxChunk;
}

bool Rendezvous::claim() noexcept {
  std::uint32_t range = offer_.unclaimed.load(std::memory_order_relaxed);
  while (claimed_ < chunks_ && any_unclaimed(range)) {
    if (offer_.unclaimed.compare_exchange_strong(range, range + 1)) {
      ++claimed_;
      return true;
    }
  }
  return false;
}

bool Rendezvous::step(const Frame& frame, const RecvScatter& scatter) noexcept {
  const Chunks chunks(frame.header.length);
  const Cursor source(frame.source.data(), frame.header.length);
  std::uint32_t bytes = 0;
  for (; bytes < kPollBudget && (copied_ != claimed_ || claim()); bytes += chunks.size()) {
    // After a failure the rest are claimed all the same, to bring the sender to a stop.
    if (result_ == AccessResult::done) {
      result_ = chunks.copy(memory_, Direction::read, scatter.body(), source, copied_);
    }
    ++copied_;
  }
  return bytes != 0;
}

std::optional<AccessResult> Rendezvous::outcome() const noexcept {
  if (result_ == AccessResult::ended) return result_;
  if (copied_ + offer_.helped.load(std::memory_order_acquire) < chunks_) return std::nullopt;
  const bool spoiled = offer_.spoiled.load(std::memory_order_relaxed) != 0;
  return result_ == AccessResult::done && spoiled ? AccessResult::forbidden : result_;
}

bool RendezvousHelper::copy_chunk(const Requester& requester) noexcept {
  std::uint32_t range = offer_.unclaimed.load(std::memory_order_relaxed);
  if (result_ != AccessResult::done || !any_unclaimed(range) ||
      !offer_.unclaimed.compare_exchange_strong(range, range - (1U << kBackShift))) {
    return false;
  }
  // The offer stands until this chunk is accounted for. Only our copy of it can be trusted.
  const std::uint32_t index = (range >> kBackShift) - 1;
  const Work* work = requester.rendezvous(offer_.request);
  const std::uint32_t count = std::min(std::atomic_ref(offer_.segment_count).load(), kMaxSegments);
  std::array<Segment, kMaxSegments> destination;
  copy_segments(destination.data(), offer_.destination.data(), count);

  result_ = AccessResult::denied;
  if (work != nullptr) {
    const std::uint32_t length = work->ticket.length;
    const Chunks chunks(length);
    if (index < chunks.count() && total_length(destination.data(), count) >= length) {
      result_ = chunks.copy(memory_, Direction::write, work->cursor(),
                            Cursor(destination.data(), length), index);
    }
  }
  if (result_ != AccessResult::done) offer_.spoiled.store(1, std::memory_order_relaxed);
  offer_.helped.fetch_add(1, std::memory_order_release);
  return true;
}

}  // namespace dapple::device::soft
