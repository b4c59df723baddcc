// Opening, binding and joining.
#include "device/udp/socket.hpp"

#include <algorithm>
#include <string>

#include "device/network.hpp"
#include "device/udp/batch.hpp"
#include "device/udp/ip.hpp"

namespace dapple::device::udp {
namespace {

// Of Linux 4.20.
constexpr int kIpv6MulticastAll = 29;

std::string with_port_text(const Address& address) {
  return to_string(address) + " port " + std::to_string(address.port());
}

void require_family(const Address& own, const Address& other) {
  if (other.family() == own.family()) return;
  throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
              "datagrams cannot go between " + to_string(own) + " and " + to_string(other) +
                  (is_multicast(other) ? ": choose a group of the adapter's IP version"
                                       : ": give both adapters IPv4 or both IPv6"));
}

}  // namespace

bool Route::operator==(const Route& other) const noexcept {
  return peer.port() == other.peer.port() && same_host(peer, other.peer) &&
         same_host(local, other.local);
}

Socket::Socket(const Settings& settings, const Address& own, ReceiveLosses& losses)
    : own_(own.with_port(0)),
      bound_(settings.listen_on_all ? wildcard_like(own) : own_),
      group_hops_(settings.group_hop_limit),
      losses_(losses),
      key_(settings.job_key) {
  open();
  const bool v6 = own_.family() == AF_INET6;
  const int level = v6 ? IPPROTO_IPV6 : IPPROTO_IP;
  set_option(socket_, level, v6 ? IPV6_RECVERR : IP_RECVERR, 1, "asking for ICMP errors");
  if (settings.listen_on_all) {
    if (v6) set_option(socket_, level, IPV6_V6ONLY, 1, "listening on IPv6 alone");
    set_option(socket_, level, v6 ? IPV6_RECVPKTINFO : IP_PKTINFO, 1,
               "asking where datagrams arrive");
  }
  // A kernel without this would ignore the request, and send a whole run as one datagram.
  segments_ = try_option(socket_, IPPROTO_UDP, kUdpSegment, 0);
  bind_in_range(settings.first_udp_port, settings.last_udp_port);
}

Socket::Socket(Socket& adapter, const Address& group)
    : own_(adapter.own_),
      bound_(adapter.route_to(group).peer),
      group_hops_(adapter.group_hops_),
      losses_(adapter.losses_),
      key_(adapter.key_) {
  const std::string action = "joining the group " + with_port_text(group);
  open();
  // Each member on this host binds the same address, and gets its own copy.
  set_option(socket_, SOL_SOCKET, SO_REUSEADDR, 1, action);
  if (::bind(socket_.get(), &bound_.any, bound_.size()) != 0) throw system_failure(action, errno);
  add_membership(socket_, bound_, own_, adapter.interface_index());
}

Socket::~Socket() = default;

void Socket::open() {
  socket_ = open_socket(own_.family());
  // What does not fit is dropped. Without privilege the kernel caps this at net.core.rmem_max.
  const int size = 8 * 1024 * 1024;
  if (!try_option(socket_, SOL_SOCKET, SO_RCVBUFFORCE, size)) {
    try_option(socket_, SOL_SOCKET, SO_RCVBUF, size);
  }
  // Where the kernel lacks this, it delivers each datagram alone.
  try_option(socket_, IPPROTO_UDP, kUdpGro, 1);
  // Otherwise the socket would get the datagrams of groups that only other sockets have joined.
  if (own_.family() == AF_INET6) {
    try_option(socket_, IPPROTO_IPV6, kIpv6MulticastAll, 0);
  } else {
    try_option(socket_, IPPROTO_IP, IP_MULTICAST_ALL, 0);
  }

  batch_ = std::make_unique_for_overwrite<Batch>();
  for (std::size_t i = 0; i < Batch::kMessages; ++i) {
    batch_->vectors[i] = {batch_->buffers[i].data(), Batch::kBytes};
    batch_->messages[i] = {};
    msghdr& message = batch_->messages[i].msg_hdr;
    message.msg_name = &batch_->sources[i];
    message.msg_namelen = sizeof(Address);
    message.msg_iov = &batch_->vectors[i];
    message.msg_iovlen = 1;
    message.msg_control = &batch_->controls[i];
    message.msg_controllen = sizeof(Control);
  }
}

void Socket::bind_in_range(std::uint16_t first, std::uint16_t last) {
  for (std::uint16_t port = first;; ++port) {
    const Address wanted = bound_.with_port(port);
    if (::bind(socket_.get(), &wanted.any, wanted.size()) == 0) break;
    const int error = errno;
    if (error != EADDRINUSE || first == 0) {
      throw system_failure("binding a UDP socket to " + with_port_text(wanted), error);
    }
    if (port == last) {
      const std::string ports =
          first == last ? "port " + std::to_string(first) + " is"
                        : "ports " + std::to_string(first) + " to " + std::to_string(last) + " are";
      throw Error(
          failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEP),
          "UDP " + ports + " in use on " + to_string(bound_) +
              "; each adapter with UD endpoints needs one, so give udp_port= a wider range");
    }
  }
  socklen_t size = sizeof bound_;
  if (::getsockname(socket_.get(), &bound_.any, &size) != 0) {
    throw system_failure("finding the adapter's UDP port", errno);
  }
}

bool Socket::is_for(const Address& group) const {
  return same_host(bound_, group) && bound_.port() == group.port();
}

// 0 for an address that no interface lists, such as 127.0.0.2. IPv4 then goes by the address.
unsigned Socket::interface_index() {
  if (!interface_) {
    const std::optional<LocalAddress> local = find_address(list_interfaces(), own_);
    interface_ = local ? local->index : 0;
  }
  return *interface_;
}

void Socket::choose_group_interface(const Descriptor& socket) {
  const std::string action = "sending to groups from " + to_string(own_);
  const int hops = group_hops_;
  const int index = static_cast<int>(interface_index());
  if (own_.family() == AF_INET6) {
    set_option(socket, IPPROTO_IPV6, IPV6_MULTICAST_IF, index, action);
    set_option(socket, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, hops, action);
  } else {
    set_option(socket, IPPROTO_IP, IP_MULTICAST_IF, ip_mreqn{{}, own_.v4.sin_addr, index}, action);
    set_option(socket, IPPROTO_IP, IP_MULTICAST_TTL, hops, action);
  }
}

Route Socket::route_to(const Address& destination) {
  require_family(own_, destination);
  Route route{destination, {}};
  if (is_multicast(destination)) {
    if (!sends_to_groups_) choose_group_interface(socket_);
    sends_to_groups_ = true;
    if (destination.family() == AF_INET6) route.peer.v6.sin6_scope_id = interface_index();
  }
  return route;
}

std::uint32_t Socket::path_payload(const Route& route) {
  const Descriptor probe = open_socket(own_.family());
  if (is_multicast(route.peer)) choose_group_interface(probe);
  const std::uint32_t mtu =
      route_mtu(probe, route.local.family() == AF_UNSPEC ? bound_ : route.local, route.peer);
  constexpr std::uint32_t kUdpHeader = 8;
  const std::uint32_t ip_header = own_.family() == AF_INET6 ? 40 : 20;
  return mtu - std::min(mtu, ip_header + kUdpHeader + kDatagramHeaderSize + trailer_size());
}

}  // namespace dapple::device::udp
