// The data path: one comparison and a tail call. Every provider must fill these slots.
#include "api/forward.hpp"

using namespace dapple;
using namespace dapple::dat;

DAT_RETURN dat_evd_dequeue(DAT_EVD_HANDLE evd, DAT_EVENT* event) {
  if (is_index(evd)) return bad_handle(DAT_INVALID_HANDLE_EVD_REQUEST);
  return DAT_EVD_DEQUEUE(evd, event);
}

DAT_RETURN dat_ep_post_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) {
  if (is_index(ep)) return bad_handle(DAT_INVALID_HANDLE_EP);
  return DAT_EP_POST_SEND(ep, count, segments, cookie, flags);
}

DAT_RETURN dat_ep_post_recv(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags) {
  if (is_index(ep)) return bad_handle(DAT_INVALID_HANDLE_EP);
  return DAT_EP_POST_RECV(ep, count, segments, cookie, flags);
}

DAT_RETURN dat_ep_post_rdma_write(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                  DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* target,
                                  DAT_COMPLETION_FLAGS flags) {
  if (is_index(ep)) return bad_handle(DAT_INVALID_HANDLE_EP);
  return DAT_EP_POST_RDMA_WRITE(ep, count, segments, cookie, target, flags);
}

DAT_RETURN dat_ep_post_rdma_read(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                                 DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET* source,
                                 DAT_COMPLETION_FLAGS flags) {
  if (is_index(ep)) return bad_handle(DAT_INVALID_HANDLE_EP);
  return DAT_EP_POST_RDMA_READ(ep, count, segments, cookie, source, flags);
}

DAT_RETURN dat_srq_post_recv(DAT_SRQ_HANDLE srq, DAT_COUNT count, DAT_LMR_TRIPLET* segments,
                             DAT_DTO_COOKIE cookie) {
  if (is_index(srq)) return bad_handle(DAT_INVALID_HANDLE_SRQ);
  return DAT_SRQ_POST_RECV(srq, count, segments, cookie);
}

DAT_RETURN dat_evd_wait(DAT_EVD_HANDLE evd, DAT_TIMEOUT timeout, DAT_COUNT threshold,
                        DAT_EVENT* event, DAT_COUNT* remaining) {
  if (is_index(evd)) return bad_handle(DAT_INVALID_HANDLE_EVD_REQUEST);
  return DAT_EVD_WAIT(evd, timeout, threshold, event, remaining);
}
