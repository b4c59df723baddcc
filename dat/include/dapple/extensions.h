/* Dapple's additions to DAT 2.0. Each is announced by a named provider attribute, which is "TRUE"
 * where the adapter has the feature. Elsewhere the call returns DAT_MODEL_NOT_SUPPORTED. */
#ifndef DAPPLE_EXTENSIONS_H
#define DAPPLE_EXTENSIONS_H

#include <netinet/in.h>
#include <stdint.h>
#include <string.h>

#include <dat2/udat.h>

#include <dapple/link.h>
#include <dat2/dat_ib_extensions.h>

#include <dapple/xrc.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DAPPLE_ATTR_SEND_IMMED "DAPPLE_SEND_IMMED"
#define DAPPLE_ATTR_INJECT "DAPPLE_INJECT"
#define DAPPLE_ATTR_UD_SENDER "DAPPLE_UD_SENDER"
#define DAPPLE_ATTR_UD_ADDRESS "DAPPLE_UD_ADDRESS"
#define DAPPLE_ATTR_UD_REPLY "DAPPLE_UD_REPLY"
#define DAPPLE_ATTR_UD_MULTICAST "DAPPLE_UD_MULTICAST"
#define DAPPLE_ATTR_UD_BATCH "DAPPLE_UD_BATCH"
#define DAPPLE_ATTR_UD_DROPS "DAPPLE_UD_DROPS"
#define DAPPLE_ATTR_UD_PATH "DAPPLE_UD_PATH"
#define DAPPLE_ATTR_ALLOCATOR "DAPPLE_ALLOCATOR"
/* The largest message that dapple_inject takes, in bytes, in decimal. */
#define DAPPLE_ATTR_MAX_INJECT "DAPPLE_MAX_INJECT"
/* "soft", "infiniband", "roce" or "iwarp". */
#define DAPPLE_ATTR_TRANSPORT "DAPPLE_TRANSPORT"
/* The connection manager: "socket" or "rdma". */
#define DAPPLE_ATTR_CM "DAPPLE_CM"
/* "TRUE" if a send waits for the peer to post a receive. Otherwise it breaks the connection. */
#define DAPPLE_ATTR_SEND_WAITS "DAPPLE_SEND_WAITS"
/* "TRUE" if a send or write completes only once the peer has the data, and an accept only once the
 * peer has that. Otherwise each completes as it leaves, and a refusal just ends the connection. */
#define DAPPLE_ATTR_REMOTE_COMPLETION "DAPPLE_REMOTE_COMPLETION"

/* A UD payload starts this far into its receive buffer, and the received length includes it. */
#define DAPPLE_UD_HEADER_SIZE 40
/* The UDP port of a multicast group whose address names none. */
#define DAPPLE_UD_GROUP_PORT 18791

/* Clear of the IB operations, and of bits 0x1000 and 0x2000, which the registry interprets. */
typedef enum dapple_op {
  DAPPLE_SEND_IMMED_OP = 0x400,
  DAPPLE_INJECT_OP,
  DAPPLE_UD_EXPORT_ADDRESS_OP,
  DAPPLE_UD_IMPORT_ADDRESS_OP,
  DAPPLE_UD_PEER_ID_OP,
  DAPPLE_MEM_ALLOC_OP,
  DAPPLE_MEM_FREE_OP,
  DAPPLE_UD_POST_REPLY_OP = 0x410,
  DAPPLE_UD_SENDER_ADDRESS_OP,
  DAPPLE_UD_JOIN_OP,
  DAPPLE_UD_LEAVE_OP,
  DAPPLE_UD_GROUP_ADDRESS_OP,
  DAPPLE_UD_POST_SENDS_OP,
  DAPPLE_UD_POST_RECVS_OP,
  DAPPLE_EVD_DEQUEUE_MANY_OP,
  DAPPLE_UD_QUERY_DROPS_OP,
  DAPPLE_UD_PATH_PAYLOAD_OP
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

/* One datagram for dapple_ud_post_sends. It goes to `ah` or, if that is null, back to `sender`. */
typedef struct dapple_ud_send {
  const DAT_LMR_TRIPLET* segments;
  DAT_COUNT count;
  DAT_COMPLETION_FLAGS flags;
  const DAT_IB_ADDR_HANDLE* ah;
  const DAPPLE_UD_ID* sender;
  const DAT_UINT32* immediate; /* may be null */
  DAT_DTO_COOKIE cookie;
} DAPPLE_UD_SEND;

/* One receive for dapple_ud_post_recvs. */
typedef struct dapple_ud_recv {
  const DAT_LMR_TRIPLET* segments;
  DAT_COUNT count;
  DAT_DTO_COOKIE cookie;
} DAPPLE_UD_RECV;

/* In place of a count that the device cannot keep. */
#define DAPPLE_NOT_COUNTED UINT64_MAX

/* Datagrams lost since the endpoint was made, by cause. Those marked "adapter" were lost before it
 * was known whom they were for, so every UD endpoint of the adapter counts them. */
typedef struct dapple_ud_drops {
  /* On the way in. */
  DAT_UINT64 no_receive;      /* none was posted */
  DAT_UINT64 too_long;        /* for the receive, which failed with DAT_DTO_ERR_LOCAL_LENGTH */
  DAT_UINT64 wrong_key;       /* it had another endpoint's Q_Key */
  DAT_UINT64 inbox_full;      /* adapter: its shared-memory inbox had no room */
  DAT_UINT64 socket_full;     /* adapter: a UDP socket's buffer had no room */
  DAT_UINT64 unauthenticated; /* adapter: it did not prove the job key */
  DAT_UINT64 stray;           /* adapter: it was malformed, or for no endpoint that exists */
  /* On the way out. These sends completed with success, as every UD send does. */
  DAT_UINT64 peer_full;   /* the inbox of a peer on this host was full, and it was not reading */
  DAT_UINT64 unreachable; /* there was no route, or the peer on this host had died */
  DAT_UINT64 send_error;  /* the kernel or the adapter refused it for any other reason */
  DAT_UINT64 reserved[6]; /* DAPPLE_NOT_COUNTED */
} DAPPLE_UD_DROPS;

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

/* Sends to a sender that dapple_ud_sender named, with no handshake and no handle to keep. Otherwise
 * it is like dat_ib_post_send_ud. The adapter remembers at least the 4,096 senders that it heard
 * from last; any other gives DAT_INVALID_ADDRESS. The endpoint keeps the way to at most 256 of
 * them. */
static inline DAT_RETURN dapple_ud_post_reply(DAT_EP_HANDLE ep, DAT_COUNT count,
                                              const DAT_LMR_TRIPLET* segments,
                                              const DAPPLE_UD_ID* sender, DAT_DTO_COOKIE cookie,
                                              DAT_COMPLETION_FLAGS flags) {
  return dat_extension_op(ep, DAPPLE_UD_POST_REPLY_OP, count, segments, sender, cookie, flags);
}

/* Makes an address handle for such a sender, which lasts after the adapter has forgotten it. Free
 * it with dat_ib_ud_ah_free. */
static inline DAT_RETURN dapple_ud_sender_address(DAT_EP_HANDLE ep, const DAPPLE_UD_ID* sender,
                                                  DAT_IB_ADDR_HANDLE* ah) {
  return dat_extension_op(ep, DAPPLE_UD_SENDER_ADDRESS_OP, sender, ah);
}

/* From its return, `ep` receives what is sent to the group, its own datagrams too. `group` is an
 * IPv4 or IPv6 multicast address. Where UDP carries the group its port counts, and 0 means
 * DAPPLE_UD_GROUP_PORT. Joining twice gives DAT_INVALID_STATE. Freeing `ep` leaves its groups. */
static inline DAT_RETURN dapple_ud_join(DAT_EP_HANDLE ep, const DAT_SOCK_ADDR* group) {
  return dat_extension_op(ep, DAPPLE_UD_JOIN_OP, group);
}

/* Gives DAT_INVALID_STATE unless `ep` has joined the group. */
static inline DAT_RETURN dapple_ud_leave(DAT_EP_HANDLE ep, const DAT_SOCK_ADDR* group) {
  return dat_extension_op(ep, DAPPLE_UD_LEAVE_OP, group);
}

/* Makes an address handle that sends to a group, joined or not. Free it with dat_ib_ud_ah_free. */
static inline DAT_RETURN dapple_ud_group_address(DAT_EP_HANDLE ep, const DAT_SOCK_ADDR* group,
                                                 DAT_IB_ADDR_HANDLE* ah) {
  return dat_extension_op(ep, DAPPLE_UD_GROUP_ADDRESS_OP, group, ah);
}

/* Posts the sends in order, and stops at the first that fails, whose error it returns. `posted`,
 * which may be null, gets the number before that one. Each completes as if it had been posted
 * alone. */
static inline DAT_RETURN dapple_ud_post_sends(DAT_EP_HANDLE ep, const DAPPLE_UD_SEND* sends,
                                              DAT_COUNT count, DAT_COUNT* posted) {
  return dat_extension_op(ep, DAPPLE_UD_POST_SENDS_OP, sends, count, posted);
}

/* The same for receives. */
static inline DAT_RETURN dapple_ud_post_recvs(DAT_EP_HANDLE ep, const DAPPLE_UD_RECV* receives,
                                              DAT_COUNT count, DAT_COUNT* posted) {
  return dat_extension_op(ep, DAPPLE_UD_POST_RECVS_OP, receives, count, posted);
}

/* dat_evd_dequeue for up to `capacity` events, from any EVD. It succeeds if it took at least one.
 */
static inline DAT_RETURN dapple_evd_dequeue_many(DAT_EVD_HANDLE evd, DAT_EVENT* events,
                                                 DAT_COUNT capacity, DAT_COUNT* taken) {
  return dat_extension_op(evd, DAPPLE_EVD_DEQUEUE_MANY_OP, events, capacity, taken);
}

static inline DAT_RETURN dapple_ud_query_drops(DAT_EP_HANDLE ep, DAPPLE_UD_DROPS* drops) {
  return dat_extension_op(ep, DAPPLE_UD_QUERY_DROPS_OP, drops);
}

/* Gives the largest payload that reaches `ah` without IP fragments, as far as this host knows now.
 * It is never more than the adapter's MTU. No route gives DAT_INVALID_ADDRESS. */
static inline DAT_RETURN dapple_ud_path_payload(DAT_EP_HANDLE ep, const DAT_IB_ADDR_HANDLE* ah,
                                                DAT_COUNT* bytes) {
  return dat_extension_op(ep, DAPPLE_UD_PATH_PAYLOAD_OP, ah, bytes);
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
