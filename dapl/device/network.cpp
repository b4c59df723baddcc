#include "device/network.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <memory>
#include <tuple>

#include "base/descriptor.hpp"
#include "base/host_name.hpp"
#include "base/stdio_guard.hpp"
#include "base/system_file.hpp"

namespace dapple::device {
namespace {

// IFF_LOWER_UP, which glibc's header lacks. IFF_RUNNING follows it up to a second late.
constexpr unsigned kCarrierFlag = 1U << 16U;

bool is_link_local_address(const Address& address) {
  if (address.family() == AF_INET6) return IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr);
  return ntohl(address.v4.sin_addr.s_addr) >> 16U == 0xa9fe;  // 169.254.0.0/16
}

bool is_loopback_network(const Address& address) {
  return address.family() == AF_INET && is_loopback(address);
}

bool answers_to(const Address& held, const Address& wanted) {
  const bool scoped = wanted.family() == AF_INET6 && wanted.v6.sin6_scope_id != 0;
  return same_host(held, wanted) && (!scoped || wanted.v6.sin6_scope_id == held.v6.sin6_scope_id);
}

// Lower is better.
int address_rank(const Address& address) {
  return (is_link_local_address(address) ? 2 : 0) + (address.family() == AF_INET6 ? 1 : 0);
}

// An address's label, such as eth0:1, stands for its interface.
LocalAddress place_on(const Interface& interface, const Address& address) {
  return {interface.name.substr(0, interface.name.find(':')), interface.index, address};
}

// Asked of the driver, because /sys may show another network namespace.
bool is_bridge(const Descriptor& socket, const std::string& name) {
  ethtool_drvinfo driver{};
  driver.cmd = ETHTOOL_GDRVINFO;
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_data = reinterpret_cast<char*>(&driver);
  return ::ioctl(socket.get(), SIOCETHTOOL, &request) == 0 &&
         std::string_view(driver.driver) == "bridge";
}

// The names that container and virtual machine managers give to their private networks.
bool is_container_network(const Interface& interface) {
  const std::string_view name = interface.name;
  if (name.starts_with("br-") && name.size() > 3 + 2 &&
      name.find_first_not_of("0123456789abcdef", 3) == std::string_view::npos) {
    return true;
  }
  constexpr std::array kPrefixes{"docker",  "podman",  "cni",       "virbr", "lxcbr",   "lxdbr",
                                 "incusbr", "cbr",     "flannel",   "cali",  "cilium_", "weave",
                                 "kube-",   "vboxnet", "nodelocal", "vmnet"};
  return std::any_of(kPrefixes.begin(), kPrefixes.end(),
                     [&](const char* prefix) { return name.starts_with(prefix); });
}

std::optional<LocalAddress> find_host_name(std::span<const Interface> interfaces,
                                           const std::string& name) {
  std::optional<LocalAddress> best;
  for (const Address& address : resolve_own_name(name)) {
    auto local = find_address(interfaces, address);
    if (local && (!best || address_rank(local->address) < address_rank(best->address))) {
      best = std::move(local);
    }
  }
  return best;
}

std::optional<LocalAddress> find_interface_or_address(std::span<const Interface> interfaces,
                                                      std::string_view name) {
  for (const Interface& interface : interfaces) {
    if (interface.name != name) continue;
    if (auto local = best_address(interface)) return local;
    throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
                "interface " + interface.name + (interface.up ? "" : " is down and") +
                    " has no IP address");
  }
  const auto address = parse_address(name);
  return address ? find_address(interfaces, *address) : std::nullopt;
}

std::string describe_interfaces(std::span<const Interface> interfaces) {
  std::string text;
  for (const Interface& interface : interfaces) {
    if (const auto local = best_address(interface)) {
      text += (text.empty() ? "" : ", ") + interface.name + " (" + to_string(local->address) + ")";
    }
  }
  return text.empty() ? "no interface with an address" : text;
}

}  // namespace

std::vector<Interface> list_interfaces() {
  const StdioGuard stdio;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw system_failure("listing network interfaces", errno);
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, &::freeifaddrs);
  const std::string routes = read_system_file("/proc/thread-self/net/route");
  const auto socket = Descriptor::checked(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0),
                                          "listing network interfaces");

  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::string name = entry->ifa_name;
    auto interface = std::find_if(interfaces.begin(), interfaces.end(),
                                  [&](const Interface& known) { return known.name == name; });
    if (interface == interfaces.end()) {
      const unsigned flags = entry->ifa_flags;
      ifreq request{};
      name.copy(request.ifr_name, IFNAMSIZ - 1);
      if (::ioctl(socket.get(), SIOCGIFINDEX, &request) != 0) continue;  // just removed
      interfaces.push_back(
          {.name = name,
           .index = static_cast<unsigned>(request.ifr_ifindex),
           .up = (flags & IFF_UP) != 0 && (flags & (IFF_RUNNING | kCarrierFlag)) != 0,
           .loopback = (flags & IFF_LOOPBACK) != 0,
           .bridge = is_bridge(socket, name),
           .default_route = routes.find("\n" + name + "\t00000000\t") != std::string::npos,
           .addresses = {}});
      interface = std::prev(interfaces.end());
    }
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family == AF_INET || family == AF_INET6) {
      interface->addresses.push_back(copy_ip_address(entry->ifa_addr));
    }
  }
  return interfaces;
}

std::optional<Address> parse_address(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  const auto percent = text.find('%');
  const std::string literal(text.substr(0, percent));
  Address address;
  if (percent == std::string_view::npos &&
      ::inet_pton(AF_INET, literal.c_str(), &address.v4.sin_addr) == 1) {
    address.v4.sin_family = AF_INET;
    return address;
  }
  in6_addr bytes{};
  if (::inet_pton(AF_INET6, literal.c_str(), &bytes) != 1) return std::nullopt;
  if (IN6_IS_ADDR_V4MAPPED(&bytes)) {
    address.v4.sin_family = AF_INET;
    address.v4.sin_addr.s_addr = bytes.s6_addr32[3];
    return address;
  }
  address.v6.sin6_family = AF_INET6;
  address.v6.sin6_addr = bytes;
  if (percent != std::string_view::npos) {
    address.v6.sin6_scope_id = ::if_nametoindex(std::string(text.substr(percent + 1)).c_str());
    if (address.v6.sin6_scope_id == 0) return std::nullopt;
  }
  return address;
}

std::optional<LocalAddress> best_address(const Interface& interface) {
  const auto best = std::min_element(interface.addresses.begin(), interface.addresses.end(),
                                     [](const Address& left, const Address& right) {
                                       return address_rank(left) < address_rank(right);
                                     });
  if (best == interface.addresses.end()) return std::nullopt;
  return place_on(interface, *best);
}

std::optional<LocalAddress> find_address(std::span<const Interface> interfaces,
                                         const Address& address) {
  for (const Interface& interface : interfaces) {
    for (const Address& held : interface.addresses) {
      if (answers_to(held, address)) return place_on(interface, held);
      // Loopback answers to all of 127.0.0.0/8, and Debian gives the host's name 127.0.1.1.
      if (interface.loopback && is_loopback_network(held) && is_loopback_network(address)) {
        return place_on(interface, address.with_port(0));
      }
    }
  }
  return std::nullopt;
}

LocalAddress resolve_netdev(std::span<const Interface> interfaces, std::string_view name) {
  if (auto local = find_interface_or_address(interfaces, name)) return *local;
  throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
              "\"" + std::string(name) +
                  "\" (from netdev= or DAPL_SCM_NETDEV) is not an interface or an address of this "
                  "machine, which has " +
                  describe_interfaces(interfaces));
}

std::optional<LocalAddress> resolve_local(std::span<const Interface> interfaces,
                                          std::string_view name) {
  if (auto local = find_interface_or_address(interfaces, name)) return local;
  if (parse_address(name)) return std::nullopt;
  return find_host_name(interfaces, std::string(name));
}

LocalAddress default_address(std::span<const Interface> interfaces) {
  std::optional<LocalAddress> best;
  std::tuple<bool, int, bool, bool> best_rank;
  for (const Interface& interface : interfaces) {
    auto local = best_address(interface);
    if (!local || !interface.up || is_container_network(interface)) continue;
    // Every interface gives itself an fe80:: address, which says nothing of its being in use.
    if (local->address.family() == AF_INET6 && is_link_local_address(local->address)) continue;
    const std::tuple rank{interface.loopback, address_rank(local->address),
                          !interface.default_route, interface.bridge};
    if (!best || rank < best_rank) {
      best = std::move(local);
      best_rank = rank;
    }
  }
  if (best) return *best;
  throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
              "no network interface is up with an IP address; bring one up (ip link set lo up), "
              "or choose one with netdev=");
}

}  // namespace dapple::device
