// What the consumer chooses for an EP: its zone, EVDs, SRQ or XRC domain, and attributes.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/evd.hpp"
#include "core/memory_map.hpp"
#include "core/srq.hpp"

namespace dapple::core {

inline constexpr std::uint32_t kAllCompletionFlags = 0x3F;

struct EndpointSetup {
  static EndpointSetup defaults(const Adapter& adapter, cm::QpType type);

  // These take the fields that the mask names.
  void set_handles(const Adapter& adapter, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM& from);
  void set_attributes(DAT_EP_PARAM_MASK mask, const DAT_EP_ATTR& from);
  // Throws, blaming argument `position`, unless the adapter can make such an endpoint. The result
  // has its RDMA limits clamped to the adapter's.
  [[nodiscard]] EndpointSetup checked(const Adapter& adapter, unsigned position) const;
  [[nodiscard]] bool needs_same_queue_pair(const EndpointSetup& other) const;

  [[nodiscard]] bool is_datagram() const {
    return bits(attributes.service_type) == DAT_IB_SERVICE_TYPE_UD;
  }
  [[nodiscard]] cm::QpType type() const {
    return is_datagram() ? cm::QpType::ud : xrc ? cm::QpType::xrc : cm::QpType::rc;
  }
  [[nodiscard]] bool shares_receives() const { return shared_queue || xrc; }
  // Calls `action` with where receives complete, if anywhere: the EVD, or the XRC domain.
  template <typename Action>
  void visit_receive_evds(Action action) const {
    if (xrc) action(*xrc);
    if (receives) action(*receives);
  }
  // Programs ask for none of each of these, and then use one.
  [[nodiscard]] std::uint32_t max_requests() const {
    return at_least_one(attributes.max_request_dtos);
  }
  [[nodiscard]] std::uint32_t max_receives() const {
    return at_least_one(attributes.max_recv_dtos);
  }
  [[nodiscard]] std::uint32_t max_send_segments() const {
    return at_least_one(attributes.max_request_iov);
  }
  [[nodiscard]] std::uint32_t max_receive_segments() const {
    return at_least_one(attributes.max_recv_iov);
  }
  // Programs declare no RDMA segments and then use as many as they send with.
  [[nodiscard]] std::uint32_t max_rdma_segments() const {
    return at_least_one(std::max(
        {attributes.max_request_iov, attributes.max_rdma_read_iov, attributes.max_rdma_write_iov}));
  }
  // Programs clear the whole structure, so zero there means no watermark.
  [[nodiscard]] DAT_COUNT soft_watermark() const {
    return shares_receives() && attributes.srq_soft_hw > 0 ? attributes.srq_soft_hw
                                                           : DAT_WATERMARK_INFINITE;
  }

  Use<ProtectionZone> zone;
  Use<Evd> receives;
  Use<Evd> requests;
  EventDestination events;
  Use<Srq> shared_queue;
  Use<XrcDomain> xrc;
  DAT_EP_ATTR attributes{};

 private:
  static std::uint32_t at_least_one(DAT_COUNT count) {
    return static_cast<std::uint32_t>(std::max(count, 1));
  }
};

}  // namespace dapple::core
