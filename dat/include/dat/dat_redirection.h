/* For providers: the types of the slots for the calls in <dat/dat.h>. */
#ifndef _DAT_REDIRECTION_H_
#define _DAT_REDIRECTION_H_

#include <dat/udat.h>

typedef struct dat_provider DAT_PROVIDER;

/* Every object of a provider begins with a pointer to its table. */
#ifndef DAT_HANDLE_TO_PROVIDER
#define DAT_HANDLE_TO_PROVIDER(handle) (*(DAT_PROVIDER**)(handle))
#endif

typedef DAT_RETURN (*DAT_IA_OPEN_FUNC)(DAT_NAME_PTR, DAT_COUNT, DAT_EVD_HANDLE*, DAT_IA_HANDLE*);
typedef DAT_RETURN (*DAT_IA_OPENV_FUNC)(DAT_NAME_PTR, DAT_COUNT, DAT_EVD_HANDLE*, DAT_IA_HANDLE*,
                                        DAT_UINT32, DAT_UINT32, DAT_BOOLEAN);
typedef DAT_RETURN (*DAT_IA_QUERY_FUNC)(DAT_IA_HANDLE, DAT_EVD_HANDLE*, DAT_IA_ATTR_MASK,
                                        DAT_IA_ATTR*, DAT_PROVIDER_ATTR_MASK, DAT_PROVIDER_ATTR*);
typedef DAT_RETURN (*DAT_IA_CLOSE_FUNC)(DAT_IA_HANDLE, DAT_CLOSE_FLAGS);
typedef DAT_RETURN (*DAT_SET_CONSUMER_CONTEXT_FUNC)(DAT_HANDLE, DAT_CONTEXT);
typedef DAT_RETURN (*DAT_GET_CONSUMER_CONTEXT_FUNC)(DAT_HANDLE, DAT_CONTEXT*);
typedef DAT_RETURN (*DAT_GET_HANDLE_TYPE_FUNC)(DAT_HANDLE, DAT_HANDLE_TYPE*);
typedef DAT_RETURN (*DAT_PZ_CREATE_FUNC)(DAT_IA_HANDLE, DAT_PZ_HANDLE*);
typedef DAT_RETURN (*DAT_PZ_QUERY_FUNC)(DAT_PZ_HANDLE, DAT_PZ_PARAM_MASK, DAT_PZ_PARAM*);
typedef DAT_RETURN (*DAT_PZ_FREE_FUNC)(DAT_PZ_HANDLE);
typedef DAT_RETURN (*DAT_LMR_FREE_FUNC)(DAT_LMR_HANDLE);
typedef DAT_RETURN (*DAT_LMR_SYNC_RDMA_READ_FUNC)(DAT_IA_HANDLE, const DAT_LMR_TRIPLET*, DAT_VLEN);
typedef DAT_RETURN (*DAT_LMR_SYNC_RDMA_WRITE_FUNC)(DAT_IA_HANDLE, const DAT_LMR_TRIPLET*, DAT_VLEN);
typedef DAT_RETURN (*DAT_RMR_CREATE_FUNC)(DAT_PZ_HANDLE, DAT_RMR_HANDLE*);
typedef DAT_RETURN (*DAT_RMR_QUERY_FUNC)(DAT_RMR_HANDLE, DAT_RMR_PARAM_MASK, DAT_RMR_PARAM*);
typedef DAT_RETURN (*DAT_RMR_BIND_FUNC)(DAT_RMR_HANDLE, const DAT_LMR_TRIPLET*, DAT_MEM_PRIV_FLAGS,
                                        DAT_EP_HANDLE, DAT_RMR_COOKIE, DAT_COMPLETION_FLAGS,
                                        DAT_RMR_CONTEXT*);
typedef DAT_RETURN (*DAT_RMR_FREE_FUNC)(DAT_RMR_HANDLE);
typedef DAT_RETURN (*DAT_EVD_DEQUEUE_FUNC)(DAT_EVD_HANDLE, DAT_EVENT*);
typedef DAT_RETURN (*DAT_EVD_POST_SE_FUNC)(DAT_EVD_HANDLE, const DAT_EVENT*);
typedef DAT_RETURN (*DAT_EVD_RESIZE_FUNC)(DAT_EVD_HANDLE, DAT_COUNT);
typedef DAT_RETURN (*DAT_EVD_QUERY_FUNC)(DAT_EVD_HANDLE, DAT_EVD_PARAM_MASK, DAT_EVD_PARAM*);
typedef DAT_RETURN (*DAT_EVD_FREE_FUNC)(DAT_EVD_HANDLE);
typedef DAT_RETURN (*DAT_EP_CREATE_FUNC)(DAT_IA_HANDLE, DAT_PZ_HANDLE, DAT_EVD_HANDLE,
                                         DAT_EVD_HANDLE, DAT_EVD_HANDLE, const DAT_EP_ATTR*,
                                         DAT_EP_HANDLE*);
typedef DAT_RETURN (*DAT_EP_CREATE_WITH_SRQ_FUNC)(DAT_IA_HANDLE, DAT_PZ_HANDLE, DAT_EVD_HANDLE,
                                                  DAT_EVD_HANDLE, DAT_EVD_HANDLE, DAT_SRQ_HANDLE,
                                                  const DAT_EP_ATTR*, DAT_EP_HANDLE*);
typedef DAT_RETURN (*DAT_EP_QUERY_FUNC)(DAT_EP_HANDLE, DAT_EP_PARAM_MASK, DAT_EP_PARAM*);
typedef DAT_RETURN (*DAT_EP_MODIFY_FUNC)(DAT_EP_HANDLE, DAT_EP_PARAM_MASK, const DAT_EP_PARAM*);
typedef DAT_RETURN (*DAT_EP_GET_STATUS_FUNC)(DAT_EP_HANDLE, DAT_EP_STATE*, DAT_BOOLEAN*,
                                             DAT_BOOLEAN*);
typedef DAT_RETURN (*DAT_EP_RECV_QUERY_FUNC)(DAT_EP_HANDLE, DAT_COUNT*, DAT_COUNT*);
typedef DAT_RETURN (*DAT_EP_SET_WATERMARK_FUNC)(DAT_EP_HANDLE, DAT_COUNT, DAT_COUNT);
typedef DAT_RETURN (*DAT_EP_RESET_FUNC)(DAT_EP_HANDLE);
typedef DAT_RETURN (*DAT_EP_FREE_FUNC)(DAT_EP_HANDLE);
typedef DAT_RETURN (*DAT_EP_CONNECT_FUNC)(DAT_EP_HANDLE, DAT_IA_ADDRESS_PTR, DAT_CONN_QUAL,
                                          DAT_TIMEOUT, DAT_COUNT, DAT_PVOID, DAT_QOS,
                                          DAT_CONNECT_FLAGS);
typedef DAT_RETURN (*DAT_EP_DUP_CONNECT_FUNC)(DAT_EP_HANDLE, DAT_EP_HANDLE, DAT_TIMEOUT, DAT_COUNT,
                                              DAT_PVOID, DAT_QOS);
typedef DAT_RETURN (*DAT_EP_DISCONNECT_FUNC)(DAT_EP_HANDLE, DAT_CLOSE_FLAGS);
typedef DAT_RETURN (*DAT_PSP_CREATE_FUNC)(DAT_IA_HANDLE, DAT_CONN_QUAL, DAT_EVD_HANDLE,
                                          DAT_PSP_FLAGS, DAT_PSP_HANDLE*);
typedef DAT_RETURN (*DAT_PSP_CREATE_ANY_FUNC)(DAT_IA_HANDLE, DAT_CONN_QUAL*, DAT_EVD_HANDLE,
                                              DAT_PSP_FLAGS, DAT_PSP_HANDLE*);
typedef DAT_RETURN (*DAT_PSP_QUERY_FUNC)(DAT_PSP_HANDLE, DAT_PSP_PARAM_MASK, DAT_PSP_PARAM*);
typedef DAT_RETURN (*DAT_PSP_FREE_FUNC)(DAT_PSP_HANDLE);
typedef DAT_RETURN (*DAT_RSP_CREATE_FUNC)(DAT_IA_HANDLE, DAT_CONN_QUAL, DAT_EP_HANDLE,
                                          DAT_EVD_HANDLE, DAT_RSP_HANDLE*);
typedef DAT_RETURN (*DAT_RSP_QUERY_FUNC)(DAT_RSP_HANDLE, DAT_RSP_PARAM_MASK, DAT_RSP_PARAM*);
typedef DAT_RETURN (*DAT_RSP_FREE_FUNC)(DAT_RSP_HANDLE);
typedef DAT_RETURN (*DAT_CR_QUERY_FUNC)(DAT_CR_HANDLE, DAT_CR_PARAM_MASK, DAT_CR_PARAM*);
typedef DAT_RETURN (*DAT_CR_ACCEPT_FUNC)(DAT_CR_HANDLE, DAT_EP_HANDLE, DAT_COUNT, DAT_PVOID);
typedef DAT_RETURN (*DAT_CR_REJECT_FUNC)(DAT_CR_HANDLE);
typedef DAT_RETURN (*DAT_CR_HANDOFF_FUNC)(DAT_CR_HANDLE, DAT_CONN_QUAL);
typedef DAT_RETURN (*DAT_EP_POST_SEND_FUNC)(DAT_EP_HANDLE, DAT_COUNT, DAT_LMR_TRIPLET*,
                                            DAT_DTO_COOKIE, DAT_COMPLETION_FLAGS);
typedef DAT_RETURN (*DAT_EP_POST_RECV_FUNC)(DAT_EP_HANDLE, DAT_COUNT, DAT_LMR_TRIPLET*,
                                            DAT_DTO_COOKIE, DAT_COMPLETION_FLAGS);
typedef DAT_RETURN (*DAT_EP_POST_RDMA_WRITE_FUNC)(DAT_EP_HANDLE, DAT_COUNT, DAT_LMR_TRIPLET*,
                                                  DAT_DTO_COOKIE, const DAT_RMR_TRIPLET*,
                                                  DAT_COMPLETION_FLAGS);
typedef DAT_RETURN (*DAT_EP_POST_RDMA_READ_FUNC)(DAT_EP_HANDLE, DAT_COUNT, DAT_LMR_TRIPLET*,
                                                 DAT_DTO_COOKIE, const DAT_RMR_TRIPLET*,
                                                 DAT_COMPLETION_FLAGS);
typedef DAT_RETURN (*DAT_SRQ_CREATE_FUNC)(DAT_IA_HANDLE, DAT_PZ_HANDLE, DAT_SRQ_ATTR*,
                                          DAT_SRQ_HANDLE*);
typedef DAT_RETURN (*DAT_SRQ_POST_RECV_FUNC)(DAT_SRQ_HANDLE, DAT_COUNT, DAT_LMR_TRIPLET*,
                                             DAT_DTO_COOKIE);
typedef DAT_RETURN (*DAT_SRQ_QUERY_FUNC)(DAT_SRQ_HANDLE, DAT_SRQ_PARAM_MASK, DAT_SRQ_PARAM*);
typedef DAT_RETURN (*DAT_SRQ_RESIZE_FUNC)(DAT_SRQ_HANDLE, DAT_COUNT);
typedef DAT_RETURN (*DAT_SRQ_SET_LW_FUNC)(DAT_SRQ_HANDLE, DAT_COUNT);
typedef DAT_RETURN (*DAT_SRQ_FREE_FUNC)(DAT_SRQ_HANDLE);

/* Calls that go straight to a DAT 1.2 provider. Dapple's handles lead to a DAT 2.0 table instead,
 * so never use these on them. */
#define DAT_IA_QUERY(ia, async_evd, ia_mask, ia_attr, provider_mask, provider_attr)         \
  DAT_HANDLE_TO_PROVIDER(ia)->ia_query_func(ia, async_evd, ia_mask, ia_attr, provider_mask, \
                                            provider_attr)
#define DAT_SET_CONSUMER_CONTEXT(handle, context) \
  DAT_HANDLE_TO_PROVIDER(handle)->set_consumer_context_func(handle, context)
#define DAT_GET_CONSUMER_CONTEXT(handle, context) \
  DAT_HANDLE_TO_PROVIDER(handle)->get_consumer_context_func(handle, context)
#define DAT_GET_HANDLE_TYPE(handle, type) \
  DAT_HANDLE_TO_PROVIDER(handle)->get_handle_type_func(handle, type)
#define DAT_PZ_CREATE(ia, pz) DAT_HANDLE_TO_PROVIDER(ia)->pz_create_func(ia, pz)
#define DAT_PZ_QUERY(pz, mask, param) DAT_HANDLE_TO_PROVIDER(pz)->pz_query_func(pz, mask, param)
#define DAT_PZ_FREE(pz) DAT_HANDLE_TO_PROVIDER(pz)->pz_free_func(pz)
#define DAT_LMR_FREE(lmr) DAT_HANDLE_TO_PROVIDER(lmr)->lmr_free_func(lmr)
#define DAT_LMR_SYNC_RDMA_READ(ia, segments, count) \
  DAT_HANDLE_TO_PROVIDER(ia)->lmr_sync_rdma_read_func(ia, segments, count)
#define DAT_LMR_SYNC_RDMA_WRITE(ia, segments, count) \
  DAT_HANDLE_TO_PROVIDER(ia)->lmr_sync_rdma_write_func(ia, segments, count)
#define DAT_RMR_CREATE(pz, rmr) DAT_HANDLE_TO_PROVIDER(pz)->rmr_create_func(pz, rmr)
#define DAT_RMR_QUERY(rmr, mask, param) \
  DAT_HANDLE_TO_PROVIDER(rmr)->rmr_query_func(rmr, mask, param)
#define DAT_RMR_BIND(rmr, range, rights, ep, cookie, flags, context) \
  DAT_HANDLE_TO_PROVIDER(rmr)->rmr_bind_func(rmr, range, rights, ep, cookie, flags, context)
#define DAT_RMR_FREE(rmr) DAT_HANDLE_TO_PROVIDER(rmr)->rmr_free_func(rmr)
#define DAT_EVD_DEQUEUE(evd, event) DAT_HANDLE_TO_PROVIDER(evd)->evd_dequeue_func(evd, event)
#define DAT_EVD_POST_SE(evd, event) DAT_HANDLE_TO_PROVIDER(evd)->evd_post_se_func(evd, event)
#define DAT_EVD_RESIZE(evd, length) DAT_HANDLE_TO_PROVIDER(evd)->evd_resize_func(evd, length)
#define DAT_EVD_QUERY(evd, mask, param) \
  DAT_HANDLE_TO_PROVIDER(evd)->evd_query_func(evd, mask, param)
#define DAT_EVD_FREE(evd) DAT_HANDLE_TO_PROVIDER(evd)->evd_free_func(evd)
#define DAT_EP_CREATE(ia, pz, recv_evd, request_evd, connect_evd, attr, ep) \
  DAT_HANDLE_TO_PROVIDER(ia)->ep_create_func(ia, pz, recv_evd, request_evd, connect_evd, attr, ep)
#define DAT_EP_CREATE_WITH_SRQ(ia, pz, recv_evd, request_evd, connect_evd, srq, attr, ep)         \
  DAT_HANDLE_TO_PROVIDER(ia)->ep_create_with_srq_func(ia, pz, recv_evd, request_evd, connect_evd, \
                                                      srq, attr, ep)
#define DAT_EP_QUERY(ep, mask, param) DAT_HANDLE_TO_PROVIDER(ep)->ep_query_func(ep, mask, param)
#define DAT_EP_MODIFY(ep, mask, param) DAT_HANDLE_TO_PROVIDER(ep)->ep_modify_func(ep, mask, param)
#define DAT_EP_GET_STATUS(ep, state, recv_idle, request_idle) \
  DAT_HANDLE_TO_PROVIDER(ep)->ep_get_status_func(ep, state, recv_idle, request_idle)
#define DAT_EP_RECV_QUERY(ep, allocated, span) \
  DAT_HANDLE_TO_PROVIDER(ep)->ep_recv_query_func(ep, allocated, span)
#define DAT_EP_SET_WATERMARK(ep, soft_limit, hard_limit) \
  DAT_HANDLE_TO_PROVIDER(ep)->ep_set_watermark_func(ep, soft_limit, hard_limit)
#define DAT_EP_RESET(ep) DAT_HANDLE_TO_PROVIDER(ep)->ep_reset_func(ep)
#define DAT_EP_FREE(ep) DAT_HANDLE_TO_PROVIDER(ep)->ep_free_func(ep)
#define DAT_EP_CONNECT(ep, address, qualifier, timeout, data_size, data, qos, flags)            \
  DAT_HANDLE_TO_PROVIDER(ep)->ep_connect_func(ep, address, qualifier, timeout, data_size, data, \
                                              qos, flags)
#define DAT_EP_DUP_CONNECT(ep, connected, timeout, data_size, data, qos) \
  DAT_HANDLE_TO_PROVIDER(ep)->ep_dup_connect_func(ep, connected, timeout, data_size, data, qos)
#define DAT_EP_DISCONNECT(ep, flags) DAT_HANDLE_TO_PROVIDER(ep)->ep_disconnect_func(ep, flags)
#define DAT_PSP_CREATE(ia, qualifier, evd, flags, psp) \
  DAT_HANDLE_TO_PROVIDER(ia)->psp_create_func(ia, qualifier, evd, flags, psp)
#define DAT_PSP_CREATE_ANY(ia, qualifier, evd, flags, psp) \
  DAT_HANDLE_TO_PROVIDER(ia)->psp_create_any_func(ia, qualifier, evd, flags, psp)
#define DAT_PSP_QUERY(psp, mask, param) \
  DAT_HANDLE_TO_PROVIDER(psp)->psp_query_func(psp, mask, param)
#define DAT_PSP_FREE(psp) DAT_HANDLE_TO_PROVIDER(psp)->psp_free_func(psp)
#define DAT_RSP_CREATE(ia, qualifier, ep, evd, rsp) \
  DAT_HANDLE_TO_PROVIDER(ia)->rsp_create_func(ia, qualifier, ep, evd, rsp)
#define DAT_RSP_QUERY(rsp, mask, param) \
  DAT_HANDLE_TO_PROVIDER(rsp)->rsp_query_func(rsp, mask, param)
#define DAT_RSP_FREE(rsp) DAT_HANDLE_TO_PROVIDER(rsp)->rsp_free_func(rsp)
#define DAT_CR_QUERY(cr, mask, param) DAT_HANDLE_TO_PROVIDER(cr)->cr_query_func(cr, mask, param)
#define DAT_CR_ACCEPT(cr, ep, data_size, data) \
  DAT_HANDLE_TO_PROVIDER(cr)->cr_accept_func(cr, ep, data_size, data)
#define DAT_CR_REJECT(cr) DAT_HANDLE_TO_PROVIDER(cr)->cr_reject_func(cr)
#define DAT_CR_HANDOFF(cr, qualifier) DAT_HANDLE_TO_PROVIDER(cr)->cr_handoff_func(cr, qualifier)
#define DAT_EP_POST_SEND(ep, count, segments, cookie, flags) \
  DAT_HANDLE_TO_PROVIDER(ep)->ep_post_send_func(ep, count, segments, cookie, flags)
#define DAT_EP_POST_RECV(ep, count, segments, cookie, flags) \
  DAT_HANDLE_TO_PROVIDER(ep)->ep_post_recv_func(ep, count, segments, cookie, flags)
#define DAT_EP_POST_RDMA_WRITE(ep, count, segments, cookie, target, flags) \
  DAT_HANDLE_TO_PROVIDER(ep)->ep_post_rdma_write_func(ep, count, segments, cookie, target, flags)
#define DAT_EP_POST_RDMA_READ(ep, count, segments, cookie, source, flags) \
  DAT_HANDLE_TO_PROVIDER(ep)->ep_post_rdma_read_func(ep, count, segments, cookie, source, flags)
#define DAT_SRQ_CREATE(ia, pz, attr, srq) \
  DAT_HANDLE_TO_PROVIDER(ia)->srq_create_func(ia, pz, attr, srq)
#define DAT_SRQ_POST_RECV(srq, count, segments, cookie) \
  DAT_HANDLE_TO_PROVIDER(srq)->srq_post_recv_func(srq, count, segments, cookie)
#define DAT_SRQ_QUERY(srq, mask, param) \
  DAT_HANDLE_TO_PROVIDER(srq)->srq_query_func(srq, mask, param)
#define DAT_SRQ_RESIZE(srq, max_receives) \
  DAT_HANDLE_TO_PROVIDER(srq)->srq_resize_func(srq, max_receives)
#define DAT_SRQ_SET_LW(srq, low_watermark) \
  DAT_HANDLE_TO_PROVIDER(srq)->srq_set_lw_func(srq, low_watermark)
#define DAT_SRQ_FREE(srq) DAT_HANDLE_TO_PROVIDER(srq)->srq_free_func(srq)

#endif
