#include "registry/overrides.hpp"

#include <arpa/inet.h>
#include <net/if.h>

#include <algorithm>
#include <cstdlib>

#include "base/descriptor.hpp"
#include "base/host_name.hpp"
#include "base/stdio_guard.hpp"
#include "dat_conf/locate.hpp"

namespace dapple::dat {
namespace {

const char* variable_if_set(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

std::string device_word(const std::string& instance_data) {
  const std::size_t start = std::min(instance_data.find_first_not_of(" \t"), instance_data.size());
  return instance_data.substr(start, instance_data.find_first_of(" \t", start) - start);
}

// Only an address of this machine can be bound. Debian gives the host's own name a loopback one.
bool is_our_network_address(const Address& address) {
  const Descriptor socket(::socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return !is_loopback(address) && ::bind(socket.get(), &address.any, address.size()) == 0;
}

bool is_our_host_name(const std::string& name) {
  const std::vector<Address> addresses = resolve_own_name(name);
  return std::any_of(addresses.begin(), addresses.end(), is_our_network_address);
}

bool is_present(const std::string& device) {
  bool has_rdma = false;
  for (const Entry& entry : built_in_entries()) {
    const std::string known = device_word(entry.instance_data);
    if (known == device) return true;
    has_rdma = has_rdma || (known != "auto" && known != "soft");
  }
  const StdioGuard stdio;
  in6_addr address{};
  return has_rdma &&
         (if_nametoindex(device.c_str()) != 0 ||
          inet_pton(AF_INET, device.c_str(), &address) == 1 ||
          inet_pton(AF_INET6, device.c_str(), &address) == 1 || is_our_host_name(device));
}

}  // namespace

const char* forced_device() { return variable_if_set("DAPL_DEVICE"); }

const char* fallback_device() { return variable_if_set("DAPL_FALLBACK_DEVICE"); }

void take_over(Entry& entry, const char* fallback) {
  entry.library = kDappleLibrary;
  if (fallback != nullptr && !is_present(device_word(entry.instance_data))) {
    entry.instance_data = fallback;
  }
}

}  // namespace dapple::dat
