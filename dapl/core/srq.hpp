#pragma once

#include <cstdint>
#include <memory>

#include "base/cache_lines.hpp"
#include "core/memory_map.hpp"
#include "core/object.hpp"
#include "core/pz.hpp"
#include "core/xrc_domain.hpp"

namespace dapple::core {

// An SRQ. The EVDs of its endpoints come into its domain. One of XRC has an EVD instead.
class alignas(kCacheLine) Srq final : public Object, private device::SharedQueueObserver {
 public:
  static constexpr Kind kKind = Kind::srq;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_SRQ;

  Srq(ProtectionZone& zone, const DAT_SRQ_ATTR& attributes);
  Srq(XrcDomain& xrc, Evd& evd, const DAT_SRQ_ATTR& attributes);
  ~Srq() override;

  [[nodiscard]] bool is_xrc() const noexcept { return static_cast<bool>(xrc_); }
  [[nodiscard]] const ProtectionZone& zone() const noexcept { return *zone_; }
  [[nodiscard]] device::SharedQueue& device() const noexcept { return *queue_; }

  DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                          std::uint64_t cookie) noexcept;
  void resize(DAT_COUNT depth);
  void set_low_watermark(DAT_COUNT count);
  [[nodiscard]] DAT_SRQ_PARAM query() const;

 private:
  Srq(ProtectionZone& zone, XrcDomain* xrc, Evd* evd, const DAT_SRQ_ATTR& attributes);

  void create_queue(Domain& chosen);
  void on_low_watermark() noexcept override;
  void run_deferred() noexcept override;
  // Receives whose events the consumer has not yet taken.
  [[nodiscard]] DAT_COUNT outstanding() const;

  Use<ProtectionZone> zone_;
  Use<XrcDomain> xrc_;  // these two come together
  Use<Evd> evd_;
  DAT_SRQ_ATTR attributes_;
  RegionCache cache_;
  bool armed_ = false;
  std::unique_ptr<device::SharedQueue> queue_;
};

}  // namespace dapple::core
