#include "core/ep_setup.hpp"

#include <cstring>
#include <tuple>

#include "core/ia.hpp"

namespace dapple::core {
namespace {

constexpr DAT_COUNT kDefaultDepth = 16;
constexpr DAT_COUNT kDefaultSegments = 4;
constexpr DAT_COUNT kDefaultReadDepth = 4;

}  // namespace

void EndpointSetup::set_handles(const Adapter& adapter, DAT_EP_PARAM_MASK mask,
                                const DAT_EP_PARAM& from) {
  const auto evd = [&](DAT_EVD_HANDLE handle, std::uint32_t flags, DAT_RETURN_SUBTYPE bad) {
    auto* found = adapter.get_unless_null<Evd>(handle, bad);
    require(found == nullptr || found->takes(flags), bad_handle(bad));
    return Use(found);
  };
  if ((mask & DAT_EP_FIELD_PZ_HANDLE) != 0) {
    zone = Use(adapter.get_unless_null<ProtectionZone>(from.pz_handle));
  }
  if ((mask & DAT_EP_FIELD_RECV_EVD_HANDLE) != 0) {
    receives = evd(from.recv_evd_handle, DAT_EVD_DTO_FLAG, DAT_INVALID_HANDLE_EVD_RECV);
  }
  if ((mask & DAT_EP_FIELD_REQUEST_EVD_HANDLE) != 0) {
    requests = evd(from.request_evd_handle, Evd::kCompletionFlags, DAT_INVALID_HANDLE_EVD_REQUEST);
  }
  if ((mask & DAT_EP_FIELD_CONNECT_EVD_HANDLE) != 0) {
    events = EventDestination(adapter, from.connect_evd_handle, DAT_EVD_CONNECTION_FLAG,
                              DAT_INVALID_HANDLE_EVD_CONN);
  }
}

EndpointSetup EndpointSetup::defaults(const Adapter& adapter, cm::QpType type) {
  const device::Attributes& limits = adapter.limits();
  EndpointSetup setup;
  DAT_EP_ATTR& attributes = setup.attributes;
  attributes.max_message_size = attributes.max_rdma_size = limits.max_message_size;
  if (type == cm::QpType::ud) {
    attributes.service_type = static_cast<DAT_SERVICE_TYPE>(DAT_IB_SERVICE_TYPE_UD);
    attributes.max_message_size = limits.mtu;
  }
  attributes.max_recv_dtos = attributes.max_request_dtos =
      std::min(kDefaultDepth, limits.max_queue_depth);
  attributes.max_recv_iov = attributes.max_request_iov = attributes.max_rdma_read_iov =
      attributes.max_rdma_write_iov = std::min(kDefaultSegments, adapter.max_segments());
  attributes.max_rdma_read_in = attributes.max_rdma_read_out = kDefaultReadDepth;
  attributes.srq_soft_hw = DAT_HW_DEFAULT;
  return setup;
}

void EndpointSetup::set_attributes(DAT_EP_PARAM_MASK mask, const DAT_EP_ATTR& from) {
  const auto copy = [&](DAT_EP_PARAM_MASK field, auto member) {
    if ((mask & field) != 0)
      std::memcpy(&(attributes.*member), &(from.*member), sizeof(attributes.*member));
  };
  copy(DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE, &DAT_EP_ATTR::service_type);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE, &DAT_EP_ATTR::max_message_size);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE, &DAT_EP_ATTR::max_rdma_size);
  copy(DAT_EP_FIELD_EP_ATTR_QOS, &DAT_EP_ATTR::qos);
  copy(DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS, &DAT_EP_ATTR::recv_completion_flags);
  copy(DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS, &DAT_EP_ATTR::request_completion_flags);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &DAT_EP_ATTR::max_recv_dtos);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, &DAT_EP_ATTR::max_request_dtos);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV, &DAT_EP_ATTR::max_recv_iov);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV, &DAT_EP_ATTR::max_request_iov);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN, &DAT_EP_ATTR::max_rdma_read_in);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT, &DAT_EP_ATTR::max_rdma_read_out);
  copy(DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW, &DAT_EP_ATTR::srq_soft_hw);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV, &DAT_EP_ATTR::max_rdma_read_iov);
  copy(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV, &DAT_EP_ATTR::max_rdma_write_iov);
}

EndpointSetup EndpointSetup::checked(const Adapter& adapter, unsigned position) const {
  EndpointSetup setup = *this;
  const device::Attributes& limits = adapter.limits();
  DAT_EP_ATTR& wanted = setup.attributes;
  const DAT_RETURN invalid = bad_argument(position);
  require(bits(wanted.service_type) == DAT_SERVICE_TYPE_RC || is_datagram(), invalid);
  if (is_datagram() && !limits.datagrams) {
    throw Error(kUnsupported, "the device " + limits.name + " has no UD service");
  }
  if (is_datagram() && wanted.max_message_size > limits.mtu) {
    throw Error(invalid, "max_message_size is " + std::to_string(wanted.max_message_size) +
                             ", and a datagram holds at most " + std::to_string(limits.mtu));
  }
  require(bits(wanted.qos) == DAT_QOS_BEST_EFFORT, kUnsupported);
  require(((bits(wanted.recv_completion_flags) | bits(wanted.request_completion_flags)) &
           ~kAllCompletionFlags) == 0,
          invalid);
  check_limit("max_request_dtos", wanted.max_request_dtos, limits.max_queue_depth, position);
  check_limit("max_request_iov", wanted.max_request_iov, adapter.max_segments(), position);
  if (setup.xrc) {
    require(!is_datagram() && !setup.receives && &setup.xrc->zone() == setup.zone.get(), invalid);
  } else if (setup.shared_queue) {
    require(!setup.shared_queue->is_xrc(), bad_handle(Srq::kBadHandle));
    require(&setup.shared_queue->zone() == setup.zone.get(), bad_argument(2));
  } else {
    check_limit("max_recv_dtos", wanted.max_recv_dtos, limits.max_queue_depth, position);
    check_limit("max_recv_iov", wanted.max_recv_iov, adapter.max_segments(), position);
  }
  require(wanted.max_rdma_read_in >= 0 && wanted.max_rdma_read_out >= 0, invalid);
  wanted.max_rdma_read_in = std::min({wanted.max_rdma_read_in, limits.max_read_depth_in, 255});
  wanted.max_rdma_read_out = std::min({wanted.max_rdma_read_out, limits.max_read_depth_out, 255});
  wanted.max_rdma_read_iov = std::clamp(wanted.max_rdma_read_iov, 0, adapter.max_segments());
  wanted.max_rdma_write_iov = std::clamp(wanted.max_rdma_write_iov, 0, adapter.max_segments());
  // There are no named attributes, and the consumer's pointers must not be kept.
  wanted.ep_transport_specific_count = wanted.ep_provider_specific_count = 0;
  wanted.ep_transport_specific = wanted.ep_provider_specific = nullptr;
  return setup;
}

bool EndpointSetup::needs_same_queue_pair(const EndpointSetup& other) const {
  const auto shape = [](const EndpointSetup& setup) {
    const DAT_EP_ATTR& sizes = setup.attributes;
    return std::tuple(setup.zone.get(), setup.receives.get(), setup.requests.get(),
                      setup.is_datagram(), sizes.max_recv_dtos, sizes.max_request_dtos,
                      sizes.max_recv_iov, setup.max_rdma_segments(), sizes.max_rdma_read_in,
                      sizes.max_rdma_read_out);
  };
  return shape(*this) == shape(other);
}

}  // namespace dapple::core
