#include "core/xrc_domain.hpp"

#include "core/ia.hpp"

namespace dapple::core {

XrcDomain::XrcDomain(ProtectionZone& zone) : Object(zone, kKind), zone_(&zone) {
  const device::Attributes& limits = adapter().limits();
  if (!limits.xrc) {
    throw Error(kUnsupported, limits.name + " has no XRC, or was opened with cm=rdma");
  }
  device_ = zone.device().create_xrc_domain();
}

void XrcDomain::enter_domain(Domain& domain) noexcept {
  if (this->domain() == nullptr) join(domain);
}

void XrcDomain::add_evd(Evd& evd) {
  if (evds_[&evd]++ != 0) return;
  evd.count_controlled_stream(controlled_streams_);
  evd.count_watched_stream(watched_streams_);
}

void XrcDomain::remove_evd(Evd& evd) noexcept {
  const auto found = evds_.find(&evd);
  if (found == evds_.end() || --found->second != 0) return;
  evds_.erase(found);
  evd.count_controlled_stream(-controlled_streams_);
  evd.count_watched_stream(-watched_streams_);
}

void XrcDomain::count_controlled_stream(int change) noexcept {
  controlled_streams_ += change;
  for (const auto& [evd, users] : evds_) evd->count_controlled_stream(change);
}

void XrcDomain::count_watched_stream(int change) noexcept {
  watched_streams_ += change;
  for (const auto& [evd, users] : evds_) evd->count_watched_stream(change);
}

}  // namespace dapple::core
