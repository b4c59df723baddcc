// Multicast groups on InfiniBand and RoCE. A group is named by an IP address, and gets the GID that
// rdma_cm would give it. All this is under the control lock.
#pragma once

#include <optional>

#include "device/verbs/memory.hpp"
#include "device/verbs/ud/destination.hpp"
#include "device/verbs/ud/subnet_group.hpp"

namespace dapple::device::verbs {

// A queue pair's place in a group. It must end before the queue pair does.
class Membership {
 public:
  Membership(Port& port, ibv_qp& queue_pair, const Address& group);
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() { detach(); }

  // No UDP port is involved, so that of the address does not count.
  [[nodiscard]] bool is_for(const Address& group) const { return same_host(group, group_); }

 private:
  void attach(const ibv_ah_attr& path);
  void detach() noexcept;

  ibv_qp& queue_pair_;
  Address group_;
  Descriptor ip_membership_;           // on RoCE
  std::optional<SubnetGroup> subnet_;  // on InfiniBand
  std::optional<ibv_ah_attr> attached_;
};

std::unique_ptr<DatagramPeer> make_group_peer(ProtectionDomain& pd, const Address& group);

}  // namespace dapple::device::verbs
