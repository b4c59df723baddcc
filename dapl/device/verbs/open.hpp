// The device for InfiniBand, RoCE and iWARP adapters, on rdma-core.
#pragma once

#include <memory>

#include "device/device.hpp"

namespace dapple::device::verbs {

// Opens the port that Settings::device names: by verbs name, interface, address or host name, or
// the first active one for "auto". The error for an absent device lists those that exist.
std::unique_ptr<Device> open(const Settings& settings, DeviceHost& host);

// Whether "auto" would find a port. It says nothing on a machine without RDMA support.
bool has_active_port() noexcept;

}  // namespace dapple::device::verbs
