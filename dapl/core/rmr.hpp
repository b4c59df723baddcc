#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "core/memory_map.hpp"

namespace dapple::core {

class Endpoint;

// An RMR.
class Rmr final : public Object {
 public:
  static constexpr Kind kKind = Kind::rmr;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_RMR;

  Rmr(ProtectionZone& zone, device::WindowScope scope);
  ~Rmr() override;

  // A target of length zero unbinds. `region` may be null, since the target names it too.
  DAT_RMR_CONTEXT bind(Lmr* region, const Segment& target, std::uint32_t privileges,
                       Endpoint& endpoint, std::uint64_t cookie, std::uint32_t flags);
  // A peer has taken the key away.
  void note_invalidated() noexcept;
  [[nodiscard]] DAT_RMR_PARAM query() const;

 private:
  friend class MemoryMap;

  void note_unbound() noexcept;
  void set_key(std::uint32_t key) noexcept;

  Use<ProtectionZone> zone_;
  device::WindowScope scope_;
  Use<Lmr> region_;
  Segment target_{};
  std::uint32_t privileges_ = 0;
  std::unique_ptr<device::Window> window_;
  std::multimap<std::uint32_t, Rmr*>::iterator entry_;
};

}  // namespace dapple::core
