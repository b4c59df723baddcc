// The device for InfiniBand, RoCE and iWARP adapters, on rdma-core.
#pragma once

#include <memory>

#include "device/device.hpp"

namespace dapple::device::verbs {

// Opens the port that Settings::device names: by verbs name, interface, address or host name. The
// error for an absent device lists those that exist.
std::unique_ptr<Device> open(const Settings& settings, DeviceHost& host);

// For "auto": the first active port that works, InfiniBand before Ethernet. Null if there is none.
// It says nothing on a machine without an active port.
std::unique_ptr<Device> open_best(const Settings& settings, DeviceHost& host);

}  // namespace dapple::device::verbs
