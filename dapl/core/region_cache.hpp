// Spares a post the lookup of its LMR.
#pragma once

#include <dat2/udat.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/list.hpp"

namespace dapple::core {

// The part of a region that last passed a full check. It is emptied when the LMR is freed.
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

// The caches that one domain has filled. A list in each LMR would be written by every domain.
class FilledCaches {
 public:
  void add(RegionCache& cache, std::uint32_t key) noexcept {
    cache.unlink();
    bucket(key).push_back(cache);
  }
  // Empties the other caches in the key's bucket too, so that no later call has to pass over them.
  void clear(std::uint32_t key) noexcept {
    for (List<RegionCache>& caches = bucket(key); !caches.empty();) caches.front().clear();
  }

 private:
  List<RegionCache>& bucket(std::uint32_t key) noexcept {
    return buckets_[key * 0x9E37'79B9U >> 24];
  }

  std::array<List<RegionCache>, 256> buckets_;
};

}  // namespace dapple::core
