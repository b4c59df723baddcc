// The calls whose arguments have the same layout in both versions.
#include "forward.hpp"

using namespace dapple;
using namespace dapple::v1;

DAT_RETURN dat_ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags) {
  return forward<"dat_ia_close">(ia, bits(flags));
}

DAT_RETURN dat_set_consumer_context(DAT_HANDLE handle, DAT_CONTEXT context) {
  return forward<"dat_set_consumer_context">(handle, context);
}

DAT_RETURN dat_get_consumer_context(DAT_HANDLE handle, DAT_CONTEXT* context) {
  return forward<"dat_get_consumer_context">(handle, context);
}

DAT_RETURN dat_get_handle_type(DAT_HANDLE handle, DAT_HANDLE_TYPE* type) {
  return forward<"dat_get_handle_type">(handle, type);
}

DAT_RETURN dat_pz_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE* pz) {
  return forward<"dat_pz_create">(ia, pz);
}

DAT_RETURN dat_pz_query(DAT_PZ_HANDLE pz, DAT_PZ_PARAM_MASK mask, DAT_PZ_PARAM* param) {
  return forward<"dat_pz_query">(pz, bits(mask), param);
}

DAT_RETURN dat_pz_free(DAT_PZ_HANDLE pz) { return forward<"dat_pz_free">(pz); }

DAT_RETURN dat_lmr_free(DAT_LMR_HANDLE lmr) { return forward<"dat_lmr_free">(lmr); }

DAT_RETURN dat_rmr_create(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE* rmr) {
  return forward<"dat_rmr_create">(pz, rmr);
}

DAT_RETURN dat_rmr_free(DAT_RMR_HANDLE rmr) { return forward<"dat_rmr_free">(rmr); }

DAT_RETURN dat_evd_resize(DAT_EVD_HANDLE evd, DAT_COUNT length) {
  return forward<"dat_evd_resize">(evd, length);
}

DAT_RETURN dat_evd_query(DAT_EVD_HANDLE evd, DAT_EVD_PARAM_MASK mask, DAT_EVD_PARAM* param) {
  return forward<"dat_evd_query">(evd, bits(mask), param);
}

DAT_RETURN dat_evd_free(DAT_EVD_HANDLE evd) { return forward<"dat_evd_free">(evd); }

DAT_RETURN dat_ep_get_status(DAT_EP_HANDLE ep, DAT_EP_STATE* state, DAT_BOOLEAN* recv_idle,
                             DAT_BOOLEAN* request_idle) {
  return forward<"dat_ep_get_status">(ep, state, recv_idle, request_idle);
}

DAT_RETURN dat_ep_recv_query(DAT_EP_HANDLE ep, DAT_COUNT* allocated, DAT_COUNT* span) {
  return forward<"dat_ep_recv_query">(ep, allocated, span);
}

DAT_RETURN dat_ep_set_watermark(DAT_EP_HANDLE ep, DAT_COUNT soft_limit, DAT_COUNT hard_limit) {
  return forward<"dat_ep_set_watermark">(ep, soft_limit, hard_limit);
}

DAT_RETURN dat_ep_reset(DAT_EP_HANDLE ep) { return forward<"dat_ep_reset">(ep); }

DAT_RETURN dat_ep_free(DAT_EP_HANDLE ep) { return forward<"dat_ep_free">(ep); }

DAT_RETURN dat_ep_connect(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR address, DAT_CONN_QUAL qualifier,
                          DAT_TIMEOUT timeout, DAT_COUNT data_size, DAT_PVOID data, DAT_QOS qos,
                          DAT_CONNECT_FLAGS flags) {
  return forward<"dat_ep_connect">(ep, address, qualifier, timeout, data_size, data, bits(qos),
                                   bits(flags));
}

DAT_RETURN dat_ep_dup_connect(DAT_EP_HANDLE ep, DAT_EP_HANDLE connected, DAT_TIMEOUT timeout,
                              DAT_COUNT data_size, DAT_PVOID data, DAT_QOS qos) {
  return forward<"dat_ep_dup_connect">(ep, connected, timeout, data_size, data, bits(qos));
}

DAT_RETURN dat_ep_disconnect(DAT_EP_HANDLE ep, DAT_CLOSE_FLAGS flags) {
  return forward<"dat_ep_disconnect">(ep, bits(flags));
}

DAT_RETURN dat_psp_create(DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd,
                          DAT_PSP_FLAGS flags, DAT_PSP_HANDLE* psp) {
  return forward<"dat_psp_create">(ia, qualifier, evd, bits(flags), psp);
}

DAT_RETURN dat_psp_create_any(DAT_IA_HANDLE ia, DAT_CONN_QUAL* qualifier, DAT_EVD_HANDLE evd,
                              DAT_PSP_FLAGS flags, DAT_PSP_HANDLE* psp) {
  return forward<"dat_psp_create_any">(ia, qualifier, evd, bits(flags), psp);
}

DAT_RETURN dat_psp_query(DAT_PSP_HANDLE psp, DAT_PSP_PARAM_MASK mask, DAT_PSP_PARAM* param) {
  return forward<"dat_psp_query">(psp, bits(mask), param);
}

DAT_RETURN dat_psp_free(DAT_PSP_HANDLE psp) { return forward<"dat_psp_free">(psp); }

DAT_RETURN dat_rsp_create(DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EP_HANDLE ep,
                          DAT_EVD_HANDLE evd, DAT_RSP_HANDLE* rsp) {
  return forward<"dat_rsp_create">(ia, qualifier, ep, evd, rsp);
}

DAT_RETURN dat_rsp_query(DAT_RSP_HANDLE rsp, DAT_RSP_PARAM_MASK mask, DAT_RSP_PARAM* param) {
  return forward<"dat_rsp_query">(rsp, bits(mask), param);
}

DAT_RETURN dat_rsp_free(DAT_RSP_HANDLE rsp) { return forward<"dat_rsp_free">(rsp); }

DAT_RETURN dat_cr_query(DAT_CR_HANDLE cr, DAT_CR_PARAM_MASK mask, DAT_CR_PARAM* param) {
  return forward<"dat_cr_query">(cr, bits(mask), param);
}

DAT_RETURN dat_cr_accept(DAT_CR_HANDLE cr, DAT_EP_HANDLE ep, DAT_COUNT data_size, DAT_PVOID data) {
  return forward<"dat_cr_accept">(cr, ep, data_size, data);
}

DAT_RETURN dat_cr_reject(DAT_CR_HANDLE cr) {
  return forward<"dat_cr_reject">(cr, DAT_COUNT{0}, DAT_PVOID{});
}

DAT_RETURN dat_cr_handoff(DAT_CR_HANDLE cr, DAT_CONN_QUAL qualifier) {
  return forward<"dat_cr_handoff">(cr, qualifier);
}

DAT_RETURN dat_srq_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_SRQ_ATTR* attr,
                          DAT_SRQ_HANDLE* srq) {
  return forward<"dat_srq_create">(ia, pz, attr, srq);
}

DAT_RETURN dat_srq_resize(DAT_SRQ_HANDLE srq, DAT_COUNT max_receives) {
  return forward<"dat_srq_resize">(srq, max_receives);
}

DAT_RETURN dat_srq_set_lw(DAT_SRQ_HANDLE srq, DAT_COUNT low_watermark) {
  return forward<"dat_srq_set_lw">(srq, low_watermark);
}

DAT_RETURN dat_srq_free(DAT_SRQ_HANDLE srq) { return forward<"dat_srq_free">(srq); }

DAT_RETURN dat_lmr_create(DAT_IA_HANDLE ia, DAT_MEM_TYPE type, DAT_REGION_DESCRIPTION region,
                          DAT_VLEN length, DAT_PZ_HANDLE pz, DAT_MEM_PRIV_FLAGS rights,
                          DAT_LMR_HANDLE* lmr, DAT_LMR_CONTEXT* lmr_context,
                          DAT_RMR_CONTEXT* rmr_context, DAT_VLEN* registered_length,
                          DAT_VADDR* registered_address) {
  const DAT_RETURN code = forward<"dat_lmr_create">(
      ia, bits(type), region, length, pz, bits(rights), v2::DAT_VA_TYPE_VA, lmr, lmr_context,
      rmr_context, registered_length, registered_address);
  return without_argument(code, DAT_INVALID_ARG7);
}

DAT_RETURN dat_evd_create(DAT_IA_HANDLE ia, DAT_COUNT length, DAT_CNO_HANDLE cno,
                          DAT_EVD_FLAGS flags, DAT_EVD_HANDLE* evd) {
  return forward<"dat_evd_create">(ia, length, cno, bits(flags), evd);
}

DAT_RETURN dat_evd_set_unwaitable(DAT_EVD_HANDLE evd) {
  return forward<"dat_evd_set_unwaitable">(evd);
}

DAT_RETURN dat_evd_clear_unwaitable(DAT_EVD_HANDLE evd) {
  return forward<"dat_evd_clear_unwaitable">(evd);
}

DAT_RETURN dat_evd_modify_cno(DAT_EVD_HANDLE evd, DAT_CNO_HANDLE cno) {
  return forward<"dat_evd_modify_cno">(evd, cno);
}

DAT_RETURN dat_evd_enable(DAT_EVD_HANDLE evd) { return forward<"dat_evd_enable">(evd); }

DAT_RETURN dat_evd_disable(DAT_EVD_HANDLE evd) { return forward<"dat_evd_disable">(evd); }

DAT_RETURN dat_cno_create(DAT_IA_HANDLE ia, DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE* cno) {
  return forward<"dat_cno_create">(ia, agent, cno);
}

DAT_RETURN dat_cno_modify_agent(DAT_CNO_HANDLE cno, DAT_OS_WAIT_PROXY_AGENT agent) {
  return forward<"dat_cno_modify_agent">(cno, agent);
}

DAT_RETURN dat_cno_wait(DAT_CNO_HANDLE cno, DAT_TIMEOUT timeout, DAT_EVD_HANDLE* evd) {
  return forward<"dat_cno_wait">(cno, timeout, evd);
}

DAT_RETURN dat_cno_free(DAT_CNO_HANDLE cno) { return forward<"dat_cno_free">(cno); }
