// Regions and windows: owners of keys.
#pragma once

#include "device/device.hpp"
#include "device/soft/context.hpp"

namespace dapple::device::soft {

class SoftRegion final : public Region {
 public:
  SoftRegion(DeviceState& device, std::uint32_t zone, void* address, std::size_t length,
             Access access);
  SoftRegion(const SoftRegion&) = delete;
  SoftRegion& operator=(const SoftRegion&) = delete;
  ~SoftRegion() override { keys_.revoke(key_); }

  [[nodiscard]] std::uint32_t local_key() const override { return key_; }
  [[nodiscard]] std::uint32_t remote_key() const override { return key_; }

 private:
  KeyStore& keys_;
  std::uint32_t key_ = 0;
};

class SoftWindow final : public Window {
 public:
  SoftWindow(KeyStore& keys, std::uint32_t zone, WindowScope scope, DAT_HANDLE owner)
      : keys_(keys), zone_(zone), scope_(scope), owner_(owner) {}
  SoftWindow(const SoftWindow&) = delete;
  SoftWindow& operator=(const SoftWindow&) = delete;
  ~SoftWindow() override { keys_.revoke(key_); }

  void on_invalidated() noexcept override { keys_.revoke(std::exchange(key_, 0)); }
  // Returns the new key, or 0 for an unbind. The old binding stands if this throws.
  std::uint32_t bind(const Bind& bind, std::uint32_t qpn);
  [[nodiscard]] DAT_HANDLE owner() const { return owner_; }

 private:
  KeyStore& keys_;
  std::uint32_t zone_;
  WindowScope scope_;
  DAT_HANDLE owner_;
  std::uint32_t key_ = 0;
};

}  // namespace dapple::device::soft
