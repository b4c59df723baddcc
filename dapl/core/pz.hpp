#pragma once

#include <memory>

#include "core/object.hpp"
#include "device/device.hpp"

namespace dapple::core {

// A PZ.
class ProtectionZone final : public Object {
 public:
  static constexpr Kind kKind = Kind::pz;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_PZ;

  explicit ProtectionZone(Adapter& adapter);

  [[nodiscard]] device::ProtectionZone& device() const noexcept { return *zone_; }
  [[nodiscard]] Owner& address_handles() noexcept { return address_handles_; }

 private:
  std::unique_ptr<device::ProtectionZone> zone_;
  Owner address_handles_;
};

}  // namespace dapple::core
