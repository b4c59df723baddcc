/* XRC shared receive queues: one connection feeds any queue of its peer's domain, by number.
 *
 * The attribute is "TRUE" where the adapter has them. Elsewhere dapple_xrc_domain_create returns
 * DAT_MODEL_NOT_SUPPORTED. */
#ifndef DAPPLE_XRC_H
#define DAPPLE_XRC_H

#include <string.h>

#include <dat2/udat.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DAPPLE_ATTR_XRC "DAPPLE_XRC"

/* A queue's number has 24 bits. */
#define DAPPLE_XRC_MAX_SRQ_NUMBER 0xffffffU

/* The first 32 bits of event_extension_data, in the connection request of an XRC endpoint. */
#define DAPPLE_XRC_CONNECT_REQUEST 0x430U

typedef enum dapple_xrc_op {
  DAPPLE_XRC_DOMAIN_CREATE_OP = 0x430,
  DAPPLE_XRC_DOMAIN_FREE_OP,
  DAPPLE_XRC_SRQ_CREATE_OP,
  DAPPLE_XRC_EP_CREATE_OP,
  DAPPLE_XRC_SEND_OP
} DAPPLE_XRC_OP;

typedef DAT_HANDLE DAPPLE_XRC_DOMAIN_HANDLE;

/* Makes a domain, whose queues and endpoints all belong to the protection zone. */
static inline DAT_RETURN dapple_xrc_domain_create(DAT_PZ_HANDLE pz,
                                                  DAPPLE_XRC_DOMAIN_HANDLE* domain) {
  return dat_extension_op(pz, DAPPLE_XRC_DOMAIN_CREATE_OP, domain);
}

/* Gives DAT_INVALID_STATE while the domain has a queue or an endpoint. */
static inline DAT_RETURN dapple_xrc_domain_free(DAPPLE_XRC_DOMAIN_HANDLE domain) {
  return dat_extension_op(domain, DAPPLE_XRC_DOMAIN_FREE_OP);
}

/* Makes a queue whose receives complete on `recv_evd`, and gives the number by which peers name it.
 * All the dat_srq_ calls work on it. */
static inline DAT_RETURN dapple_xrc_srq_create(DAPPLE_XRC_DOMAIN_HANDLE domain,
                                               DAT_EVD_HANDLE recv_evd, const DAT_SRQ_ATTR* attr,
                                               DAT_SRQ_HANDLE* srq, DAT_UINT32* number) {
  return dat_extension_op(domain, DAPPLE_XRC_SRQ_CREATE_OP, recv_evd, attr, srq, number);
}

/* Makes a reliable endpoint whose peer can send to every queue of the domain. It connects, in the
 * usual way, only to another XRC endpoint. `attr` may be null. */
static inline DAT_RETURN dapple_xrc_ep_create(DAPPLE_XRC_DOMAIN_HANDLE domain,
                                              DAT_EVD_HANDLE request_evd,
                                              DAT_EVD_HANDLE connect_evd, const DAT_EP_ATTR* attr,
                                              DAT_EP_HANDLE* ep) {
  return dat_extension_op(domain, DAPPLE_XRC_EP_CREATE_OP, request_evd, connect_evd, attr, ep);
}

/* Sends to the queue with this number in the peer's domain. `immediate` may be null. If there is no
 * such queue, the send completes with DAT_DTO_ERR_REMOTE_RESPONDER and the connection breaks. */
static inline DAT_RETURN dapple_xrc_post_send(DAT_EP_HANDLE ep, DAT_UINT32 srq_number,
                                              DAT_COUNT count, const DAT_LMR_TRIPLET* segments,
                                              DAT_DTO_COOKIE cookie, const DAT_UINT32* immediate,
                                              DAT_COMPLETION_FLAGS flags) {
  return dat_extension_op(ep, DAPPLE_XRC_SEND_OP, srq_number, count, segments, cookie, immediate,
                          flags);
}

/* Whether the event is a connection request that only an XRC endpoint can accept. */
static inline DAT_BOOLEAN dapple_xrc_is_request(const DAT_EVENT* event) {
  DAT_UINT32 type;
  if (event->event_number != DAT_CONNECTION_REQUEST_EVENT) return DAT_FALSE;
  memcpy(&type, event->event_extension_data, sizeof type);
  return type == DAPPLE_XRC_CONNECT_REQUEST ? DAT_TRUE : DAT_FALSE;
}

#ifdef __cplusplus
}
#endif

#endif
