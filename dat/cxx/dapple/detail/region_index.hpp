// Finds the Buffer behind a span, for all the engines of an adapter.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <dapple/detail/mutex.hpp>
#include <dapple/detail/region.hpp>
#include <map>
#include <mutex>
#include <span>

namespace dapple::detail {

// As many as the provider has progress domains.
inline constexpr std::size_t kMostEngines = 8;

// Regions may overlap. Each engine reads under a lock of its own, and a change takes them all.
class RegionIndex {
 public:
  void insert(const Region& region) {
    const std::lock_guard lock(readers_);
    regions_.emplace(region.address(), &region);
  }

  void erase(const Region& region) {
    const std::lock_guard lock(readers_);
    auto entry = regions_.lower_bound(region.address());
    while (entry->second != &region) ++entry;
    regions_.erase(entry);
  }

  error_code find(std::size_t engine, std::span<const std::byte> bytes, DAT_LMR_TRIPLET& segment) {
    const std::lock_guard lock(readers_.each[engine].mutex);
    const bool found = any_around(bytes, [&](const DAT_LMR_TRIPLET& candidate) {
      segment = candidate;
      return true;
    });
    return found ? error_code() : Errc::not_registered;
  }

  // Copies `data` to the start of `bytes`, unless the region that had them under `key` is gone.
  bool store(std::size_t engine, std::span<std::byte> bytes, DAT_LMR_CONTEXT key,
             std::span<const std::byte> data) {
    const std::lock_guard lock(readers_.each[engine].mutex);
    const auto has_key = [key](const DAT_LMR_TRIPLET& each) { return each.lmr_context == key; };
    if (!any_around(bytes, has_key)) return false;
    std::ranges::copy(data, bytes.begin());
    return true;
  }

 private:
  // Offers the bytes' segment in each region that holds them, until one is accepted.
  template <class Accept>
  bool any_around(std::span<const std::byte> bytes, Accept accept) const {
    const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
    for (auto entry = regions_.upper_bound(start); entry != regions_.begin();) {
      const Region& region = *(--entry)->second;
      const std::size_t offset = start - region.address();
      if (offset + bytes.size() <= region.bytes().size() &&
          accept(region.segment(offset, bytes.size()))) {
        return true;
      }
    }
    return false;
  }

  struct Reader {
    std::array<std::byte, 128> padding;  // so that no two share a cache line
    Mutex mutex;
  };

  struct Readers {
    void lock() {
      for (Reader& reader : each) reader.mutex.lock();
    }
    void unlock() noexcept {
      for (Reader& reader : each) reader.mutex.unlock();
    }
    std::array<Reader, kMostEngines> each{};
  };

  std::multimap<std::uint64_t, const Region*> regions_;
  Readers readers_;
};

}  // namespace dapple::detail
