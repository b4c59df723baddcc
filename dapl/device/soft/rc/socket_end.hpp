// The end of a connection's socket, on either link.
#pragma once

#include <sys/socket.h>

#include <cerrno>

#include "base/descriptor.hpp"
#include "base/hang_up.hpp"
#include "device/soft/rc/fault.hpp"

namespace dapple::device::soft {

// What a socket error means for the connection. It is 0 for a plain end of file.
inline Fault socket_fault(int error, bool announced) {
  if (is_hang_up(error)) return {.unannounced = announced ? nullptr : "without disconnecting"};
  if (error == EFAULT) {
    return Fault::ours("registered memory is no longer mapped", DAT_DTO_ERR_LOCAL_PROTECTION);
  }
  if (error == ENOMEM || error == ENOBUFS) {
    return Fault::ours("socket memory ran out; close connections, or raise sysctl net.ipv4.tcp_mem",
                       DAT_DTO_ERR_TRANSPORT);
  }
  return Fault::ours("the peer has been silent for longer than DAPL_PEER_TIMEOUT_MS allows",
                     DAT_DTO_ERR_TRANSPORT);
}

// Closing alone would not do, since a forked child may hold the socket too. The side that ends
// second resets, so that neither is left with a port in TIME_WAIT.
inline void end_socket(Descriptor socket, bool peer_has_ended) {
  const sockaddr nowhere{AF_UNSPEC, {}};
  if (!peer_has_ended || ::connect(socket.get(), &nowhere, sizeof nowhere) != 0) {
    ::shutdown(socket.get(), SHUT_RDWR);
  }
}

}  // namespace dapple::device::soft
