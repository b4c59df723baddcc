#include "core/memory.hpp"

#include <algorithm>
#include <cstring>

#include "base/log.hpp"
#include "core/adapter.hpp"
#include "core/ep_rc.hpp"

namespace dapple::core {
namespace {

constexpr std::uint32_t kAtomicPrivilege = DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
constexpr std::uint32_t kAllPrivileges = DAT_MEM_PRIV_ALL_FLAG | kAtomicPrivilege;
// Adapters grant neither remote right without the local one.
constexpr std::uint32_t kWritePrivileges = DAT_MEM_PRIV_WRITE_FLAG | kAtomicPrivilege;

device::Access access_for(std::uint32_t privileges) {
  return {.local_write = (privileges & kWritePrivileges) != 0,
          .remote_read = (privileges & DAT_MEM_PRIV_REMOTE_READ_FLAG) != 0,
          .remote_write = (privileges & DAT_MEM_PRIV_REMOTE_WRITE_FLAG) != 0,
          .remote_atomic = (privileges & kAtomicPrivilege) != 0};
}

}  // namespace

ProtectionZone::ProtectionZone(Adapter& adapter)
    : Object(adapter, kKind), zone_(adapter.device().create_zone()) {}

Region::Region(ProtectionZone& zone, std::uint32_t type, DAT_REGION_DESCRIPTION description,
               DAT_VLEN length, std::uint32_t privileges)
    : Object(zone, kKind),
      zone_(&zone),
      type_(type),
      description_(description),
      size_(length),
      privileges_(privileges) {
  if (type == DAT_MEM_TYPE_VIRTUAL) {
    base_ = reinterpret_cast<std::uintptr_t>(description.for_va);
  } else if (type == DAT_MEM_TYPE_LMR) {
    const auto& original = get<Region>(description.for_lmr_handle);
    base_ = original.base_;
    size_ = original.size_;
  } else {
    require(type == DAT_MEM_TYPE_SHARED_VIRTUAL, bad_argument(2));
    DAT_SHARED_MEMORY& shared = description_.for_shared_memory;
    require(shared.shared_memory_id != nullptr, bad_argument(3));
    std::memcpy(shared_memory_id_, shared.shared_memory_id, sizeof shared_memory_id_);
    shared.shared_memory_id = &shared_memory_id_;
    base_ = reinterpret_cast<std::uintptr_t>(shared.virtual_address);
  }
  require(size_ != 0, failure(DAT_LENGTH_ERROR));
  require(base_ != 0, bad_argument(3));
  require(base_ + size_ > base_, bad_argument(4));
  require((privileges & ~kAllPrivileges) == 0, bad_argument(6));

  log_if_memory_low();
  region_ =
      zone.device().register_memory(reinterpret_cast<void*>(base_), size_, access_for(privileges));
  key_ = region_->local_key();
  adapter().memory().regions_.emplace(key_, this);
}

Region::~Region() {
  while (!caches_.empty()) caches_.front().clear();
  adapter().memory().regions_.erase(key_);
}

bool Region::writable() const noexcept { return (privileges_ & kWritePrivileges) != 0; }

void Region::fill(RegionCache& cache, std::uint64_t address, std::uint32_t limit) noexcept {
  cache.unlink();
  caches_.push_back(cache);
  const auto size = static_cast<std::uint32_t>(std::min<std::uint64_t>(size_, limit));
  cache.fill(key_, std::min(address, base_ + size_ - size), size);
}

DAT_LMR_PARAM Region::query() const {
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

Region* MemoryMap::find_region(std::uint32_t key) const noexcept {
  const auto found = regions_.find(key);
  return found == regions_.end() ? nullptr : found->second;
}

Window* MemoryMap::find_window(std::uint32_t key) const noexcept {
  const auto [first, last] = windows_.equal_range(key);
  const auto bound =
      std::find_if(first, last, [](const auto& entry) { return entry.second->region_.get(); });
  return bound == last ? nullptr : bound->second;
}

DAT_RETURN MemoryMap::check(const ProtectionZone& zone, const Segment* segments,
                            std::uint32_t count, Direction direction, RegionCache* cache,
                            std::uint64_t& length) const noexcept {
  const bool writes = direction == Direction::write;
  length = 0;
  if (count != 0 && segments == nullptr) return bad_argument(3);
  for (const Segment& segment : std::span(segments, count)) {
    length += segment.segment_length;
    if (segment.segment_length == 0 || (cache != nullptr && cache->covers(segment))) continue;
    Region* region = find_region(segment.lmr_context);
    if (region != nullptr && &region->zone() != &zone) {
      return failure(DAT_PROTECTION_VIOLATION, writes ? DAT_PROTECTION_WRITE : DAT_PROTECTION_READ);
    }
    if (region == nullptr || (writes && !region->writable())) {
      return failure(DAT_PRIVILEGES_VIOLATION, writes ? DAT_PRIVILEGES_WRITE : DAT_PRIVILEGES_READ);
    }
    if (!region->contains(segment.virtual_address, segment.segment_length)) return bad_argument(3);
    // Whatever the cache covers is then short enough to send, with no further test.
    if (cache != nullptr) {
      region->fill(*cache, segment.virtual_address, zone.adapter().limits().max_message_size);
    }
  }
  return kSuccess;
}

DAT_RETURN MemoryMap::resolve(const DAT_RMR_TRIPLET& target, Segment& segment) const noexcept {
  constexpr DAT_RETURN kDenied = failure(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE);
  segment = {target.virtual_address, target.segment_length, 0};
  if (target.segment_length == 0) return kSuccess;

  if (const Window* window = find_window(target.rmr_context)) {
    if ((window->privileges_ & DAT_MEM_PRIV_REMOTE_WRITE_FLAG) == 0) return kDenied;
    const std::uint64_t offset = target.virtual_address - window->target_.virtual_address;
    const std::uint64_t size = window->target_.segment_length;
    if (offset > size || target.segment_length > size - offset) return bad_argument(2);
    segment.lmr_context = window->region_->key();
    return kSuccess;
  }
  const auto named = std::find_if(regions_.begin(), regions_.end(), [&](const auto& entry) {
    return entry.second->device().remote_key() == target.rmr_context;
  });
  if (named == regions_.end()) return kDenied;
  if ((named->second->privileges() & DAT_MEM_PRIV_REMOTE_WRITE_FLAG) == 0) return kDenied;
  segment.lmr_context = named->first;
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
  for (const auto& entry : regions_) {
    require(!entry.second->overlaps(reinterpret_cast<std::uintptr_t>(memory), size),
            bad_state(DAT_INVALID_STATE_LMR_IN_USE));
  }
  allocations_.erase(found);
}

Window::Window(ProtectionZone& zone, device::WindowScope scope)
    : Object(zone, kKind), zone_(&zone), scope_(scope) {
  require(adapter().limits().max_windows != 0, kUnsupported);
  window_ = zone.device().create_window(scope, handle());
  entry_ = adapter().memory().windows_.emplace(0, this);
}

Window::~Window() { adapter().memory().windows_.erase(entry_); }

DAT_RMR_CONTEXT Window::bind(Region* region, const Segment& target, std::uint32_t privileges,
                             Endpoint& endpoint, std::uint64_t cookie, std::uint32_t flags) {
  constexpr DAT_RETURN kWrongZone = failure(DAT_PROTECTION_VIOLATION);
  require((privileges & ~kAllPrivileges) == 0, bad_argument(4));
  require((flags & ~kAllCompletionFlags) == 0, bad_argument(8));
  device::Bind bind{.window = window_.get(), .access = {}, .cookie = cookie, .flags = flags};
  if (target.segment_length != 0) {
    if (region == nullptr) region = adapter().memory().find_region(target.lmr_context);
    require(region != nullptr, bad_handle(DAT_INVALID_HANDLE_LMR));
    require(&region->zone() == zone_.get(), kWrongZone);
    require(region->contains(target.virtual_address, target.segment_length), bad_argument(3));
    bind.access = access_for(privileges);
    bind.access.local_write = false;
    require(!(bind.access.remote_write || bind.access.remote_atomic) || region->writable(),
            failure(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE));
    require(!bind.access.remote_read || (region->privileges() & DAT_MEM_PRIV_READ_FLAG) != 0,
            failure(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_READ));
    bind.region = &region->device();
    bind.address = target.virtual_address;
    bind.length = target.segment_length;
  }
  require(endpoint.zone() == zone_.get(), kWrongZone);

  std::uint32_t key = 0;
  require(!endpoint.is_datagram(), bad_handle(DAT_INVALID_HANDLE_EP));
  const DAT_RETURN status = endpoint.rc()->post_bind(bind, key);
  require(status == kSuccess, status);
  if (!endpoint.connected()) return key;  // the bind was flushed
  note_unbound();
  if (bind.region != nullptr) {
    region_ = Use(region);
    target_ = {target.virtual_address, target.segment_length, region->key()};
    privileges_ = privileges;
    set_key(key);
  }
  return key;
}

void Window::note_unbound() noexcept {
  region_ = {};
  target_ = {};
  privileges_ = 0;
  set_key(0);
}

void Window::set_key(std::uint32_t key) noexcept {
  auto& windows = adapter().memory().windows_;
  auto node = windows.extract(entry_);
  node.key() = key;
  entry_ = windows.insert(std::move(node));
}

DAT_RMR_PARAM Window::query() const {
  DAT_RMR_PARAM result{};
  result.ia_handle = adapter().consumer_handle();
  result.pz_handle = zone_.handle();
  result.lmr_triplet = target_;
  result.mem_priv = static_cast<DAT_MEM_PRIV_FLAGS>(privileges_);
  result.rmr_context = entry_->first;
  result.rmr_scope = scope_ == device::WindowScope::zone ? DAT_RMR_SCOPE_PZ : DAT_RMR_SCOPE_EP;
  result.va_type = DAT_VA_TYPE_VA;
  return result;
}

}  // namespace dapple::core
