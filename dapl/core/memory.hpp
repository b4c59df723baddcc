// Protection zones, LMRs and RMRs, and the checks on a consumer's segments.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>

#include "core/object.hpp"
#include "device/device.hpp"

namespace dapple::core {

using device::Segment;
class Endpoint;
class Region;
class Window;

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

// An LMR.
class Region final : public Object {
 public:
  static constexpr Kind kKind = Kind::lmr;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_LMR;

  Region(ProtectionZone& zone, std::uint32_t type, DAT_REGION_DESCRIPTION description,
         DAT_VLEN length, std::uint32_t privileges);
  ~Region() override;

  [[nodiscard]] const ProtectionZone& zone() const noexcept { return *zone_; }
  [[nodiscard]] device::Region& device() const noexcept { return *region_; }
  [[nodiscard]] std::uint32_t key() const noexcept { return key_; }
  [[nodiscard]] std::uint32_t privileges() const noexcept { return privileges_; }
  [[nodiscard]] bool writable() const noexcept;
  [[nodiscard]] bool contains(std::uint64_t address, std::uint64_t length) const noexcept {
    return address - base_ <= size_ && length <= size_ - (address - base_);
  }
  [[nodiscard]] bool overlaps(std::uint64_t address, std::uint64_t length) const noexcept {
    return address < base_ + size_ && base_ < address + length;
  }
  // Fills the cache with at most `limit` bytes, among them `address`.
  void fill(RegionCache& cache, std::uint64_t address, std::uint32_t limit) noexcept;
  [[nodiscard]] DAT_LMR_PARAM query() const;

 private:
  Use<ProtectionZone> zone_;
  std::uint32_t type_;
  DAT_REGION_DESCRIPTION description_;
  char shared_memory_id_[DAT_LMR_COOKIE_SIZE]{};  // the type that DAT_LMR_COOKIE points at
  std::uint64_t base_ = 0;
  std::uint64_t size_;
  std::uint32_t privileges_;
  std::uint32_t key_ = 0;
  std::unique_ptr<device::Region> region_;
  List<RegionCache> caches_;
};

enum class Direction : std::uint8_t { read, write };

// An adapter's regions and windows by key, and the memory that it allocated.
class MemoryMap {
 public:
  // Checks each segment's key, zone, right and bounds, and adds up the lengths.
  DAT_RETURN check(const ProtectionZone& zone, const Segment* segments, std::uint32_t count,
                   Direction direction, RegionCache* cache, std::uint64_t& length) const noexcept;
  // Finds the local name of memory that peers may write under an RMR context.
  DAT_RETURN resolve(const DAT_RMR_TRIPLET& target, Segment& segment) const noexcept;
  [[nodiscard]] Region* find_region(std::uint32_t key) const noexcept;
  [[nodiscard]] Window* find_window(std::uint32_t key) const noexcept;

  void* allocate(device::Device& device, DAT_VLEN size);
  void free(void* memory);
  void free_all() noexcept { allocations_.clear(); }

 private:
  friend class Region;
  friend class Window;

  std::unordered_map<std::uint32_t, Region*> regions_;
  std::multimap<std::uint32_t, Window*> windows_;
  std::map<void*, std::unique_ptr<device::Allocation>> allocations_;
};

// An RMR.
class Window final : public Object {
 public:
  static constexpr Kind kKind = Kind::rmr;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_RMR;

  Window(ProtectionZone& zone, device::WindowScope scope);
  ~Window() override;

  // A target of length zero unbinds. `region` may be null, since the target names it too.
  DAT_RMR_CONTEXT bind(Region* region, const Segment& target, std::uint32_t privileges,
                       Endpoint& endpoint, std::uint64_t cookie, std::uint32_t flags);
  void note_unbound() noexcept;
  [[nodiscard]] DAT_RMR_PARAM query() const;

 private:
  friend class MemoryMap;

  void set_key(std::uint32_t key) noexcept;

  Use<ProtectionZone> zone_;
  device::WindowScope scope_;
  Use<Region> region_;
  Segment target_{};
  std::uint32_t privileges_ = 0;
  std::unique_ptr<device::Window> window_;
  std::multimap<std::uint32_t, Window*>::iterator entry_;
};

}  // namespace dapple::core
