// Where a datagram goes on InfiniBand or RoCE.
#pragma once

#include <memory>

#include "device/device.hpp"
#include "device/verbs/gid_table.hpp"
#include "device/verbs/handles.hpp"

namespace dapple::device::verbs {

inline constexpr DAT_RETURN kSilentHost =
    failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);

// On RoCE the kernel finds the host's Ethernet address in this call, and waits a second for it.
inline Owned<ibv_ah> create_path(ibv_pd& pd, ibv_ah_attr attributes) {
  ibv_ah* path = ibv_create_ah(&pd, &attributes);
  if (path == nullptr && errno == ETIMEDOUT) {
    throw Error(kSilentHost,
                "creating an address handle: the host does not answer ARP or neighbour discovery");
  }
  return own(path, "creating an address handle");
}

// Sends in flight keep it alive after the consumer's handle is gone.
struct Destination {
  Destination(ibv_pd& pd, const ibv_ah_attr& attributes, std::uint32_t key)
      : path(create_path(pd, attributes)), qkey(key) {}

  Owned<ibv_ah> path;
  std::uint32_t qkey;
};

class DatagramPeer : public AddressHandle {
 public:
  // `mtu` is the peer's, in bytes, where it has said.
  DatagramPeer(std::shared_ptr<Destination> destination, const cm::Gid& node, const Route& route,
               std::uint32_t mtu = UINT32_MAX)
      : destination_(std::move(destination)), node_(node), route_(route), mtu_(mtu) {}

  [[nodiscard]] cm::Gid node() const final { return node_; }
  [[nodiscard]] const std::shared_ptr<Destination>& destination() const { return destination_; }
  [[nodiscard]] const Route& route() const { return route_; }
  [[nodiscard]] std::uint32_t mtu() const { return mtu_; }

 protected:
  std::shared_ptr<Destination> destination_;

 private:
  cm::Gid node_;
  Route route_;
  std::uint32_t mtu_;
};

}  // namespace dapple::device::verbs
