#include "core/memory_map.hpp"

#include <algorithm>
#include <span>

#include "core/ia.hpp"
#include "core/rmr.hpp"

namespace dapple::core {

Rmr* MemoryMap::find_rmr(std::uint32_t key) const noexcept {
  const auto [first, last] = rmrs_.equal_range(key);
  const auto bound =
      std::find_if(first, last, [](const auto& entry) { return entry.second->region_.get(); });
  return bound == last ? nullptr : bound->second;
}

DAT_RETURN MemoryMap::check(const Object& poster, const ProtectionZone& zone,
                            const Segment* segments, std::uint32_t count, Direction direction,
                            RegionCache* cache, std::uint64_t& length) const noexcept {
  DAPPLE_ASSERT(poster.lock().is_mine());
  const bool writes = direction == Direction::write;
  length = 0;
  if (count != 0 && segments == nullptr) return bad_argument(3);
  for (const Segment& segment : std::span(segments, count)) {
    length += segment.segment_length;
    if (segment.segment_length == 0 || (cache != nullptr && cache->covers(segment))) continue;
    Lmr* region = find_lmr(segment.lmr_context);
    if (region != nullptr && &region->zone() != &zone) {
      return failure(DAT_PROTECTION_VIOLATION, writes ? DAT_PROTECTION_WRITE : DAT_PROTECTION_READ);
    }
    if (region == nullptr || (writes && !region->writable())) {
      return failure(DAT_PRIVILEGES_VIOLATION, writes ? DAT_PRIVILEGES_WRITE : DAT_PRIVILEGES_READ);
    }
    if (!region->contains(segment.virtual_address, segment.segment_length)) return bad_argument(3);
    // Whatever the cache covers is then short enough to send, with no further test.
    if (cache != nullptr) {
      poster.domain()->caches().add(*cache, region->key());
      region->fill(*cache, segment.virtual_address, zone.adapter().limits().max_message_size);
    }
  }
  return kSuccess;
}

DAT_RETURN MemoryMap::resolve(const DAT_RMR_TRIPLET& target, Segment& segment) const noexcept {
  constexpr DAT_RETURN kDenied = failure(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE);
  segment = {target.virtual_address, target.segment_length, 0};
  if (target.segment_length == 0) return kSuccess;

  if (const Rmr* window = find_rmr(target.rmr_context)) {
    if ((window->privileges_ & DAT_MEM_PRIV_REMOTE_WRITE_FLAG) == 0) return kDenied;
    const std::uint64_t offset = target.virtual_address - window->target_.virtual_address;
    const std::uint64_t size = window->target_.segment_length;
    if (offset > size || target.segment_length > size - offset) return bad_argument(2);
    segment.lmr_context = window->region_->key();
    return kSuccess;
  }
  const Lmr* named = nullptr;
  lmrs_.for_each([&](const Lmr& region) {
    if (region.device().remote_key() == target.rmr_context) named = &region;
  });
  if (named == nullptr || (named->privileges() & DAT_MEM_PRIV_REMOTE_WRITE_FLAG) == 0) {
    return kDenied;
  }
  segment.lmr_context = named->key();
  return kSuccess;
}

void* MemoryMap::allocate(device::Device& device, DAT_VLEN size) {
  require(size != 0, bad_argument(2));
  auto allocation = device.allocate(size);
  void* memory = allocation->bytes().data();
  allocations_.emplace(memory, std::move(allocation));
  return memory;
}

void MemoryMap::free(void* memory) {
  const auto found = allocations_.find(memory);
  require(found != allocations_.end(), bad_argument(2));
  const std::size_t size = found->second->bytes().size();
  lmrs_.for_each([&](const Lmr& region) {
    require(!region.overlaps(reinterpret_cast<std::uintptr_t>(memory), size),
            bad_state(DAT_INVALID_STATE_LMR_IN_USE));
  });
  // It leaves the map before its destructor drops the lock.
  const auto freed = allocations_.extract(found);
}

}  // namespace dapple::core
