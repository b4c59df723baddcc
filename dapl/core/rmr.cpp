#include "core/rmr.hpp"

#include "core/ep_rc.hpp"
#include "core/ia.hpp"

namespace dapple::core {

Rmr::Rmr(ProtectionZone& zone, device::WindowScope scope)
    : Object(zone, kKind), zone_(&zone), scope_(scope) {
  require(adapter().limits().max_windows != 0, kUnsupported);
  window_ = zone.device().create_window(scope, handle());
  entry_ = adapter().memory().rmrs_.emplace(0, this);
}

Rmr::~Rmr() { adapter().memory().rmrs_.erase(entry_); }

DAT_RMR_CONTEXT Rmr::bind(Lmr* region, const Segment& target, std::uint32_t privileges,
                          Endpoint& endpoint, std::uint64_t cookie, std::uint32_t flags) {
  constexpr DAT_RETURN kWrongZone = failure(DAT_PROTECTION_VIOLATION);
  require((privileges & ~kAllPrivileges) == 0, bad_argument(4));
  require((flags & ~kAllCompletionFlags) == 0, bad_argument(8));
  device::Bind bind{.window = window_.get(), .access = {}, .cookie = cookie, .flags = flags};
  if (target.segment_length != 0) {
    if (region == nullptr) region = adapter().memory().find_lmr(target.lmr_context);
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

  const DomainGuard guard(endpoint.domain());
  std::uint32_t key = 0;
  require(!endpoint.is_datagram(), bad_handle(DAT_INVALID_HANDLE_EP));
  const DAT_RETURN status = endpoint.rc()->post_bind(bind, key);
  require(status == kSuccess, status);
  adapter().control().catch_up();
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

void Rmr::note_invalidated() noexcept {
  window_->on_invalidated();
  note_unbound();
}

void Rmr::note_unbound() noexcept {
  region_ = {};
  target_ = {};
  privileges_ = 0;
  set_key(0);
}

void Rmr::set_key(std::uint32_t key) noexcept {
  auto& windows = adapter().memory().rmrs_;
  auto node = windows.extract(entry_);
  node.key() = key;
  entry_ = windows.insert(std::move(node));
}

DAT_RMR_PARAM Rmr::query() const {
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
