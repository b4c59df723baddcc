#pragma once

#include <cstdint>
#include <memory>

#include "core/privileges.hpp"
#include "core/pz.hpp"
#include "core/region_cache.hpp"

namespace dapple::core {

// An LMR. Nothing in it changes, so every domain may read it.
class Lmr final : public Object {
 public:
  static constexpr Kind kKind = Kind::lmr;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_LMR;

  // What the consumer asked for.
  struct Request {
    std::uint32_t type;
    DAT_REGION_DESCRIPTION description;
    DAT_VLEN length;
    std::uint32_t privileges;
  };

  // This and the destructor drop the control lock while the device works.
  static Lmr& create(ProtectionZone& zone, Request request);
  Lmr(ProtectionZone& zone, const Request& request, std::uint64_t base,
      std::unique_ptr<device::Region>& registered);
  ~Lmr() override;

  [[nodiscard]] const ProtectionZone& zone() const noexcept { return *zone_; }
  [[nodiscard]] device::Region& device() const noexcept { return *region_; }
  [[nodiscard]] std::uint32_t key() const noexcept { return key_; }
  [[nodiscard]] std::uint32_t privileges() const noexcept { return privileges_; }
  [[nodiscard]] bool writable() const noexcept { return (privileges_ & kWritePrivileges) != 0; }
  [[nodiscard]] bool contains(std::uint64_t address, std::uint64_t length) const noexcept {
    return address - base_ <= size_ && length <= size_ - (address - base_);
  }
  // Fills the cache with at most `limit` bytes, among them `address`.
  void fill(RegionCache& cache, std::uint64_t address, std::uint32_t limit) const noexcept;
  [[nodiscard]] DAT_LMR_PARAM query() const;

 private:
  friend class MemoryMap;

  Use<ProtectionZone> zone_;
  std::uint32_t type_;
  DAT_REGION_DESCRIPTION description_;
  char shared_memory_id_[DAT_LMR_COOKIE_SIZE]{};  // the type that DAT_LMR_COOKIE points at
  std::uint64_t base_;
  std::uint64_t size_;
  std::uint32_t privileges_;
  std::unique_ptr<device::Region> region_;
  std::uint32_t key_ = region_->local_key();
  std::uint64_t allocations_before_ = 0;  // how many the adapter had made by then
};

}  // namespace dapple::core
