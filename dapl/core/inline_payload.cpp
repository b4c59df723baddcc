#include "core/inline_payload.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <span>

#include "base/assert.hpp"

namespace dapple::core {
namespace {

// No LMR vouches for the address, and a wild one should get an error rather than a crash.
bool is_mapped(const device::Segment& segment) {
  const auto page_size = static_cast<std::uint64_t>(::getpagesize());
  const std::uint64_t offset = segment.virtual_address % page_size;
  std::array<unsigned char, 2> pages;
  return ::mincore(reinterpret_cast<void*>(segment.virtual_address - offset),
                   offset + segment.segment_length, pages.data()) == 0;
}

}  // namespace

bool InlinePayload::take(device::Request& request, std::uint32_t limit) noexcept {
  DAPPLE_ASSERT(limit <= bytes_.size());
  if (request.segments == nullptr) return false;
  std::uint32_t length = 0;
  for (const device::Segment& segment : std::span(request.segments, request.segment_count)) {
    if (segment.segment_length == 0) continue;
    if (segment.segment_length > limit - length || !is_mapped(segment)) return false;
    std::memcpy(&bytes_[length], reinterpret_cast<const void*>(segment.virtual_address),
                segment.segment_length);
    length += segment.segment_length;
  }
  segment_ = {reinterpret_cast<std::uintptr_t>(bytes_.data()), length, 0};
  request.segments = &segment_;
  request.segment_count = 1;
  request.length = length;
  request.flags |= device::kInlineFlag;
  return true;
}

}  // namespace dapple::core
