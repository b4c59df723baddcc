// From the name in a dat.conf line to a port of an RDMA device, and its addresses.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "device/network.hpp"
#include "device/settings.hpp"
#include "device/verbs/gid_table.hpp"
#include "device/verbs/handles.hpp"
#include "device/verbs/quirks.hpp"

namespace dapple::device::verbs {

struct Location {
  Owned<ibv_context> context;
  std::uint8_t port = 1;
  const Traits* traits = nullptr;
  std::uint16_t pkey = 0;               // of the IPoIB interface that was named, if one was
  LocalAddress adapter;                 // where the connection manager listens
  std::optional<LocalAddress> traffic;  // on Ethernet, the port's own address, if it has one
};

// Throws Error, naming what exists, if the settings lead to no port.
Location locate(const Settings& settings);

struct ActivePort {
  std::string device;
  std::uint8_t port = 0;
  bool addressed_by_ip = false;
};

// InfiniBand first, and otherwise in the order of libibverbs.
std::vector<ActivePort> list_active_ports();

std::vector<GidEntry> read_gids(ibv_context& context, std::uint8_t port);

}  // namespace dapple::device::verbs
