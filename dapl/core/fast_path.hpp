// What the commonest posts need of an endpoint, in a form that any handle can offer.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/counters.hpp"
#include "core/list.hpp"
#include "core/lock.hpp"

namespace dapple::device {
class QueuePair;
}

namespace dapple::core {

// The part of a region that last passed a full check. The region empties it when freed.
class RegionCache : public Link<RegionCache> {
 public:
  // Gives the segment's length too. Never true while empty.
  [[nodiscard]] bool covers(const DAT_LMR_TRIPLET& segment, std::uint64_t& length) const noexcept {
    const std::uint64_t room = end_ - segment.virtual_address;
    if (room >= above_size_) return false;
    // With any other key this is at least 2^32, which is more than the room.
    length = key_and_length(segment) - shifted_key_;
    return length <= room;
  }
  [[nodiscard]] bool covers(const DAT_LMR_TRIPLET& segment) const noexcept {
    std::uint64_t length = 0;
    return covers(segment, length);
  }

  void fill(std::uint32_t key, std::uint64_t base, std::uint32_t size) noexcept {
    end_ = base + size;
    above_size_ = std::uint64_t{size} + 1;
    shifted_key_ = std::uint64_t{key} << 32;
  }
  void clear() noexcept {
    above_size_ = 0;
    unlink();
  }

 private:
  // One load, which the compiler does not find for itself.
  static std::uint64_t key_and_length(const DAT_LMR_TRIPLET& segment) noexcept {
    constexpr std::size_t kOffset = offsetof(DAT_LMR_TRIPLET, segment_length);
    static_assert(offsetof(DAT_LMR_TRIPLET, lmr_context) == kOffset + sizeof(std::uint32_t));
    std::uint64_t both = 0;
    std::memcpy(&both, reinterpret_cast<const std::byte*>(&segment) + kOffset, sizeof both);
    return std::endian::native == std::endian::little ? both : std::rotl(both, 32);
  }

  std::uint64_t end_ = 0;
  std::uint64_t above_size_ = 0;
  std::uint64_t shifted_key_ = 0;
};

// An endpoint fills these caches only in the states in which a post needs no other check. Every
// other handle, freed ones too, leads to one whose caches stay empty. So a hit proves it all.
struct FastPath {
  Lock* lock = nullptr;
  device::QueuePair* queue_pair = nullptr;
  RegionCache sources;
  RegionCache receive_buffers;
  EndpointCounters counters{};

  // Each counter of operations is followed by that of their bytes.
  void count(DAT_EP_COUNTERS counter, std::uint64_t bytes) noexcept {
    ++counters[counter];
    counters[counter + 1U] += bytes;
  }
};

}  // namespace dapple::core
