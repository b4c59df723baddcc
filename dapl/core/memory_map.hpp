#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>

#include "base/key_index.hpp"
#include "core/lmr.hpp"
#include "device/device.hpp"

namespace dapple::core {

using device::Segment;
class Rmr;

enum class Direction : std::uint8_t { read, write };

// An adapter's LMRs and RMRs by key, and the memory that it allocated. The data path may look LMRs
// up; all else needs the control lock.
class MemoryMap {
 public:
  // Checks each segment's key, zone, right and bounds, and adds up the lengths.
  DAT_RETURN check(const Object& poster, const ProtectionZone& zone, const Segment* segments,
                   std::uint32_t count, Direction direction, RegionCache* cache,
                   std::uint64_t& length) const noexcept;
  // Finds the local name of memory that peers may write under an RMR context.
  DAT_RETURN resolve(const DAT_RMR_TRIPLET& target, Segment& segment) const noexcept;
  [[nodiscard]] Lmr* find_lmr(std::uint32_t key) const noexcept { return lmrs_.find(key); }
  [[nodiscard]] Rmr* find_rmr(std::uint32_t key) const noexcept;

  void add(Lmr& lmr);
  void remove(const Lmr& lmr) noexcept;
  // Lets the allocations under an LMR that has been removed be freed.
  void release_allocations(const Lmr& lmr) noexcept;

  // These two drop the control lock while the device works.
  void* allocate(device::Device& device, DAT_VLEN size);
  void free(void* memory);
  void free_all() noexcept { allocations_.clear(); }

 private:
  friend class Rmr;

  struct Allocation {
    std::unique_ptr<device::Allocation> memory;
    std::uint64_t number;
    std::size_t lmrs = 0;  // that overlap it
  };

  [[nodiscard]] const Lmr* find_by_remote_key(std::uint32_t key) const noexcept;
  template <typename Action>
  void for_each_allocation_under(const Lmr& lmr, Action action) noexcept;

  KeyIndex<Lmr> lmrs_;
  // The LMRs that peers may write under another key than the local one. Most devices have none.
  std::unordered_map<std::uint32_t, const Lmr*> by_remote_key_;
  std::multimap<std::uint32_t, Rmr*> rmrs_;
  std::map<std::uint64_t, Allocation> allocations_;  // by address
  std::uint64_t allocations_made_ = 0;
};

}  // namespace dapple::core
