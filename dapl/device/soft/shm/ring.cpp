#include "device/soft/shm/ring.hpp"

#include "device/soft/shm/shared_file.hpp"

namespace dapple::device::soft {

bool RingWriter::make_room(std::uint32_t span, bool one_of_many) noexcept {
  // Every skip costs the reader one more line, so a ring in steady use gets at least this much.
  constexpr std::uint32_t kBusySize = 16 * 1024;
  constexpr std::uint32_t kGrowth = 4;

  // A reader that lies can only make us overwrite what it has not read.
  const std::uint64_t consumed = std::min(consumed_.load(std::memory_order_acquire), position_);
  const auto fits_lap = [&] { return offset() + span + kCacheLine <= lap_size_; };
  if (!fits_lap() && offset() < lap_size_ && lap_size_ < Ring::kCapacity) {
    const bool crowded =
        position_ - consumed > lap_size_ / 4 || span > lap_size_ / (one_of_many ? 4 : 16);
    if ((crowded || lap_size_ < kBusySize) &&
        populate_pages(memory_ + lap_size_, std::size_t{lap_size_} * (kGrowth - 1))) {
      lap_size_ *= kGrowth;
    }
  }
  // A record that is too long for a whole lap gains nothing by a skip.
  if (!fits_lap() && offset() != 0) skip();
  end_ = std::min(position_ - offset() + lap_size_, consumed + Ring::kCapacity);
  return position_ + span + kCacheLine <= end_;
}

bool RingWriter::would_take(std::uint32_t size) const noexcept {
  // A trim can leave us beyond the end of the lap.
  const std::uint64_t start = offset() < lap_size_ ? position_ : Ring::next_lap(position_);
  // The records' words and padding, and what a skip may waste.
  const std::uint32_t overhead = size / 32 + Ring::kMaxRecord;
  return start + size + overhead <= consumed_.load(std::memory_order_relaxed) + Ring::kCapacity;
}

void RingWriter::prefetch(std::uint32_t size) const noexcept {
  // In a shorter lap, the lines ahead may be those that the reader has yet to read.
  if (tuning.hand_back_lines || lap_size_ < 2 * size) return;
  std::uint32_t at = offset();
  for (std::size_t lines = size / kCacheLine; lines != 0; --lines) {
    at = at + kCacheLine < lap_size_ ? at + std::uint32_t{kCacheLine} : 0;
    prefetch_for_write(memory_ + at);
  }
}

void RingWriter::skip() noexcept {
  store_word(Ring::kSkip);
  stale_end_ = stale_end_ > offset() ? stale_end_ : payload_end_;
  payload_end_ = 0;
  position_ = Ring::next_lap(position_);
}

void RingWriter::trim() noexcept {
  if (lap_size_ == Ring::kQuietSize || consumed_.load(std::memory_order_acquire) != position_) {
    return;
  }
  // The reader goes on polling the line at our position, so that page stays.
  const std::uint32_t after = std::max(offset() + std::uint32_t{kCacheLine}, Ring::kQuietSize);
  if (offset() > Ring::kQuietSize) {
    release_pages(memory_ + Ring::kQuietSize, offset() - Ring::kQuietSize);
  }
  release_pages(memory_ + after, Ring::kCapacity - after);
  lap_size_ = Ring::kQuietSize;
  end_ = 0;
}

}  // namespace dapple::device::soft
