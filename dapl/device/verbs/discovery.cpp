#include "device/verbs/discovery.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <span>

#include "base/environment.hpp"
#include "base/log.hpp"
#include "base/system_file.hpp"
#include "device/verbs/cm_handles.hpp"
#include "device/verbs/rdma_core.hpp"

namespace dapple::device::verbs {
namespace {

constexpr DAT_RETURN kNoSuchDevice = failure(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);

class DeviceList {
 public:
  DeviceList() {
    // Without the kernel's support libibverbs would load its drivers, and might print, for nothing.
    if (::access("/sys/class/infiniband_verbs", F_OK) != 0) return;
    load_failure_ = rdma_core::load_libibverbs();
    if (!load_failure_.empty()) return;
    int count = 0;
    list_.reset(ibv_get_device_list(&count));
    if (list_) devices_ = {list_.get(), static_cast<std::size_t>(count)};
  }

  [[nodiscard]] std::span<ibv_device*> all() const { return devices_; }

  [[nodiscard]] ibv_device* find(std::string_view name) const {
    const auto found = std::find_if(devices_.begin(), devices_.end(),
                                    [&](const ibv_device* device) { return name == device->name; });
    return found == devices_.end() ? nullptr : *found;
  }

  [[nodiscard]] std::string inventory() const {
    if (devices_.empty()) {
      std::error_code unreadable;
      if (std::filesystem::is_empty("/sys/class/infiniband", unreadable) || unreadable) {
        return "this machine has no RDMA device";
      }
      if (!load_failure_.empty()) {
        return "the kernel has RDMA devices, but libibverbs does not load (" + load_failure_ +
               "); install rdma-core";
      }
      return "the kernel has RDMA devices, but /dev/infiniband or their rdma-core driver is "
             "missing";
    }
    std::string text = "this machine's RDMA devices are";
    for (const ibv_device* device : devices_) {
      text += (device == devices_.front() ? " " : ", ") + std::string(device->name);
    }
    return text;
  }

 private:
  std::string load_failure_;
  Owned<ibv_device*> list_;
  std::span<ibv_device*> devices_;
};

Owned<ibv_context> open_context(ibv_device& device) {
  Owned<ibv_context> context(ibv_open_device(&device));
  if (context) return context;
  const int error = errno;
  const std::string action = std::string("opening ") + device.name;
  // After a refusal libibverbs tries other paths, and gives only the last one's error.
  const std::string file = std::string("/dev/infiniband/") + device.dev_name;
  if (::faccessat(AT_FDCWD, file.c_str(), R_OK | W_OK, AT_EACCESS) != 0 && errno == EACCES) {
    throw Error(failure(DAT_PRIVILEGES_VIOLATION),
                action + ": this user may not read and write " + file);
  }
  throw system_failure(action, error, DAT_RESOURCE_DEVICE);
}

struct PortName {
  std::string device;
  std::uint8_t port = 0;
};

// Only the parent is protected: a child must leave the adapter alone.
void prepare_for_fork() {
  if (ibv_is_fork_initialized() != IBV_FORK_DISABLED || ibv_fork_init() == 0) return;
  log(Topic::warning,
      "fork() is unsafe, since memory was registered before the adapter was opened; set "
      "RDMAV_FORK_SAFE=1 if this program forks");
}

int count_ports(ibv_context& context) {
  ibv_device_attr attributes{};
  return ibv_query_device(&context, &attributes) == 0 ? attributes.phys_port_cnt : 0;
}

// Zero if there is none.
std::uint8_t first_active_port(ibv_context& context) {
  const int count = count_ports(context);
  for (int number = 1; number <= count; ++number) {
    const auto port = static_cast<std::uint8_t>(number);
    ibv_port_attr state{};
    if (ibv_query_port(&context, port, &state) == 0 && state.state == IBV_PORT_ACTIVE) {
      return port;
    }
  }
  return 0;
}

// Zero unless it is IPoIB, where each child interface, such as ib0.8001, is in one partition.
std::uint16_t partition_of(const std::string& interface) {
  std::string text = read_system_file(("/sys/class/net/" + interface + "/pkey").c_str());
  if (text.ends_with('\n')) text.pop_back();
  return static_cast<std::uint16_t>(parse_number(text).value_or(0));
}

// Asks rdma_cm, which also knows IPoIB interfaces, and iWARP ones on kernels whose GIDs name none.
std::optional<PortName> ask_kernel_for_port(Address address) {
  if (!rdma_core::load_librdmacm().empty()) return std::nullopt;
  const CmOwned<rdma_event_channel> channel(rdma_create_event_channel());
  rdma_cm_id* made = nullptr;
  if (!channel || rdma_create_id(channel.get(), &made, nullptr, RDMA_PS_TCP) != 0) {
    return std::nullopt;
  }
  const CmOwned<rdma_cm_id> id(made);
  if (rdma_bind_addr(id.get(), &address.any) != 0 || id->verbs == nullptr) return std::nullopt;
  return PortName{id->verbs->device->name, id->port_num};
}

std::optional<PortName> find_port_behind(const DeviceList& devices, const LocalAddress& local) {
  for (ibv_device* device : devices.all()) {
    const Owned<ibv_context> context(ibv_open_device(device));
    const int count = context ? count_ports(*context) : 0;
    for (int number = 1; number <= count; ++number) {
      const auto port = static_cast<std::uint8_t>(number);
      for (const GidEntry& entry : read_gids(*context, port)) {
        if (entry.interface == local.index) return PortName{device->name, port};
      }
    }
  }
  return devices.all().empty() ? std::nullopt : ask_kernel_for_port(local.address);
}

std::optional<LocalAddress> address_of_interface(std::span<const Interface> interfaces,
                                                 unsigned index) {
  for (const Interface& interface : interfaces) {
    if (interface.index == index) return best_address(interface);
  }
  return std::nullopt;
}

// The address by which rdma_cm knows the port.
std::optional<LocalAddress> own_cm_address(std::span<const Interface> interfaces,
                                           const Location& location,
                                           const std::vector<GidEntry>& gids) {
  if (!gids.empty() && gids.front().interface != 0) {
    return address_of_interface(interfaces, gids.front().interface);
  }
  for (const Interface& interface : interfaces) {
    auto local = best_address(interface);
    const auto found = local ? ask_kernel_for_port(local->address) : std::nullopt;
    if (found && found->device == location.context->device->name && found->port == location.port) {
      return local;
    }
  }
  return std::nullopt;
}

std::optional<LocalAddress> own_roce_address(std::span<const Interface> interfaces,
                                             const std::vector<GidEntry>& gids,
                                             std::optional<int> gid_index) {
  const GidTable table(gids, {.index = gid_index, .address = {}});
  const std::optional<GidEntry>& best = table.best();
  if (!best) return std::nullopt;
  const Address address = to_address(best->gid, best->interface);
  const bool link_local = address.family() == AF_INET6 && address.v6.sin6_scope_id != 0;
  auto local = link_local ? std::nullopt : find_address(interfaces, address);
  return local ? local : address_of_interface(interfaces, best->interface);
}

void require_gid(const Location& location, const std::vector<GidEntry>& gids, int index) {
  std::string known;
  for (const GidEntry& entry : gids) {
    if (entry.index == index) return;
    known += (known.empty() ? "" : "; ") + describe(entry);
  }
  throw Error(failure(DAT_INVALID_PARAMETER), "gid=" + std::to_string(index) +
                                                  " is not in use on " +
                                                  location.context->device->name + ", which has " +
                                                  (known.empty() ? "no GID" : known));
}

// `named` is the interface or address that led to the port, if one did.
void choose_addresses(Location& location, const Settings& settings,
                      std::span<const Interface> interfaces,
                      const std::optional<LocalAddress>& named) {
  ibv_context& context = *location.context;
  ibv_port_attr state{};
  if (const int error = ibv_query_port(&context, location.port, &state)) {
    throw system_failure(std::string("querying a port of ") + context.device->name, error);
  }
  const Traits& traits = *(location.traits = &traits_of(context, state));
  const bool over_tcp = traits.runs_over_tcp;
  if (const std::string cause = over_tcp ? rdma_core::load_librdmacm() : ""; !cause.empty()) {
    throw Error(kNoSuchDevice, std::string(context.device->name) +
                                   " is iWARP, which needs librdmacm (" + cause + "); install it");
  }
  const auto gids = read_gids(context, location.port);
  if (settings.gid_index) require_gid(location, gids, *settings.gid_index);

  std::optional<LocalAddress> asked;
  if (!settings.netdev.empty()) asked = resolve_netdev(interfaces, settings.netdev);
  if (!traits.addressed_by_ip) {
    if (named) location.pkey = partition_of(named->interface);
    if (settings.rdma_cm && !asked && !named) {
      asked = own_cm_address(interfaces, location, gids);
      if (!asked) {
        throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
                    std::string("cm=rdma needs an IP address of ") + context.device->name +
                        " port " + std::to_string(location.port) +
                        ", which has none; give its IPoIB interface one");
      }
    }
    location.adapter = asked ? *asked : named ? *named : default_address(interfaces);
    return;
  }

  const bool asked_is_ours = asked && std::any_of(gids.begin(), gids.end(), [&](const auto& entry) {
                               return entry.interface == asked->index;
                             });
  if (asked_is_ours && (!named || named->index == asked->index)) {
    location.traffic = asked;
  } else if (named) {
    location.traffic = named;
  } else {
    location.traffic = over_tcp ? own_cm_address(interfaces, location, gids)
                                : own_roce_address(interfaces, gids, settings.gid_index);
  }
  if (location.traffic) {
    location.adapter = asked.value_or(*location.traffic);
  } else if (asked && !over_tcp) {
    location.adapter = *asked;
  } else {
    const bool down = state.state != IBV_PORT_ACTIVE;
    throw Error(failure(DAT_INVALID_STATE),
                std::string("the interface of ") + context.device->name +
                    (down ? " is down and" : "") +
                    " has no usable IP address; bring it up and give it one");
  }
}

}  // namespace

std::vector<GidEntry> read_gids(ibv_context& context, std::uint8_t port) {
  // The call reads every port at once, and fails unless all their entries fit.
  constexpr std::size_t kMostEntries = 1 << 14;
  std::vector<ibv_gid_entry> raw;
  ssize_t count = -EINVAL;
  for (std::size_t room = 64; count == -EINVAL && room <= kMostEntries; room *= 4) {
    raw.resize(room);
    count = ibv_query_gid_table(&context, raw.data(), room, 0);
  }
  if (count < 0) {
    throw system_failure(std::string("reading the GIDs of ") + context.device->name,
                         static_cast<int>(-count));
  }
  std::vector<GidEntry> entries;
  for (const ibv_gid_entry& each : std::span(raw).first(static_cast<std::size_t>(count))) {
    if (each.port_num != port) continue;
    GidEntry& entry = entries.emplace_back();
    entry.index = static_cast<int>(each.gid_index);
    std::memcpy(entry.gid.data(), each.gid.raw, entry.gid.size());
    entry.type = static_cast<GidType>(each.gid_type);
    entry.interface = each.ndev_ifindex;
  }
  return entries;
}

Location locate(const Settings& settings) {
  const DeviceList devices;
  const auto interfaces = list_interfaces();
  std::optional<LocalAddress> named;
  std::optional<PortName> found;
  if (devices.find(settings.device) != nullptr) {
    found = PortName{settings.device, settings.port};
  } else {
    named = resolve_local(interfaces, settings.device);
    if (!named) {
      throw Error(kNoSuchDevice, "\"" + settings.device +
                                     "\" is not an RDMA device, nor an interface or address of "
                                     "this host; " +
                                     devices.inventory() + " (\"soft\" needs none)");
    }
    found = find_port_behind(devices, *named);
  }
  ibv_device* device = found ? devices.find(found->device) : nullptr;
  if (device == nullptr) {
    throw Error(kNoSuchDevice, "no RDMA device serves \"" + settings.device + "\"; " +
                                   devices.inventory() + "; to do without, use \"soft netdev=" +
                                   (named ? named->interface : settings.device) + "\"");
  }

  prepare_for_fork();
  Location location;
  location.context = open_context(*device);
  if (const int count = count_ports(*location.context); found->port > count) {
    throw Error(kNoSuchDevice, found->device + " has no port " + std::to_string(found->port) +
                                   "; its last is " + std::to_string(count));
  }
  location.port = found->port != 0
                      ? found->port
                      : std::max<std::uint8_t>(first_active_port(*location.context), 1);
  choose_addresses(location, settings, interfaces, named);
  return location;
}

std::vector<ActivePort> list_active_ports() {
  const DeviceList devices;
  std::vector<ActivePort> found;
  for (ibv_device* device : devices.all()) {
    const Owned<ibv_context> context(ibv_open_device(device));
    const int count = context ? count_ports(*context) : 0;
    for (int number = 1; number <= count; ++number) {
      const auto port = static_cast<std::uint8_t>(number);
      ibv_port_attr state{};
      if (ibv_query_port(context.get(), port, &state) != 0 || state.state != IBV_PORT_ACTIVE) {
        continue;
      }
      found.push_back({device->name, port, traits_of(*context, state).addressed_by_ip});
    }
  }
  std::stable_partition(found.begin(), found.end(),
                        [](const ActivePort& port) { return !port.addressed_by_ip; });
  return found;
}

}  // namespace dapple::device::verbs
