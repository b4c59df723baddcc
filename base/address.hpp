#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string>

namespace dapple {

// An IPv4 or IPv6 socket address. An IPv4 one is complete in its first 16 bytes.
union Address {
  sockaddr_in6 v6{};
  sockaddr_in v4;
  sockaddr any;

  [[nodiscard]] int family() const { return any.sa_family; }
  [[nodiscard]] socklen_t size() const { return family() == AF_INET6 ? sizeof v6 : sizeof v4; }
  [[nodiscard]] std::uint16_t port() const { return ntohs(v4.sin_port); }
  [[nodiscard]] Address with_port(std::uint16_t port) const {
    Address copy = *this;
    copy.v4.sin_port = htons(port);
    return copy;
  }
};

// Copies an IPv4 or IPv6 socket address, and reads no byte beyond it.
Address copy_ip_address(const sockaddr* source);

bool is_loopback(const Address& address);
bool is_multicast(const Address& address);

// 0.0.0.0 or ::, with port 0.
Address wildcard_like(const Address& address);

// Whether the two are equal but for their ports and scopes.
bool same_host(const Address& left, const Address& right);

// "192.0.2.1" or "2001:db8::1", without the port.
std::string to_string(const Address& address);
// The same with no allocation, and empty for any other family.
std::array<char, INET6_ADDRSTRLEN> to_text(const Address& address) noexcept;

}  // namespace dapple
