#include "device/verbs/ud/group.hpp"

#include "device/udp/ip.hpp"

namespace dapple::device::verbs {
namespace {

Route ethernet_route_to(const Port& port, const Address& group) {
  Route route = port.gids().route_datagrams(to_gid(group));
  // RoCE v1 has no IP header, so its GID has to look like an IPv6 group's.
  if (route.source.type == GidType::roce_v1 && group.family() == AF_INET) {
    route.destination[0] = 0xff;
    route.destination[1] = 0x0e;
  }
  return route;
}

// Switches route a group only from ports that have joined it, so a sender joins too. It attaches no
// queue pair, and so receives nothing.
class SubnetGroupPeer final : public DatagramPeer {
 public:
  SubnetGroupPeer(ProtectionDomain& pd, const Address& group)
      : DatagramPeer(nullptr, to_gid(group), {}),
        pd_(pd),
        subnet_(pd.port(), group, [this](const ibv_ah_attr& path) { redirect(path); }) {
    redirect(subnet_.path());
  }

 private:
  // A post in any worker may be reading the destination.
  void redirect(const ibv_ah_attr& path) {
    auto fresh = std::make_shared<Destination>(pd_.get(), path, cm::kStockQkey);
    pd_.port().visit_workers([](VerbsWorker& worker) { worker.lock().lock(); });
    destination_.swap(fresh);
    pd_.port().visit_workers([](VerbsWorker& worker) { worker.lock().unlock(); });
  }

  ProtectionDomain& pd_;
  SubnetGroup subnet_;
};

}  // namespace

Membership::Membership(Port& port, ibv_qp& queue_pair, const Address& group)
    : queue_pair_(queue_pair), group_(group) {
  if (!port.traits().addressed_by_ip) {
    attach(subnet_.emplace(port, group, [this](const ibv_ah_attr& path) { attach(path); }).path());
    return;
  }
  const Route route = ethernet_route_to(port, group);
  if (route.source.type == GidType::roce_v2) {
    // Switches learn of members by IGMP and MLD, which the kernel speaks only for a socket's
    // groups. Soft-RoCE also gets its packets through the IP stack, which drops those of any other
    // group.
    const unsigned interface = route.source.interface;
    ip_membership_ = udp::open_socket(group.family());
    udp::add_membership(ip_membership_, group, to_address(route.source.gid, interface), interface);
  }
  attach(port.path_for(route, 0));
}

void Membership::attach(const ibv_ah_attr& path) {
  detach();
  if (const int error = ibv_attach_mcast(&queue_pair_, &path.grh.dgid, path.dlid)) {
    const std::string action = "attaching an endpoint to multicast group " + to_string(group_);
    if (error != ENOMEM) throw system_failure(action, error);
    throw Error(failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_DEVICE),
                action + ": the adapter has no room for another group or member");
  }
  attached_ = path;
}

void Membership::detach() noexcept {
  if (const auto path = std::exchange(attached_, std::nullopt)) {
    ibv_detach_mcast(&queue_pair_, &path->grh.dgid, path->dlid);
  }
}

std::unique_ptr<DatagramPeer> make_group_peer(ProtectionDomain& pd, const Address& group) {
  const Port& port = pd.port();
  if (!port.traits().addressed_by_ip) return std::make_unique<SubnetGroupPeer>(pd, group);
  const Route route = ethernet_route_to(port, group);
  ibv_ah_attr path = port.path_for(route, 0);
  path.grh.hop_limit = port.settings().group_hop_limit;
  return std::make_unique<DatagramPeer>(
      std::make_shared<Destination>(pd.get(), path, cm::kStockQkey), to_gid(group), route);
}

}  // namespace dapple::device::verbs
