#include "core/memory_map.hpp"

#include <algorithm>
#include <span>

#include "core/ia.hpp"
#include "core/rmr.hpp"

namespace dapple::core {

namespace {

bool is_written_under_other_key(const Lmr& lmr) {
  return (lmr.privileges() & DAT_MEM_PRIV_REMOTE_WRITE_FLAG) != 0 &&
         lmr.device().remote_key() != lmr.key();
}

}  // namespace

template <typename Action>
void MemoryMap::for_each_allocation_under(const Lmr& lmr, Action action) noexcept {
  for (auto next = allocations_.lower_bound(lmr.base_ + lmr.size_); next != allocations_.begin();) {
    auto& [start, allocation] = *--next;
    if (start + allocation.memory->bytes().size() <= lmr.base_) break;
    // A later one can lie only where the program has unmapped registered memory.
    if (allocation.number < lmr.allocations_before_) action(allocation);
  }
}

void MemoryMap::add(Lmr& lmr) {
  const bool other_key = is_written_under_other_key(lmr);
  if (other_key) by_remote_key_[lmr.device().remote_key()] = &lmr;
  try {
    lmrs_.insert(lmr, [&] { lmr.adapter().domains().synchronize(); });
  } catch (const std::bad_alloc&) {
    if (other_key) by_remote_key_.erase(lmr.device().remote_key());
    throw;
  }
  lmr.allocations_before_ = allocations_made_;
  for_each_allocation_under(lmr, [](Allocation& allocation) { ++allocation.lmrs; });
}

void MemoryMap::remove(const Lmr& lmr) noexcept {
  lmrs_.erase(lmr);
  if (is_written_under_other_key(lmr)) by_remote_key_.erase(lmr.device().remote_key());
}

void MemoryMap::release_allocations(const Lmr& lmr) noexcept {
  for_each_allocation_under(lmr, [](Allocation& allocation) { --allocation.lmrs; });
}

const Lmr* MemoryMap::find_by_remote_key(std::uint32_t key) const noexcept {
  const Lmr* lmr = find_lmr(key);
  if (lmr != nullptr && lmr->device().remote_key() == key) return lmr;
  const auto found = by_remote_key_.find(key);
  return found == by_remote_key_.end() ? nullptr : found->second;
}

Rmr* MemoryMap::find_rmr(std::uint32_t key) const noexcept {
  if (key == 0) return nullptr;  // every unbound RMR's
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
  const Lmr* named = find_by_remote_key(target.rmr_context);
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
  allocations_.emplace(reinterpret_cast<std::uintptr_t>(memory),
                       Allocation{std::move(allocation), allocations_made_++});
  return memory;
}

void MemoryMap::free(void* memory) {
  const auto found = allocations_.find(reinterpret_cast<std::uintptr_t>(memory));
  require(found != allocations_.end(), bad_argument(2));
  require(found->second.lmrs == 0, bad_state(DAT_INVALID_STATE_LMR_IN_USE));
  // It leaves the map before its destructor drops the lock.
  const auto freed = allocations_.extract(found);
}

}  // namespace dapple::core
