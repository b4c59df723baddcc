// The UDP side of an adapter's datagrams: its socket and its groups.
#pragma once

#include <list>
#include <vector>

#include "device/soft/context.hpp"
#include "device/soft/ud/directory.hpp"
#include "device/soft/ud/socket_reader.hpp"

namespace dapple::device::soft {

class UdpPort {
 public:
  UdpPort(Context& context, Directory& directory);

  [[nodiscard]] udp::Socket& socket() { return socket_; }
  // Readies the port for traffic with a peer or a group.
  [[nodiscard]] udp::Route route_to(const Address& destination);

  void join(const Address& group, DatagramUser& user);
  void leave(const Address& group, DatagramUser& user);
  void leave_all(DatagramUser& user) noexcept;
  void update_losses() noexcept;

 private:
  class Unicast final : public SocketReader {
   public:
    explicit Unicast(UdpPort& port)
        : SocketReader(port.context_.poller, port.socket_), port_(port) {}

   private:
    bool deliver(const udp::Datagram& datagram) noexcept override;
    UdpPort& port_;
  };

  // The socket is a base, so that it outlasts the reader.
  class Group final : public udp::Socket, public SocketReader {
   public:
    Group(UdpPort& port, const Address& group);

    std::vector<DatagramUser*> members;

   private:
    bool deliver(const udp::Datagram& datagram) noexcept override;
    Directory& directory_;
    cm::Gid gid_;
  };

  [[nodiscard]] std::list<Group>::iterator find(const Address& group) noexcept;
  void close_empty_groups() noexcept;

  Context& context_;
  Directory& directory_;
  udp::Socket socket_;
  Unicast unicast_{*this};
  std::list<Group> groups_;
};

}  // namespace dapple::device::soft
