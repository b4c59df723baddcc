// The calls that take or give a structure of attributes or parameters whose layout differs.
#include "forward.hpp"

namespace dapple::v1 {
namespace {

// The fields whose types are alike, in either direction.
template <typename From, typename To>
void copy_endpoint_attributes(const From& from, To& to) {
  set_bits(to.service_type, bits(from.service_type));
  set_bits(to.qos, bits(from.qos));
  set_bits(to.recv_completion_flags, bits(from.recv_completion_flags));
  set_bits(to.request_completion_flags, bits(from.request_completion_flags));
  to.max_recv_dtos = from.max_recv_dtos;
  to.max_request_dtos = from.max_request_dtos;
  to.max_recv_iov = from.max_recv_iov;
  to.max_request_iov = from.max_request_iov;
  to.max_rdma_read_in = from.max_rdma_read_in;
  to.max_rdma_read_out = from.max_rdma_read_out;
  to.srq_soft_hw = from.srq_soft_hw;
  to.max_rdma_read_iov = from.max_rdma_read_iov;
  to.max_rdma_write_iov = from.max_rdma_write_iov;
  to.ep_transport_specific_count = from.ep_transport_specific_count;
  to.ep_provider_specific_count = from.ep_provider_specific_count;
  to.ep_transport_specific =
      reinterpret_cast<decltype(to.ep_transport_specific)>(from.ep_transport_specific);
  to.ep_provider_specific =
      reinterpret_cast<decltype(to.ep_provider_specific)>(from.ep_provider_specific);
}

template <typename From, typename To>
void copy_endpoint_parameters(const From& from, To& to) {
  to.ia_handle = from.ia_handle;
  set_bits(to.ep_state, bits(from.ep_state));
  to.local_ia_address_ptr = from.local_ia_address_ptr;
  to.local_port_qual = from.local_port_qual;
  to.remote_ia_address_ptr = from.remote_ia_address_ptr;
  to.remote_port_qual = from.remote_port_qual;
  to.pz_handle = from.pz_handle;
  to.recv_evd_handle = from.recv_evd_handle;
  to.request_evd_handle = from.request_evd_handle;
  to.connect_evd_handle = from.connect_evd_handle;
  to.srq_handle = from.srq_handle;
}

// False if a field that `mask` selects has a value that DAT 2.0 would take for another.
bool translate(const DAT_EP_ATTR& from, DAT_EP_PARAM_MASK mask, v2::DAT_EP_ATTR& to) {
  copy_endpoint_attributes(from, to);
  to.max_message_size = static_cast<v2::DAT_SEG_LENGTH>(from.max_message_size);
  to.max_rdma_size = static_cast<v2::DAT_SEG_LENGTH>(from.max_rdma_size);
  const auto unused = [&](DAT_EP_PARAM_MASK field) { return (mask & field) == 0; };
  return (unused(DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE) ||
          bits(from.service_type) == DAT_SERVICE_TYPE_RC) &&
         (unused(DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE) || fits_dat2(from.max_message_size)) &&
         (unused(DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE) || fits_dat2(from.max_rdma_size));
}

void translate(const v2::DAT_EP_PARAM& from, DAT_EP_PARAM& to) {
  copy_endpoint_parameters(from, to);
  copy_endpoint_attributes(from.ep_attr, to.ep_attr);
  to.ep_attr.max_message_size = from.ep_attr.max_message_size;
  to.ep_attr.max_rdma_size = from.ep_attr.max_rdma_size;
}

void translate(const v2::DAT_IA_ATTR& from, DAT_IA_ATTR& to) {
  std::memcpy(to.adapter_name, from.adapter_name, sizeof to.adapter_name);
  std::memcpy(to.vendor_name, from.vendor_name, sizeof to.vendor_name);
  to.hardware_version_major = from.hardware_version_major;
  to.hardware_version_minor = from.hardware_version_minor;
  to.firmware_version_major = from.firmware_version_major;
  to.firmware_version_minor = from.firmware_version_minor;
  to.ia_address_ptr = from.ia_address_ptr;
  to.max_eps = from.max_eps;
  to.max_dto_per_ep = from.max_dto_per_ep;
  to.max_rdma_read_per_ep_in = from.max_rdma_read_per_ep_in;
  to.max_rdma_read_per_ep_out = from.max_rdma_read_per_ep_out;
  to.max_evds = from.max_evds;
  to.max_evd_qlen = from.max_evd_qlen;
  to.max_iov_segments_per_dto = from.max_iov_segments_per_dto;
  to.max_lmrs = from.max_lmrs;
  to.max_lmr_block_size = from.max_lmr_block_size;
  to.max_lmr_virtual_address = from.max_lmr_virtual_address;
  to.max_pzs = from.max_pzs;
  to.max_message_size = from.max_message_size;
  to.max_rdma_size = from.max_rdma_size;
  to.max_rmrs = from.max_rmrs;
  to.max_rmr_target_address = from.max_rmr_target_address;
  to.max_srqs = from.max_srqs;
  to.max_ep_per_srq = from.max_ep_per_srq;
  to.max_recv_per_srq = from.max_recv_per_srq;
  to.max_iov_segments_per_rdma_read = from.max_iov_segments_per_rdma_read;
  to.max_iov_segments_per_rdma_write = from.max_iov_segments_per_rdma_write;
  to.max_rdma_read_in = from.max_rdma_read_in;
  to.max_rdma_read_out = from.max_rdma_read_out;
  to.num_transport_attr = from.num_transport_attr;
  to.num_vendor_attr = from.num_vendor_attr;
  set_bits(to.max_rdma_read_per_ep_in_guaranteed, bits(from.max_rdma_read_per_ep_in_guaranteed));
  set_bits(to.max_rdma_read_per_ep_out_guaranteed, bits(from.max_rdma_read_per_ep_out_guaranteed));
  to.transport_attr = reinterpret_cast<DAT_NAMED_ATTR*>(from.transport_attr);
  to.vendor_attr = reinterpret_cast<DAT_NAMED_ATTR*>(from.vendor_attr);
}

void translate(const v2::DAT_PROVIDER_ATTR& from, DAT_PROVIDER_ATTR& to) {
  constexpr std::size_t kAlike = offsetof(DAT_PROVIDER_ATTR, num_provider_specific_attr);
  static_assert(kAlike == offsetof(v2::DAT_PROVIDER_ATTR, rdma_read_lmr_rmr_context_exposure));
  std::memcpy(&to, &from, kAlike);
  to.dapl_version_major = DAT_VERSION_MAJOR;
  to.dapl_version_minor = DAT_VERSION_MINOR;
  set_bits(to.completion_flags_supported,
           bits(from.completion_flags_supported) &
               ~std::uint32_t{v2::DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG});
  to.is_thread_safe = DAT_TRUE;
  to.num_provider_specific_attr = from.num_provider_specific_attr;
  to.provider_specific_attr = reinterpret_cast<DAT_NAMED_ATTR*>(from.provider_specific_attr);
}

void translate(const v2::DAT_LMR_PARAM& from, DAT_LMR_PARAM& to) {
  to.ia_handle = from.ia_handle;
  set_bits(to.mem_type, bits(from.mem_type));
  std::memcpy(&to.region_desc, &from.region_desc, sizeof to.region_desc);
  to.length = from.length;
  to.pz_handle = from.pz_handle;
  set_bits(to.mem_priv, bits(from.mem_priv));
  to.lmr_context = from.lmr_context;
  to.rmr_context = from.rmr_context;
  to.registered_size = from.registered_size;
  to.registered_address = from.registered_address;
}

void translate(const v2::DAT_RMR_PARAM& from, DAT_RMR_PARAM& to) {
  to.ia_handle = from.ia_handle;
  to.pz_handle = from.pz_handle;
  to.lmr_triplet = {from.lmr_triplet.lmr_context, 0, from.lmr_triplet.virtual_address,
                    from.lmr_triplet.segment_length};
  set_bits(to.mem_priv, bits(from.mem_priv));
  to.rmr_context = from.rmr_context;
}

void translate(const v2::DAT_CNO_PARAM& from, DAT_CNO_PARAM& to) {
  to = {from.ia_handle, DAT_OS_WAIT_PROXY_AGENT_NULL};
  if (from.proxy_type != v2::DAT_PROXY_TYPE_AGENT) return;
  to.agent = {from.proxy.agent.instance_data, from.proxy.agent.proxy_agent_func};
}

void translate(const v2::DAT_SRQ_PARAM& from, DAT_SRQ_PARAM& to) {
  static_assert(sizeof from == sizeof to);
  std::memcpy(&to, &from, sizeof to);
  to.srq_state = from.srq_state == v2::DAT_SRQ_STATE_OPERATIONAL ? DAT_SRQ_STATE_OPERATIONAL
                                                                 : DAT_SRQ_STATE_ERROR;
}

// Dapple fills the whole structure whatever the mask, so all that carries over is whether the mask
// is valid. The lowest bit is a field in every mask.
template <Symbol kName, typename Translated, typename Mask, typename Parameters>
DAT_RETURN query(DAT_HANDLE handle, Mask mask, Mask all_fields, Parameters* parameters) {
  Translated found{};
  const Mask asked = (mask & ~all_fields) == 0 ? Mask{1} : ~Mask{0};
  const DAT_RETURN code = forward<kName>(handle, asked, parameters != nullptr ? &found : nullptr);
  if (code == DAT_SUCCESS) translate(found, *parameters);
  return code;
}

// DAT 2.0 put a field after the state, which moved those before the attributes up by one bit.
DAT_EP_PARAM_MASK translate_mask(DAT_EP_PARAM_MASK mask) {
  constexpr DAT_EP_PARAM_MASK kUnmoved =
      DAT_EP_FIELD_IA_HANDLE | DAT_EP_FIELD_EP_STATE | DAT_EP_FIELD_EP_ATTR_ALL;
  return (mask & kUnmoved) | (mask & ~kUnmoved) << 1;
}

}  // namespace
}  // namespace dapple::v1

using namespace dapple;
using namespace dapple::v1;

DAT_RETURN dat_ia_query(DAT_IA_HANDLE ia, DAT_EVD_HANDLE* async_evd, DAT_IA_ATTR_MASK ia_mask,
                        DAT_IA_ATTR* ia_attr, DAT_PROVIDER_ATTR_MASK provider_mask,
                        DAT_PROVIDER_ATTR* provider_attr) {
  v2::DAT_IA_ATTR adapter{};
  v2::DAT_PROVIDER_ATTR provider{};
  // Dapple asks of these masks only whether they are zero.
  const DAT_RETURN code =
      forward<"dat_ia_query">(ia, async_evd, ia_mask, ia_attr != nullptr ? &adapter : nullptr,
                              provider_mask, provider_attr != nullptr ? &provider : nullptr);
  if (code != DAT_SUCCESS) return code;
  if (ia_attr != nullptr) translate(adapter, *ia_attr);
  if (provider_attr != nullptr) translate(provider, *provider_attr);
  return code;
}

DAT_RETURN dat_ep_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE recv_evd,
                         DAT_EVD_HANDLE request_evd, DAT_EVD_HANDLE connect_evd,
                         const DAT_EP_ATTR* attr, DAT_EP_HANDLE* ep) {
  v2::DAT_EP_ATTR translated{};
  if (attr != nullptr && !translate(*attr, DAT_EP_FIELD_ALL, translated)) {
    return bad_argument(DAT_INVALID_ARG6);
  }
  return forward<"dat_ep_create">(ia, pz, recv_evd, request_evd, connect_evd,
                                  attr != nullptr ? &translated : nullptr, ep);
}

DAT_RETURN dat_ep_create_with_srq(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE recv_evd,
                                  DAT_EVD_HANDLE request_evd, DAT_EVD_HANDLE connect_evd,
                                  DAT_SRQ_HANDLE srq, const DAT_EP_ATTR* attr, DAT_EP_HANDLE* ep) {
  v2::DAT_EP_ATTR translated{};
  if (attr != nullptr && !translate(*attr, DAT_EP_FIELD_ALL, translated)) {
    return bad_argument(DAT_INVALID_ARG7);
  }
  return forward<"dat_ep_create_with_srq">(ia, pz, recv_evd, request_evd, connect_evd, srq,
                                           attr != nullptr ? &translated : nullptr, ep);
}

DAT_RETURN dat_ep_modify(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM* param) {
  if ((mask & ~DAT_EP_FIELD_ALL) != 0) return bad_argument(DAT_INVALID_ARG2);
  v2::DAT_EP_PARAM translated{};
  if (param != nullptr) {
    copy_endpoint_parameters(*param, translated);
    if (!translate(param->ep_attr, mask, translated.ep_attr)) return bad_argument(DAT_INVALID_ARG3);
  }
  return forward<"dat_ep_modify">(ep, translate_mask(mask),
                                  param != nullptr ? &translated : nullptr);
}

DAT_RETURN dat_ep_query(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, DAT_EP_PARAM* param) {
  return query<"dat_ep_query", v2::DAT_EP_PARAM, DAT_EP_PARAM_MASK>(ep, mask, DAT_EP_FIELD_ALL,
                                                                    param);
}

DAT_RETURN dat_lmr_query(DAT_LMR_HANDLE lmr, DAT_LMR_PARAM_MASK mask, DAT_LMR_PARAM* param) {
  return query<"dat_lmr_query", v2::DAT_LMR_PARAM, std::uint32_t>(lmr, bits(mask),
                                                                  DAT_LMR_FIELD_ALL, param);
}

DAT_RETURN dat_rmr_query(DAT_RMR_HANDLE rmr, DAT_RMR_PARAM_MASK mask, DAT_RMR_PARAM* param) {
  return query<"dat_rmr_query", v2::DAT_RMR_PARAM, std::uint32_t>(rmr, bits(mask),
                                                                  DAT_RMR_FIELD_ALL, param);
}

DAT_RETURN dat_cno_query(DAT_CNO_HANDLE cno, DAT_CNO_PARAM_MASK mask, DAT_CNO_PARAM* param) {
  return query<"dat_cno_query", v2::DAT_CNO_PARAM, std::uint32_t>(cno, bits(mask),
                                                                  DAT_CNO_FIELD_ALL, param);
}

DAT_RETURN dat_srq_query(DAT_SRQ_HANDLE srq, DAT_SRQ_PARAM_MASK mask, DAT_SRQ_PARAM* param) {
  return query<"dat_srq_query", v2::DAT_SRQ_PARAM, std::uint32_t>(srq, bits(mask),
                                                                  DAT_SRQ_FIELD_ALL, param);
}
