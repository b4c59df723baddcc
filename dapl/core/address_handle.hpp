// The way to one UD peer, and the exported form of a UD endpoint's address.
#pragma once

#include <dapple/extensions.h>

#include <memory>

#include "core/object.hpp"
#include "core/queued_event.hpp"
#include "device/device.hpp"

namespace dapple::core {

class ProtectionZone;

// It belongs to a zone, and serves every UD endpoint there.
class AddressHandle final : public Object {
 public:
  static constexpr Kind kKind = Kind::ah;

  // `private_data`, which may be null, is that of the event which announces the handle.
  AddressHandle(ProtectionZone& zone, std::unique_ptr<cm::AddressHandle> handle,
                std::shared_ptr<PrivateBuffer> private_data);
  ~AddressHandle() override;

  [[nodiscard]] const ProtectionZone* zone() const noexcept { return zone_; }
  [[nodiscard]] device::AddressHandle& device() const noexcept {
    return static_cast<device::AddressHandle&>(*handle_);
  }
  [[nodiscard]] DAT_IB_ADDR_HANDLE describe(std::uint32_t qpn,
                                            const Address& address) const noexcept;

 private:
  const ProtectionZone* zone_;
  std::unique_ptr<cm::AddressHandle> handle_;
  std::shared_ptr<PrivateBuffer> private_data_;
};

struct DatagramAddress {
  cm::QpInfo info;
  Address adapter;
};

DAPPLE_UD_ADDRESS encode_address(const DatagramAddress& address);
// Throws Error unless the bytes came whole from encode_address.
DatagramAddress decode_address(const DAPPLE_UD_ADDRESS& encoded);

}  // namespace dapple::core
