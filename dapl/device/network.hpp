// This machine's network interfaces, and the choice of an adapter's address among them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.hpp"

namespace dapple::device {

struct Interface {
  std::string name;
  unsigned index = 0;
  bool up = false;  // and has a carrier
  bool loopback = false;
  bool bridge = false;
  bool default_route = false;
  std::vector<Address> addresses;  // port 0; link-local IPv6 ones carry their scope
};

struct LocalAddress {
  std::string interface;
  unsigned index = 0;
  Address address;
};

// In the kernel's order, with those that are down or have no address.
std::vector<Interface> list_interfaces();

// An IPv4 or IPv6 literal, perhaps in brackets or with a %scope. A mapped address becomes IPv4.
std::optional<Address> parse_address(std::string_view text);

// IPv4 before IPv6, and link-local addresses last. Empty if the interface has none.
std::optional<LocalAddress> best_address(const Interface& interface);

// The interface that holds this address.
std::optional<LocalAddress> find_address(std::span<const Interface> interfaces,
                                         const Address& address);

// The value of netdev=: an interface or one of our addresses. Throws Error if it is neither.
LocalAddress resolve_netdev(std::span<const Interface> interfaces, std::string_view name);

// An interface, address or host name of this machine; empty for any other name. Throws Error for an
// interface with no address. Names like those of absent devices never wait for a name server.
std::optional<LocalAddress> resolve_local(std::span<const Interface> interfaces,
                                          std::string_view name);

// Skips container bridges and interfaces that are down, and falls back on loopback.
// Throws Error if there is no address at all.
LocalAddress default_address(std::span<const Interface> interfaces);

}  // namespace dapple::device
