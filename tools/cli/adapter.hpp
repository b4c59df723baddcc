// The adapter that a command uses. The C++ API's classes own it and its objects.
#pragma once

#include <dapple/detail/region.hpp>
#include <string>

#include "cli/command.hpp"

namespace dapple::tool {

using detail::check;
using detail::cookie;
using detail::Device;
using detail::Memory;
using detail::Region;

inline constexpr Option kAdapterOption{"adapter,a", "NAME",
                                       "a dat.conf or built-in adapter (default: dapple)"};
inline constexpr Option kDeviceOption{
    "device,d", "DEVICE", "a device in place of an adapter, such as soft or \"mlx5_0 1\""};

// The adapter that --adapter or --device asks for. For --device it sets DAPL_DEVICE.
std::string choose_adapter(const Arguments& arguments);

// Opens an adapter for traffic. Dapple's opens on a port that is down; this throws for one.
Device open_active(const std::string& name);

// "Dapple"; stock's "SCM", "CMA" or "UCM"; or empty.
std::string provider_of(const Device& adapter);

}  // namespace dapple::tool
