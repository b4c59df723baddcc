// Where a datagram goes on InfiniBand or RoCE.
#pragma once

#include <memory>

#include "device/device.hpp"
#include "device/verbs/gid_table.hpp"
#include "device/verbs/handles.hpp"

namespace dapple::device::verbs {

// Sends in flight keep it alive after the consumer's handle is gone.
struct Destination {
  Destination(ibv_pd& pd, ibv_ah_attr attributes, std::uint32_t key)
      : path(own(ibv_create_ah(&pd, &attributes), "creating an address handle")), qkey(key) {}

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
