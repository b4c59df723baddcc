/* Dapple's additions to DAT 2.0. Each is announced by a named provider attribute, which is "TRUE"
 * where the adapter has the feature. Elsewhere the call returns DAT_MODEL_NOT_SUPPORTED. */
#ifndef DAPPLE_EXTENSIONS_H
#define DAPPLE_EXTENSIONS_H

#include <netinet/in.h>
#include <string.h>

#include <dat2/udat.h>

#include <dapple/link.h>
#include <dat2/dat_ib_extensions.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DAPPLE_ATTR_SEND_IMMED "DAPPLE_SEND_IMMED"
#define DAPPLE_ATTR_INJECT "DAPPLE_INJECT"
#define DAPPLE_ATTR_UD_SENDER "DAPPLE_UD_SENDER"
#define DAPPLE_ATTR_UD_ADDRESS "DAPPLE_UD_ADDRESS"
#define DAPPLE_ATTR_ALLOCATOR "DAPPLE_ALLOCATOR"
/* The largest message that dapple_inject takes, in bytes, in decimal. */
#define DAPPLE_ATTR_MAX_INJECT "DAPPLE_MAX_INJECT"
/* "soft", "infiniband", "roce" or "iwarp". */
#define DAPPLE_ATTR_TRANSPORT "DAPPLE_TRANSPORT"

/* A UD payload starts this far into its receive buffer, and the received length includes it. */
#define DAPPLE_UD_HEADER_SIZE 40

/* Clear of the IB operations, and of bits 0x1000 and 0x2000, which the registry interprets. */
typedef enum dapple_op {
  DAPPLE_SEND_IMMED_OP = 0x400,
  DAPPLE_INJECT_OP,
  DAPPLE_UD_EXPORT_ADDRESS_OP,
  DAPPLE_UD_IMPORT_ADDRESS_OP,
  DAPPLE_UD_PEER_ID_OP,
  DAPPLE_MEM_ALLOC_OP,
  DAPPLE_MEM_FREE_OP
} DAPPLE_OP;

/* Everything needed to reach one UD endpoint. The bytes are the same on every architecture. */
typedef struct dapple_ud_address {
  unsigned char bytes[128];
} DAPPLE_UD_ADDRESS;

/* Identifies one UD endpoint. It has no padding: compare or hash it as bytes. */
typedef struct dapple_ud_id {
  unsigned char node[16];
  DAT_UINT32 qpn;
} DAPPLE_UD_ID;

/* Sends with 32 bits of immediate data. `ah` is null on RC. The sender's event is that of a plain
 * send. The receiver gets DAT_IB_DTO_EVENT with val.immed.data set: on RC of type
 * DAT_IB_RECV_IMMED_DATA and operation DAT_IB_DTO_RECV_MSG_IMMED, on UD of type DAT_IB_UD_RECV and
 * operation DAT_IB_DTO_RECV_UD_IMMED. */
static inline DAT_RETURN dapple_post_send_immed(DAT_EP_HANDLE ep, DAT_COUNT count,
                                                const DAT_LMR_TRIPLET* segments,
                                                const DAT_IB_ADDR_HANDLE* ah, DAT_DTO_COOKIE cookie,
                                                DAT_UINT32 immediate, DAT_COMPLETION_FLAGS flags) {
  return dat_extension_op(ep, DAPPLE_SEND_IMMED_OP, count, segments, ah, cookie, immediate, flags);
}

/* Sends a small message from unregistered memory, which is reusable on return. It gives no event,
 * not even when flushed. `ah` is null on RC; `immediate` may be null. A full request queue gives
 * DAT_INSUFFICIENT_RESOURCES: try again. */
static inline DAT_RETURN dapple_inject(DAT_EP_HANDLE ep, const void* data, DAT_SEG_LENGTH size,
                                       const DAT_IB_ADDR_HANDLE* ah, const DAT_UINT32* immediate) {
  return dat_extension_op(ep, DAPPLE_INJECT_OP, data, size, ah, immediate);
}

/* Gives the address of a UD endpoint, for the program to hand to its peers. */
static inline DAT_RETURN dapple_ud_export_address(DAT_EP_HANDLE ep, DAPPLE_UD_ADDRESS* address) {
  return dat_extension_op(ep, DAPPLE_UD_EXPORT_ADDRESS_OP, address);
}

/* Makes an address handle for `ep` with no handshake. Free it with dat_ib_ud_ah_free. */
static inline DAT_RETURN dapple_ud_import_address(DAT_EP_HANDLE ep,
                                                  const DAPPLE_UD_ADDRESS* address,
                                                  DAT_IB_ADDR_HANDLE* ah) {
  return dat_extension_op(ep, DAPPLE_UD_IMPORT_ADDRESS_OP, address, ah);
}

/* Gives the identity that datagrams from the peer behind `ah` carry. */
static inline DAT_RETURN dapple_ud_peer_id(DAT_EP_HANDLE ep, const DAT_IB_ADDR_HANDLE* ah,
                                           DAPPLE_UD_ID* id) {
  return dat_extension_op(ep, DAPPLE_UD_PEER_ID_OP, ah, id);
}

/* Reads the sender from the event of a successful UD receive, through an SRQ or not. */
static inline DAPPLE_UD_ID dapple_ud_sender(const DAT_EVENT* event) {
  DAT_IB_EXTENSION_EVENT_DATA data;
  DAPPLE_UD_ID id;
  memcpy(&data, event->event_extension_data, sizeof data);
  memcpy(id.node, &data.remote_ah.ia_addr.sin6_addr, sizeof id.node);
  id.qpn = data.remote_ah.qpn;
  return id;
}

/* Allocates zeroed, page-aligned memory, to be registered like any other. Peers on the same host
 * reach it with plain loads and stores. A forked child shares it rather than getting a copy. */
static inline DAT_RETURN dapple_mem_alloc(DAT_IA_HANDLE ia, DAT_VLEN size, void** memory) {
  return dat_extension_op(ia, DAPPLE_MEM_ALLOC_OP, size, memory);
}

/* Gives DAT_INVALID_STATE while an LMR covers any of the memory. Closing the IA frees the rest. */
static inline DAT_RETURN dapple_mem_free(DAT_IA_HANDLE ia, void* memory) {
  return dat_extension_op(ia, DAPPLE_MEM_FREE_OP, memory);
}

#ifdef __cplusplus
}
#endif

#endif
