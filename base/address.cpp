#include "base/address.hpp"

#include <arpa/inet.h>

#include <cstring>

namespace dapple {

Address copy_ip_address(const sockaddr* source) {
  Address address;
  std::memcpy(&address.v6, source,
              source->sa_family == AF_INET6 ? sizeof address.v6 : sizeof address.v4);
  return address;
}

bool is_loopback(const Address& address) {
  if (address.family() == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr);
  return ntohl(address.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool is_multicast(const Address& address) {
  if (address.family() == AF_INET6) return IN6_IS_ADDR_MULTICAST(&address.v6.sin6_addr);
  return address.family() == AF_INET && IN_MULTICAST(ntohl(address.v4.sin_addr.s_addr));
}

Address wildcard_like(const Address& address) {
  Address wildcard;
  wildcard.any.sa_family = address.any.sa_family;
  return wildcard;
}

bool same_host(const Address& left, const Address& right) {
  if (left.family() != right.family()) return false;
  return left.family() == AF_INET6 ? IN6_ARE_ADDR_EQUAL(&left.v6.sin6_addr, &right.v6.sin6_addr)
                                   : left.v4.sin_addr.s_addr == right.v4.sin_addr.s_addr;
}

std::array<char, INET6_ADDRSTRLEN> to_text(const Address& address) noexcept {
  const void* host = &address.v4.sin_addr;
  if (address.family() == AF_INET6) host = &address.v6.sin6_addr;
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(address.family(), host, text.data(), text.size());
  return text;
}

std::string to_string(const Address& address) {
  const auto text = to_text(address);
  return text[0] != 0 ? text.data() : "(address family " + std::to_string(address.family()) + ")";
}

}  // namespace dapple
