/* Handles and the small types that every part of DAT uses. */
#ifndef DAT1_TYPES_BASE_H
#define DAT1_TYPES_BASE_H

#include <dat/dat_error.h>

/* Includes the terminating null. */
#define DAT_NAME_MAX_LENGTH 256
typedef char* DAT_NAME_PTR;

typedef enum dat_boolean {
  DAT_FALSE = 0,
  DAT_TRUE = 1,
} DAT_BOOLEAN;

typedef struct dat_named_attr {
  const char* name;
  const char* value;
} DAT_NAMED_ATTR;

/* In microseconds. */
typedef DAT_UINT32 DAT_TIMEOUT;
#define DAT_TIMEOUT_INFINITE ((DAT_TIMEOUT)~0)

/* A count that the provider cannot tell. */
#define DAT_VALUE_UNKNOWN (((DAT_COUNT)~0) - 1)

/* A value of the program's own, which DAT stores and hands back untouched. */
typedef union dat_context {
  DAT_PVOID as_ptr;
  DAT_UINT64 as_64;
  DAT_UVERYLONG as_index;
} DAT_CONTEXT;
typedef DAT_CONTEXT DAT_DTO_COOKIE;
typedef DAT_CONTEXT DAT_RMR_COOKIE;

typedef DAT_PVOID DAT_HANDLE;
typedef DAT_HANDLE DAT_IA_HANDLE;  /* interface adapter */
typedef DAT_HANDLE DAT_PZ_HANDLE;  /* protection zone */
typedef DAT_HANDLE DAT_LMR_HANDLE; /* local memory region */
typedef DAT_HANDLE DAT_RMR_HANDLE; /* remote memory region: a window onto an LMR */
typedef DAT_HANDLE DAT_EVD_HANDLE; /* event dispatcher */
typedef DAT_HANDLE DAT_CNO_HANDLE; /* consumer notification object: waits on many EVDs */
typedef DAT_HANDLE DAT_EP_HANDLE;  /* endpoint */
typedef DAT_HANDLE DAT_SRQ_HANDLE; /* shared receive queue */
typedef DAT_HANDLE DAT_PSP_HANDLE; /* public service point: listens for any number of peers */
typedef DAT_HANDLE DAT_RSP_HANDLE; /* reserved service point: listens for one */
typedef DAT_HANDLE DAT_CR_HANDLE;  /* connection request */
#define DAT_HANDLE_NULL ((DAT_HANDLE)NULL)

typedef enum dat_handle_type {
  DAT_HANDLE_TYPE_CR,
  DAT_HANDLE_TYPE_EP,
  DAT_HANDLE_TYPE_EVD,
  DAT_HANDLE_TYPE_IA,
  DAT_HANDLE_TYPE_LMR,
  DAT_HANDLE_TYPE_PSP,
  DAT_HANDLE_TYPE_PZ,
  DAT_HANDLE_TYPE_RMR,
  DAT_HANDLE_TYPE_RSP,
  DAT_HANDLE_TYPE_CNO,
  DAT_HANDLE_TYPE_SRQ,
} DAT_HANDLE_TYPE;

typedef DAT_SOCK_ADDR* DAT_IA_ADDRESS_PTR;
/* Tells apart the services on one adapter, as a port number does. */
typedef DAT_UINT64 DAT_CONN_QUAL;
typedef DAT_UINT64 DAT_PORT_QUAL;

/* A graceful close or disconnect does not cut work short; an abrupt one does. */
typedef enum dat_close_flags {
  DAT_CLOSE_ABRUPT_FLAG = 0x00,
  DAT_CLOSE_GRACEFUL_FLAG = 0x01,
} DAT_CLOSE_FLAGS;
#define DAT_CLOSE_DEFAULT DAT_CLOSE_ABRUPT_FLAG

typedef enum dat_qos {
  DAT_QOS_BEST_EFFORT = 0x00,
  DAT_QOS_HIGH_THROUGHPUT = 0x01,
  DAT_QOS_LOW_LATENCY = 0x02,
  DAT_QOS_ECONOMY = 0x04,
  DAT_QOS_PREMIUM = 0x08,
} DAT_QOS;

/* How a posted operation is ordered, and whether its success gives an event or a wake-up. */
typedef enum dat_completion_flags {
  DAT_COMPLETION_DEFAULT_FLAG = 0x00,
  DAT_COMPLETION_SUPPRESS_FLAG = 0x01,
  DAT_COMPLETION_SOLICITED_WAIT_FLAG = 0x02,
  DAT_COMPLETION_UNSIGNALLED_FLAG = 0x04,
  DAT_COMPLETION_BARRIER_FENCE_FLAG = 0x08,
  DAT_COMPLETION_EVD_THRESHOLD_FLAG = 0x10,
} DAT_COMPLETION_FLAGS;

#endif
