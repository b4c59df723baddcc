#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/cache_lines.hpp"
#include "device/device.hpp"

namespace dapple::device::soft {

// Circular storage for posted work: each Entry is followed by its segments. The memory is left
// untouched, so a deep queue costs nothing until it is used.
template <typename Entry>
class Slots {
  static_assert(sizeof(Entry) % alignof(Segment) == 0);

 public:
  Slots(std::uint32_t depth, std::uint32_t max_segments)
      : mask_(std::bit_ceil(depth) - 1),
        stride_(sizeof(Entry) + max_segments * sizeof(Segment)),
        memory_(make_line_array<std::byte>(capacity() * stride_)) {}

  Entry& operator[](std::uint32_t index) const {
    return *reinterpret_cast<Entry*>(memory_.get() + position(index) * stride_);
  }
  [[nodiscard]] std::size_t position(std::uint32_t index) const { return index & mask_; }
  [[nodiscard]] std::size_t capacity() const { return std::size_t{mask_} + 1; }

 private:
  std::uint32_t mask_;
  std::size_t stride_;
  LineArray<std::byte> memory_;
};

template <typename Entry>
Segment* segments_after(Entry& entry) {
  return reinterpret_cast<Segment*>(&entry + 1);
}

template <typename Entry>
const Segment* segments_after(const Entry& entry) {
  return reinterpret_cast<const Segment*>(&entry + 1);
}

inline void copy_segments(Segment* to, const Segment* from, std::uint32_t count) {
  if (count == 1) [[likely]] {
    *to = *from;
  } else {
    std::copy_n(from, count, to);
  }
}

}  // namespace dapple::device::soft
