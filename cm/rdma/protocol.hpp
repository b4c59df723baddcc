// What stock's rdma_cm provider, libdaplofa, adds to rdma_cm. Private data has no header or length,
// so InfiniBand and RoCE deliver it padded with zeros to the size of their message.
#pragma once

#include <rdma/rdma_cma.h>

#include <array>
#include <optional>
#include <system_error>

#include "cm/manager.hpp"

namespace dapple::cm::ofa {

// What InfiniBand's request has room for, after rdma_cm's own header.
inline constexpr std::size_t kMaxPrivateData = 56;

// Throws invalid_argument for 0, which rdma_cm takes to mean any port.
inline std::uint16_t port_of(Service service) {
  constexpr Qualifier kFoldedPorts = 32'001;
  constexpr Qualifier kFirstFoldedPort = 33'534;
  if (service.qualifier == 0) {
    throw std::system_error(std::make_error_code(std::errc::invalid_argument),
                            "with cm=rdma a qualifier is a port, and cannot be 0");
  }
  const bool fits = service.qualifier <= UINT16_MAX;
  return static_cast<std::uint16_t>(fits ? service.qualifier
                                         : service.qualifier % kFoldedPorts + kFirstFoldedPort);
}

// The versions of DAT and of the provider. They tell a consumer's reject from the kernel's.
inline constexpr std::array kRejectHeader{std::byte{2}, std::byte{0}, std::byte{2}, std::byte{0}};

// The consumer's part of a reject, or nothing if no consumer sent it.
inline std::optional<PrivateData> consumer_reject(PrivateData data) {
  if (data.size() < kRejectHeader.size()) return std::nullopt;
  if (data[0] != std::byte{1} && data[0] != std::byte{2}) return std::nullopt;
  return data.subspan(kRejectHeader.size());
}

// The status of RDMA_CM_EVENT_REJECTED on InfiniBand and RoCE.
inline constexpr int kInvalidService = 8;
inline constexpr int kStaleConnection = 10;
inline constexpr int kConsumerDefined = 28;

// A request that only asks whether anybody listens. Every real one has flow control.
inline constexpr rdma_conn_param kProbe = [] {
  rdma_conn_param probe{};
  probe.retry_count = 5;
  probe.rnr_retry_count = 3;
  return probe;
}();

inline bool is_probe(const rdma_conn_param& request) {
  return request.flow_control == 0 && request.responder_resources == 0 &&
         request.initiator_depth == 0 && request.retry_count == kProbe.retry_count &&
         request.rnr_retry_count == kProbe.rnr_retry_count;
}

}  // namespace dapple::cm::ofa
