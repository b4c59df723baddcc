// A ring of records in shared memory, with one writer and one reader.
//
// A record starts on a cache line with a word that holds its size and its number, stored last. The
// reader polls that word, so a small message moves one line and nothing else. Positions count on
// for ever; a skip record jumps to the start of the next lap. The writer skips early, and so keeps
// a quiet ring within its first page, until traffic gives it reason to use more.
//
//   0        4      8
//   | number | size | `size` bytes ... | padding to a cache line |      in the host's byte order
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/assert.hpp"
#include "device/soft/cursor.hpp"
#include "device/soft/limits.hpp"
#include "device/soft/shm/segment_layout.hpp"
#include "device/soft/tuning.hpp"

namespace dapple::device::soft {

struct Ring {
  static constexpr std::uint32_t kCapacity = 256 * 1024;
  static constexpr std::uint32_t kQuietSize = 4096;
  static constexpr std::uint32_t kWordSize = sizeof(std::uint64_t);
  // The line after a record must exist too, for the next word.
  static constexpr std::uint32_t kMaxQuietRecord = kQuietSize - kCacheLine - kWordSize;
  // Processors copy pieces this large about twice as quickly as single pages.
  static constexpr std::uint32_t kMaxRecord =
      4 * kQuietSize + std::uint32_t{kCacheLine} - kWordSize;
  static constexpr std::uint32_t kSkip = 0xffff'ffff;
  // Numbers are odd, so that fresh memory never holds one.
  static constexpr std::uint32_t kFirstNumber = 1;
  static constexpr std::uint32_t kNumberStep = 2;

  static constexpr std::uint32_t span_of(std::uint32_t size) {
    return (kWordSize + size + kCacheLine - 1) & ~std::uint32_t{kCacheLine - 1};
  }
  static constexpr std::uint64_t next_lap(std::uint64_t position) {
    return (position / kCapacity + 1) * kCapacity;
  }
  static std::atomic_ref<std::uint64_t> word_at(std::byte* place) {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(place));
  }
};
static_assert(kLayoutVersion == 5 && Ring::kCapacity == 262'144 && Ring::kWordSize == 8 &&
              Ring::kMaxRecord == 16'440 && Ring::span_of(56) == 64 && Ring::span_of(57) == 128);

// A record's bytes. The writer can still change them, so check only a copy.
using Record = std::span<std::byte>;

class RingWriter {
 public:
  // `consumed` is the reader's position, as it publishes it.
  RingWriter(std::byte* memory, const std::atomic<std::uint64_t>& consumed)
      : memory_(memory), consumed_(consumed) {}

  // Room for a record, or null. Up to largest_record() bytes always fit an empty ring. A null may
  // have followed a skip record, which the reader must be told of like any other. A ring that
  // is `one_of_many` in use is slower to grow, so that they all fit in the cache.
  std::byte* reserve(std::uint32_t size, bool one_of_many = false) noexcept {
    return has_room(size) || make_room(Ring::span_of(size), one_of_many) ? record() : nullptr;
  }
  [[nodiscard]] std::uint32_t largest_record() const noexcept {
    return lap_size_ > 2 * Ring::kMaxRecord ? Ring::kMaxRecord : Ring::kMaxQuietRecord;
  }
  // Whether this many bytes, in as many records as they need, would fit without the reader's help.
  [[nodiscard]] bool would_take(std::uint32_t size) const noexcept;
  // The two halves of reserve(), for when the room is already known.
  [[nodiscard]] bool has_room(std::uint32_t size) const noexcept {
    return position_ + Ring::span_of(size) + kCacheLine <= end_;
  }
  [[nodiscard]] std::byte* record() const noexcept { return memory_ + offset() + Ring::kWordSize; }

  [[gnu::always_inline]] void publish(std::uint32_t size) noexcept {
    DAPPLE_ASSERT(size != 0 && size <= Ring::kMaxRecord && has_room(size));
    const std::uint32_t span = Ring::span_of(size);
    const std::uint32_t next = offset() + span;
    if (next < stale_end_) clear_if_forged(Ring::word_at(memory_ + next));
    store_word(size);
    position_ += span;
    if (span != kCacheLine) payload_end_ = next;
  }

  // Takes ownership of the lines that the next record will need, if it is like the last, of `size`
  // bytes. That one was the `first` since we heard from the peer, or else part of a stream.
  [[gnu::always_inline]] void prepare_next(std::uint32_t size, bool first) const noexcept {
    constexpr std::uint32_t kStreamDistance = 4 * kCacheLine;
    // In a stream, beyond this the prefetches take longer than they save.
    constexpr std::uint32_t kMostPrefetched = 3 * 1024;
    std::byte* next = memory_ + offset();
    const std::uint32_t span = Ring::span_of(size);
    if (span == kCacheLine) {
      if (!first && position_ + kStreamDistance < end_) prefetch_for_write(next + kStreamDistance);
      return;
    }
    if (position_ + span >= end_) return;
    // The first line is left out, since the reader is polling it.
    if (first && tuning.hand_back_lines) {
      // These hold up whatever is stored next, so they are not for a stream.
      for (std::uint32_t at = kCacheLine; at < span; at += kCacheLine) {
        Ring::word_at(next + at).store(0, std::memory_order_relaxed);
      }
    } else if (first || size <= kMostPrefetched) {
      for (std::uint32_t at = kCacheLine; at < span; at += kCacheLine)
        prefetch_for_write(next + at);
    }
  }
  // The same for a message of many records in a conversation, while its answer is on the way.
  void prefetch(std::uint32_t size) const noexcept;
  // The reader tends to fetch the line after the one that it polls, so that is taken back too.
  void prefetch_next() const noexcept {
    prefetch_for_write(memory_ + offset());
    if (payload_end_ == offset()) prefetch_for_write(memory_ + offset() + kCacheLine);
  }

  [[nodiscard]] std::uint64_t position() const { return position_; }

  // Shrinks an empty ring to its first page.
  void trim() noexcept;

 private:
  [[nodiscard]] std::uint32_t offset() const {
    return static_cast<std::uint32_t>(position_ % Ring::kCapacity);
  }
  void store_word(std::uint32_t size) noexcept {
    Ring::word_at(memory_ + offset())
        .store(std::uint64_t{size} << 32 | number_, std::memory_order_release);
    number_ += Ring::kNumberStep;
  }
  // An earlier lap's payload could pass for the next record's word. Clearing it regardless would
  // take one more line from the reader.
  void clear_if_forged(std::atomic_ref<std::uint64_t> word) const noexcept {
    const auto number = static_cast<std::uint32_t>(word.load(std::memory_order_relaxed));
    if (number == number_ + Ring::kNumberStep) word.store(0, std::memory_order_relaxed);
  }
  bool make_room(std::uint32_t span, bool one_of_many) noexcept;
  void skip() noexcept;

  std::byte* memory_;
  const std::atomic<std::uint64_t>& consumed_;
  std::uint64_t position_ = 0;
  std::uint64_t end_ = Ring::kQuietSize;  // known to be free, and within this lap
  std::uint32_t number_ = Ring::kFirstNumber;
  std::uint32_t lap_size_ = Ring::kQuietSize;
  std::uint32_t stale_end_ = 0;    // lines below it may start with an earlier lap's payload
  std::uint32_t payload_end_ = 0;  // the same, for this lap
};

class RingReader {
 public:
  explicit RingReader(std::byte* memory) : memory_(memory) {}

  [[nodiscard]] bool is_record_ready() const noexcept {
    return static_cast<std::uint32_t>(load_word()) == number_;
  }
  [[nodiscard]] bool has_news() const noexcept { return !unread_.empty() || is_record_ready(); }

  // The next record, left where it is, or nothing. Only while between_records().
  [[gnu::always_inline]] Record front() noexcept {
    for (;;) {
      const std::uint64_t word = load_word();
      if (static_cast<std::uint32_t>(word) != number_) return {};
      const auto size = static_cast<std::uint32_t>(word >> 32);
      const std::uint64_t offset = position_ % Ring::kCapacity;
      if (fits(offset, size)) [[likely]] {
        return {memory_ + offset + Ring::kWordSize, size};
      }
      // Two skips never follow each other, which also ends this loop.
      corrupt_ = size != Ring::kSkip || offset == 0;
      if (corrupt_) return {};
      number_ += Ring::kNumberStep;
      position_ = Ring::next_lap(position_);
    }
  }
  // Passes front(). If it `may_hand_back` the lines, and that helps, it first makes them ours alone
  // by writing to them, so that the writer's prefetches work.
  [[gnu::always_inline]] void pop(Record record, bool may_hand_back) noexcept {
    const std::uint32_t span = Ring::span_of(static_cast<std::uint32_t>(record.size()));
    for (std::uint32_t at = 0; tuning.hand_back_lines && may_hand_back && at < span;
         at += kCacheLine) {
      Ring::word_at(record.data() - Ring::kWordSize + at).store(0, std::memory_order_relaxed);
    }
    number_ += Ring::kNumberStep;
    position_ += span;
  }
  [[nodiscard]] bool between_records() const { return unread_.empty() && !corrupt_; }
  void prefetch_ahead() const noexcept {
    constexpr std::uint32_t kDistance = 8 * kCacheLine;
    prefetch_for_read(memory_ + position_ % Ring::kCapacity + kDistance);
  }

  // The ring as a stream: what is left of the current record, or else all of the next.
  Bytes peek() noexcept {
    if (between_records()) {
      unread_ = front();
      record_span_ = Ring::span_of(static_cast<std::uint32_t>(unread_.size()));
    }
    return unread_;
  }
  void consume(std::size_t size) noexcept {
    DAPPLE_ASSERT(size != 0 && size <= unread_.size());
    unread_ = unread_.subspan(size);
    if (!unread_.empty()) return;
    number_ += Ring::kNumberStep;
    position_ += record_span_;
  }

  [[nodiscard]] std::uint64_t position() const { return position_; }
  [[nodiscard]] bool corrupt() const { return corrupt_; }

 private:
  [[nodiscard]] std::uint64_t load_word() const noexcept {
    return Ring::word_at(memory_ + position_ % Ring::kCapacity).load(std::memory_order_acquire);
  }

  static bool fits(std::uint64_t offset, std::uint32_t size) noexcept {
    return size - 1 < Ring::kMaxRecord && offset + Ring::span_of(size) < Ring::kCapacity;
  }

  std::byte* memory_;
  std::uint64_t position_ = 0;
  std::uint32_t record_span_ = 0;
  Bytes unread_;
  std::uint32_t number_ = Ring::kFirstNumber;
  bool corrupt_ = false;
};

}  // namespace dapple::device::soft
