// Where a peer listens: an address and a connection qualifier.
#pragma once

#include <netdb.h>
#include <netinet/in.h>

#include <boost/asio/ip/address.hpp>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <dapple/error.hpp>
#include <memory>
#include <ostream>
#include <string>
#include <utility>

namespace dapple {

// DAT's counterpart of a port. Listening on 0 picks a free one.
using Qualifier = std::uint64_t;

namespace detail {

inline asio::ip::address to_address(const sockaddr* from) {
  if (from == nullptr) return {};
  if (from->sa_family == AF_INET6) {
    sockaddr_in6 v6;
    std::memcpy(&v6, from, sizeof v6);
    asio::ip::address_v6::bytes_type bytes;
    std::memcpy(bytes.data(), &v6.sin6_addr, bytes.size());
    return asio::ip::address_v6(bytes, v6.sin6_scope_id);
  }
  sockaddr_in v4;
  std::memcpy(&v4, from, sizeof v4);
  return asio::ip::address_v4(ntohl(v4.sin_addr.s_addr));
}

inline sockaddr_storage to_sockaddr(const asio::ip::address& from, std::uint16_t port = 0) {
  sockaddr_storage storage{};
  if (from.is_v6()) {
    sockaddr_in6 v6{};
    v6.sin6_family = AF_INET6;
    v6.sin6_port = htons(port);
    v6.sin6_scope_id = static_cast<std::uint32_t>(from.to_v6().scope_id());
    std::memcpy(&v6.sin6_addr, from.to_v6().to_bytes().data(), sizeof v6.sin6_addr);
    std::memcpy(&storage, &v6, sizeof v6);
  } else {
    sockaddr_in v4{};
    v4.sin_family = AF_INET;
    v4.sin_port = htons(port);
    v4.sin_addr.s_addr = htonl(from.to_v4().to_uint());
    std::memcpy(&storage, &v4, sizeof v4);
  }
  return storage;
}

// Prefers IPv4, as adapters do when they take an interface's address.
inline asio::ip::address resolve(const std::string& host) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status = ::getaddrinfo(host.c_str(), nullptr, &hints, &found); status != 0) {
    throw Failure(
        status == EAI_AGAIN ? asio::error::host_not_found_try_again : asio::error::host_not_found,
        "look up '" + host + "'");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family == AF_INET) return to_address(entry->ai_addr);
  }
  return to_address(found->ai_addr);
}

}  // namespace detail

class Endpoint {
 public:
  Endpoint() = default;
  Endpoint(boost::asio::ip::address address, Qualifier qualifier)
      : address_(std::move(address)), qualifier_(qualifier) {}

  // Blocks while it looks a name up, and throws if there is no such host.
  Endpoint(const std::string& host, Qualifier qualifier)
      : Endpoint(detail::resolve(host), qualifier) {}

  // Takes Asio's TCP and UDP endpoints. The port becomes the qualifier.
  template <class Ip>
  requires requires(const Ip& ip) {
    { ip.address() } -> std::convertible_to<boost::asio::ip::address>;
    { ip.port() } -> std::convertible_to<Qualifier>;
  }
  Endpoint(const Ip& ip)  // NOLINT(google-explicit-constructor)
      : Endpoint(ip.address(), ip.port()) {}

  [[nodiscard]] boost::asio::ip::address address() const { return address_; }
  [[nodiscard]] Qualifier qualifier() const noexcept { return qualifier_; }

  friend bool operator==(const Endpoint&, const Endpoint&) = default;

 private:
  boost::asio::ip::address address_;
  Qualifier qualifier_ = 0;
};

// "192.0.2.1:7000" or "[::1]:7000", where the number is the qualifier.
inline std::string to_string(const Endpoint& endpoint) {
  const std::string host = endpoint.address().to_string();
  return (endpoint.address().is_v6() ? '[' + host + ']' : host) + ':' +
         std::to_string(endpoint.qualifier());
}

inline std::ostream& operator<<(std::ostream& out, const Endpoint& endpoint) {
  return out << to_string(endpoint);
}

}  // namespace dapple
