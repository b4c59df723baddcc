#include "device/soft/open.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "device/device.hpp"
#include "device/network.hpp"
#include "device/verbs/open.hpp"

namespace dapple::device {
namespace {

std::unique_ptr<Device> open_soft_device(const Settings& settings, DeviceHost& host) {
  if (settings.rdma_cm) {
    throw Error(failure(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED),
                "cm=rdma needs an RDMA device, and no RDMA port is active");
  }
  constexpr unsigned kDefaultPartition = 0x7fff;  // the top bit is the kind of membership
  if (settings.pkey != 0 && (settings.pkey & kDefaultPartition) != kDefaultPartition) {
    std::ostringstream cause;
    cause << "DAPL_IB_PKEY=0x" << std::hex << settings.pkey
          << " is not on the soft device, which has only the default partition; unset it";
    throw Error(failure(DAT_INVALID_PARAMETER), cause.str());
  }
  const auto interfaces = list_interfaces();
  const LocalAddress local = settings.netdev.empty() ? default_address(interfaces)
                                                     : resolve_netdev(interfaces, settings.netdev);
  log(Topic::device, "soft device on ", local.interface, ", address ", to_string(local.address));
  for (const Interface& interface : interfaces) {
    if (interface.name != local.interface || interface.up) continue;
    warn_once("interface " + interface.name + " is down; no other host can connect until it is up");
  }
  return soft::open(settings, local.address, host);
}

}  // namespace

std::unique_ptr<Device> open_device(const Settings& settings, DeviceHost& host) {
  if (settings.device == "auto") {
    if (auto best = verbs::open_best(settings, host)) return best;
  }
  if (settings.device == "soft" || settings.device == "auto") {
    return open_soft_device(settings, host);
  }
  auto device = verbs::open(settings, host);
  // Not an error: the port may yet come up, and stock opens it too.
  if (const Attributes& port = device->attributes();
      std::string_view(port.port_state) != "ACTIVE") {
    log(Topic::warning, port.name, " port ", +port.port, " is ", port.port_state,
        ", so nothing can connect until it is ACTIVE; check the link (rdma link, dapple doctor)");
  }
  return device;
}

}  // namespace dapple::device
