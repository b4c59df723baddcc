#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "core/evd.hpp"
#include "core/pz.hpp"

namespace dapple::core {

// An XRC domain. Its SRQs and endpoints are all in the progress domain that it joins with the
// first. To each endpoint, the EVDs of the SRQs together are what its receive EVD would be.
class XrcDomain final : public Object {
 public:
  static constexpr Kind kKind = Kind::xrcd;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE1;

  explicit XrcDomain(ProtectionZone& zone);

  [[nodiscard]] ProtectionZone& zone() const noexcept { return *zone_; }
  [[nodiscard]] device::XrcDomain& device() const noexcept { return *device_; }

  // Does nothing if it is in a progress domain already. The caller holds that domain.
  void enter_domain(Domain& domain) noexcept;
  // Each SRQ lends its EVD for as long as it lives.
  void add_evd(Evd& evd);
  void remove_evd(Evd& evd) noexcept;

  // These are as in Evd, for all of them.
  void count_controlled_stream(int change) noexcept;
  void count_watched_stream(int change) noexcept;
  template <typename Predicate>
  [[nodiscard]] std::uint32_t count_completions(Predicate matches) const {
    std::uint32_t count = 0;
    for (const auto& [evd, users] : evds_) count += evd->count_completions(matches);
    return count;
  }

 private:
  Use<ProtectionZone> zone_;
  std::unique_ptr<device::XrcDomain> device_;
  std::map<Evd*, int> evds_;  // with the number of SRQs on each
  int controlled_streams_ = 0;
  int watched_streams_ = 0;
};

}  // namespace dapple::core
