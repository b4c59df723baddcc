// What only a socket can ask of IP. RoCE adapters need these too. They throw Error.
#pragma once

#include <sys/socket.h>

#include "base/address.hpp"
#include "base/descriptor.hpp"

namespace dapple::device::udp {

// It does not block.
Descriptor open_socket(int family);

template <typename Value>
bool try_option(const Descriptor& socket, int level, int name, const Value& value) {
  return ::setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

template <typename Value>
void set_option(const Descriptor& socket, int level, int name, const Value& value,
                std::string_view action) {
  if (!try_option(socket, level, name, value)) throw system_failure(action, errno);
}

// Makes the host a member for as long as the socket is open. With an interface of 0, IPv4 takes the
// one that has the address `own`.
void add_membership(const Descriptor& socket, const Address& group, const Address& own,
                    unsigned interface);

// The MTU of the route, with what ICMP has taught of it. It uses up `probe`, a new socket, and
// sends nothing. No route gives DAT_INVALID_ADDRESS.
std::uint32_t route_mtu(const Descriptor& probe, const Address& from, const Address& to);

}  // namespace dapple::device::udp
