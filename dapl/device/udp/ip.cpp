#include "device/udp/ip.hpp"

#include <string>

namespace dapple::device::udp {

Descriptor open_socket(int family) {
  return Descriptor::checked(::socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                             "creating a UDP socket");
}

void add_membership(const Descriptor& socket, const Address& group, const Address& own,
                    unsigned interface) {
  const std::string action = "joining the group " + to_string(group);
  if (group.family() == AF_INET6) {
    set_option(socket, IPPROTO_IPV6, IPV6_JOIN_GROUP, ipv6_mreq{group.v6.sin6_addr, interface},
               action);
  } else {
    const ip_mreqn membership{group.v4.sin_addr, own.v4.sin_addr, static_cast<int>(interface)};
    set_option(socket, IPPROTO_IP, IP_ADD_MEMBERSHIP, membership, action);
  }
}

std::uint32_t route_mtu(const Descriptor& probe, const Address& from, const Address& to) {
  const bool v6 = to.family() == AF_INET6;
  const Address source = from.with_port(0);
  int mtu = 0;
  socklen_t size = sizeof mtu;
  if (::bind(probe.get(), &source.any, source.size()) != 0 ||
      ::connect(probe.get(), &to.any, to.size()) != 0 ||
      ::getsockopt(probe.get(), v6 ? IPPROTO_IPV6 : IPPROTO_IP, v6 ? IPV6_MTU : IP_MTU, &mtu,
                   &size) != 0) {
    const int error = errno;
    throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
                system_failure("finding the route to " + to_string(to), error).what());
  }
  return static_cast<std::uint32_t>(mtu);
}

}  // namespace dapple::device::udp
