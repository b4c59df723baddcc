// What "auto" opens.
#include "base/log.hpp"
#include "device/verbs/discovery.hpp"
#include "device/verbs/open.hpp"

namespace dapple::device::verbs {
namespace {

// An interface that is up but was never configured has such an address, and no other.
bool is_link_local(const Address& address) {
  return address.family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr);
}

}  // namespace

std::unique_ptr<Device> open_best(const Settings& settings, DeviceHost& host) {
  check_quirk_overrides(settings.quirks);
  std::string causes;
  for (const ActivePort& candidate : list_active_ports()) {
    Settings named = settings;
    named.device = candidate.device;
    named.port = candidate.port;
    std::string cause = "it has only a link-local address";
    try {
      auto device = open(named, host);
      const bool chosen_by_user = !settings.netdev.empty() || settings.gid_index;
      if (!candidate.addressed_by_ip || chosen_by_user ||
          !is_link_local(device->attributes().address)) {
        return device;
      }
    } catch (const Error& error) {
      cause = error.what();
    }
    cause.insert(0, candidate.device + " port " + std::to_string(candidate.port) + ": ");
    log(Topic::device, "auto passes over ", cause);
    causes += "; " + cause;
  }
  if (causes.empty()) return nullptr;
  if (settings.rdma_cm) {
    throw Error(failure(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED),
                "cm=rdma needs an RDMA device, and no RDMA port is usable" + causes);
  }
  warn_once("auto takes the soft device, as no RDMA port is usable" + causes);
  return nullptr;
}

}  // namespace dapple::device::verbs
