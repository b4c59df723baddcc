#include "core/lmr.hpp"

#include <algorithm>
#include <cstring>

#include "base/log.hpp"
#include "core/ia.hpp"

namespace dapple::core {

Lmr& Lmr::create(ProtectionZone& zone, Request request) {
  std::uint64_t base = 0;
  if (request.type == DAT_MEM_TYPE_VIRTUAL) {
    base = reinterpret_cast<std::uintptr_t>(request.description.for_va);
  } else if (request.type == DAT_MEM_TYPE_LMR) {
    const auto& original = zone.get<Lmr>(request.description.for_lmr_handle);
    base = original.base_;
    request.length = original.size_;
  } else {
    require(request.type == DAT_MEM_TYPE_SHARED_VIRTUAL, bad_argument(2));
    const DAT_SHARED_MEMORY& shared = request.description.for_shared_memory;
    require(shared.shared_memory_id != nullptr, bad_argument(3));
    base = reinterpret_cast<std::uintptr_t>(shared.virtual_address);
  }
  require(request.length != 0, failure(DAT_LENGTH_ERROR));
  require(base != 0, bad_argument(3));
  require(base + request.length > base, bad_argument(4));
  require((request.privileges & ~kAllPrivileges) == 0, bad_argument(6));

  log_if_memory_low();
  // Other calls run meanwhile. They must not free the zone, or find a handle that is half made.
  const Use<ProtectionZone> in_use(&zone);
  auto registered = zone.device().register_memory(reinterpret_cast<void*>(base), request.length,
                                                  access_for(request.privileges));
  return zone.adapter().make<Lmr>(zone, request, base, registered);
}

Lmr::Lmr(ProtectionZone& zone, const Request& request, std::uint64_t base,
         std::unique_ptr<device::Region>& registered)
    : Object(zone, kKind),
      zone_(&zone),
      type_(request.type),
      description_(request.description),
      base_(base),
      size_(request.length),
      privileges_(request.privileges),
      region_(std::move(registered)) {
  if (type_ == DAT_MEM_TYPE_SHARED_VIRTUAL) {
    DAT_LMR_COOKIE& id = description_.for_shared_memory.shared_memory_id;
    std::memcpy(shared_memory_id_, id, sizeof shared_memory_id_);
    id = &shared_memory_id_;
  }
  try {
    adapter().memory().add(*this);
  } catch (const std::bad_alloc&) {
    retire();
    throw;
  }
}

Lmr::~Lmr() {
  retire();
  adapter().memory().remove(*this);
  adapter().domains().visit([this](Domain& domain) { domain.caches().clear(key_); });
  // Only once peers have finished with the memory may it be freed and given out again.
  region_.reset();
  adapter().memory().release_allocations(*this);
}

void Lmr::fill(RegionCache& cache, std::uint64_t address, std::uint32_t limit) const noexcept {
  const auto size = static_cast<std::uint32_t>(std::min<std::uint64_t>(size_, limit));
  cache.fill(key_, std::min(address, base_ + size_ - size), size);
}

DAT_LMR_PARAM Lmr::query() const {
  DAT_LMR_PARAM result{};
  result.ia_handle = adapter().consumer_handle();
  result.mem_type = static_cast<DAT_MEM_TYPE>(type_);
  result.region_desc = description_;
  result.length = size_;
  result.pz_handle = zone_.handle();
  result.mem_priv = static_cast<DAT_MEM_PRIV_FLAGS>(privileges_);
  result.va_type = DAT_VA_TYPE_VA;
  result.lmr_context = key_;
  result.rmr_context = region_->remote_key();
  result.registered_size = size_;
  result.registered_address = base_;
  return result;
}

}  // namespace dapple::core
