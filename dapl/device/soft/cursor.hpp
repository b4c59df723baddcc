// Copying to and from scatter/gather lists.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "device/device.hpp"
#include "device/soft/tuning.hpp"

namespace dapple::device::soft {

using Bytes = std::span<const std::byte>;

inline std::byte* pointer_to(std::uint64_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline std::uint64_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

inline constexpr std::uint32_t kMaxLastWord = 8;

// Programs spin on the end of a message, as a byte or as an aligned word, so that goes last and in
// one piece.
[[gnu::always_inline]] inline std::uint32_t last_word_size(std::uint64_t address,
                                                           std::uint32_t size) {
  const std::uint64_t end = address + size;
  if (size >= 8 && end % 8 == 0) return 8;
  if (size >= 4 && end % 4 == 0) return 4;
  return size >= 2 && end % 2 == 0 ? 2 : std::min(size, 1U);
}

template <typename Word>
[[gnu::always_inline]] inline void store_word(std::byte* to, const std::byte* from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  std::atomic_ref(*reinterpret_cast<Word*>(to)).store(word, std::memory_order_release);
}

// Copies between kWidth and twice that many bytes, as two moves that may overlap.
template <std::uint32_t kWidth>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from,
                                             std::uint32_t size) {
  std::memcpy(to, from, kWidth);
  std::memcpy(to + size - kWidth, from + size - kWidth, kWidth);
}

// memcpy, in pieces too short for `rep movsb` where that would be slow.
[[gnu::hot]] [[gnu::noinline]] inline void copy_long(std::byte* to, const std::byte* from,
                                                     std::size_t size) {
  // Below the size at which the C library turns to that instruction.
  constexpr std::size_t kPiece = 2048;
  const bool aliased = is_aliased_copy(to, from);
  // Unknown to the compiler, which would otherwise choose the same instruction itself.
  static const volatile std::size_t piece = kPiece;
  for (; aliased && size > kPiece; to += kPiece, from += kPiece, size -= kPiece) {
    std::memcpy(to, from, piece);
  }
  std::memcpy(to, from, size);
}

// memcpy, without the call for a cache line or less.
[[gnu::always_inline]] inline void copy_small(std::byte* to, const std::byte* from,
                                              std::uint32_t size) {
  if (size > 16) {
    if (size > 64) {
      copy_long(to, from, size);
    } else if (size > 32) {
      copy_ends<32>(to, from, size);
    } else {
      copy_ends<16>(to, from, size);
    }
  } else if (size >= 8) {
    copy_ends<8>(to, from, size);
  } else if (size >= 4) {
    copy_ends<4>(to, from, size);
  } else if (size >= 2) {
    copy_ends<2>(to, from, size);
  } else if (size == 1) {
    *to = *from;
  }
}

// `size` is what last_word_size gave.
[[gnu::always_inline]] inline void place_last_word(std::byte* to, const std::byte* from,
                                                   std::uint32_t size) {
  if (size == 8) {
    store_word<std::uint64_t>(to, from);
  } else if (size == 4) {
    store_word<std::uint32_t>(to, from);
  } else if (size == 2) {
    store_word<std::uint16_t>(to, from);
  } else if (size == 1) {
    store_word<std::uint8_t>(to, from);
  }
}

// memcpy, with the last word last.
[[gnu::always_inline]] inline void place(std::byte* to, const std::byte* from, std::uint32_t size) {
  const std::uint32_t last = last_word_size(address_of(to), size);
  const std::uint32_t body = size - last;
  if (body != 0) copy_small(to, from, body);
  place_last_word(to + body, from + body, last);
}

inline std::uint64_t total_length(const Segment* segments, std::uint32_t count) {
  std::uint64_t total = 0;
  for (std::uint32_t i = 0; i < count; ++i) total += segments[i].segment_length;
  return total;
}

inline bool names_key(const Segment* segments, std::uint32_t count, std::uint32_t key) {
  return std::any_of(segments, segments + count, [key](const Segment& segment) {
    return segment.segment_length != 0 && segment.lmr_context == key;
  });
}

// A position in a list of segments that holds at least `size` bytes. No call may go past them.
class Cursor {
 public:
  Cursor() = default;
  Cursor(const Segment* segments, std::uint32_t size) : segment_(segments), remaining_(size) {}

  [[nodiscard]] std::uint32_t remaining() const { return remaining_; }

  void gather(std::byte* to, std::uint32_t size) {
    walk(size, [&to](std::byte* piece, std::uint32_t length) {
      copy_small(to, piece, length);
      to += length;
    });
  }

  void scatter(const std::byte* from, std::uint32_t size) {
    walk(size, [&from](std::byte* piece, std::uint32_t length) {
      place(piece, from, length);
      from += length;
    });
  }

  void skip(std::uint32_t size) {
    walk(size, [](std::byte*, std::uint32_t) {});
  }

  // Describes the next `size` bytes, without moving, and returns the number of vectors.
  std::size_t describe(iovec* vectors, std::uint32_t size) const {
    std::size_t count = 0;
    Cursor(*this).walk(size, [vectors, &count](std::byte* piece, std::uint32_t length) {
      vectors[count++] = {piece, length};
    });
    return count;
  }

 private:
  template <typename Action>
  void walk(std::uint32_t size, Action act) {
    remaining_ -= size;
    while (size != 0) {
      if (offset_ == segment_->segment_length) {
        ++segment_;
        offset_ = 0;
        continue;
      }
      const std::uint32_t length = std::min(size, segment_->segment_length - offset_);
      act(pointer_to(segment_->virtual_address + offset_), length);
      offset_ += length;
      size -= length;
    }
  }

  const Segment* segment_ = nullptr;
  std::uint32_t offset_ = 0;
  std::uint32_t remaining_ = 0;
};

}  // namespace dapple::device::soft
