#pragma once

#include <cstdint>
#include <map>
#include <memory>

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

  // These two drop the control lock while the device works.
  void* allocate(device::Device& device, DAT_VLEN size);
  void free(void* memory);
  void free_all() noexcept { allocations_.clear(); }

 private:
  friend class Lmr;
  friend class Rmr;

  KeyIndex<Lmr> lmrs_;
  std::multimap<std::uint32_t, Rmr*> rmrs_;
  std::map<void*, std::unique_ptr<device::Allocation>> allocations_;
};

}  // namespace dapple::core
