/* Dapple's calls for programs that are built around an event loop, or that have to tell their users
 * what went wrong. Every adapter announces them with DAPPLE_ATTR_CONTROL. */
#ifndef DAPPLE_CONTROL_H
#define DAPPLE_CONTROL_H

#include <dapple/extensions.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DAPPLE_ATTR_CONTROL "DAPPLE_CONTROL"

typedef enum dapple_control_op {
  DAPPLE_SET_ERROR_BUFFER_OP = 0x450,
  DAPPLE_SP_TCP_PORT_OP,
  DAPPLE_UD_LAST_HANDSHAKE_OP,
  DAPPLE_UD_CANCEL_HANDSHAKE_OP,
  DAPPLE_CNO_DIRECT_CREATE_OP
} DAPPLE_CONTROL_OP;

/* Has the cause of each of this thread's failed calls copied to `buffer`, until it is set to null.
 * With a null `ia` it is for dat_ia_open, and otherwise for the calls on open adapters. */
static inline DAT_RETURN dapple_set_error_buffer(DAT_IA_HANDLE ia, char* buffer, size_t size) {
  return dat_extension_op(ia, DAPPLE_SET_ERROR_BUFFER_OP, buffer, size);
}

/* Gives the TCP port on which a PSP, RSP or CSP listens, or 0 if it uses none. */
static inline DAT_RETURN dapple_sp_tcp_port(DAT_HANDLE sp, in_port_t* port) {
  return dat_extension_op(sp, DAPPLE_SP_TCP_PORT_OP, port);
}

/* Gives the number of the handshake that a UD endpoint began last, by connecting or accepting. The
 * event that ends the handshake has this number in context.as_64 of its extension data. */
static inline DAT_RETURN dapple_ud_last_handshake(DAT_EP_HANDLE ep, DAT_UINT64* handshake) {
  return dat_extension_op(ep, DAPPLE_UD_LAST_HANDSHAKE_OP, handshake);
}

/* Ends a handshake at once, with no event. One that has already ended is left as it is. */
static inline DAT_RETURN dapple_ud_cancel_handshake(DAT_EP_HANDLE ep, DAT_UINT64 handshake) {
  return dat_extension_op(ep, DAPPLE_UD_CANCEL_HANDSHAKE_OP, handshake);
}

/* Like dat_cno_fd_create, but peers may make the descriptor readable themselves, with no thread in
 * between. Enable the EVD just before sleeping, and disable it on waking. Never read it. */
static inline DAT_RETURN dapple_cno_direct_create(DAT_IA_HANDLE ia, DAT_FD* descriptor,
                                                  DAT_CNO_HANDLE* cno) {
  return dat_extension_op(ia, DAPPLE_CNO_DIRECT_CREATE_OP, descriptor, cno);
}

#ifdef __cplusplus
}
#endif

#endif
