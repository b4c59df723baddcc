#pragma once

#include <memory>

#include "device/device.hpp"

namespace dapple::device::soft {

std::unique_ptr<Device> open(const Settings& settings, const Address& address, DeviceHost& host);

}  // namespace dapple::device::soft
