// iWARP has no datagrams, so there they travel by UDP, on the adapter's interface. This is what the
// adapter's UD queue pairs share: its socket, one for each group, and the reading of them.
#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "base/random.hpp"
#include "device/udp/senders.hpp"
#include "device/verbs/port.hpp"

namespace dapple::device::verbs {

// A UD queue pair, as the port sees it.
class UdpReceiver {
 public:
  enum class Delivery : std::uint8_t { dropped, delivered, took_last_receive };

  // `destination` goes into the route header.
  virtual Delivery deliver(const udp::Datagram& datagram, const cm::Gid& destination) noexcept = 0;

 protected:
  ~UdpReceiver() = default;
};

// It is under the worker's lock. The consumer's polls read the sockets. While those go on, the
// worker's thread does not watch them, so it is not woken for each datagram.
class UdpPort final : public CompletionSource, private Readable, private Task {
 public:
  UdpPort(Port& port, VerbsWorker& worker);
  UdpPort(const UdpPort&) = delete;
  UdpPort& operator=(const UdpPort&) = delete;
  ~UdpPort();

  // Random, since the processes of a host share its address.
  [[nodiscard]] const cm::Gid& node() const { return node_; }
  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] udp::Socket& socket() { return own_.socket; }
  [[nodiscard]] const auto& senders() const { return senders_; }
  [[nodiscard]] const udp::ReceiveLosses& losses() const { return losses_; }
  // Takes what has arrived, and asks the kernel what it has dropped.
  void update_losses() noexcept;

  [[nodiscard]] std::uint32_t free_number();
  [[nodiscard]] std::uint32_t new_qkey();
  void add(std::uint32_t qpn, UdpReceiver& receiver) { receivers_.emplace(qpn, &receiver); }
  // It leaves its groups too.
  void remove(std::uint32_t qpn, UdpReceiver& receiver) noexcept;
  void join(const Address& group, UdpReceiver& receiver);
  void leave(const Address& group, UdpReceiver& receiver);

  void poll() noexcept override;
  void rest() noexcept override;

 private:
  struct Inlet final : Readable {
    template <typename... Arguments>
    explicit Inlet(UdpPort& owner, Arguments&... arguments) : port(owner), socket(arguments...) {}
    void on_readable() noexcept override;

    UdpPort& port;
    udp::Socket socket;
    std::vector<UdpReceiver*> members;  // of a group
  };

  void on_readable() noexcept override;
  void attend() noexcept override;

  void read_all() noexcept;
  bool read(Inlet& inlet) noexcept;
  bool deliver(const udp::Datagram& datagram, UdpReceiver& receiver,
               const cm::Gid& destination) noexcept;
  void close_empty_groups() noexcept;
  [[nodiscard]] std::list<Inlet>::iterator find_group(const Address& group);

  VerbsWorker& worker_;
  Random random_;
  Address address_;
  cm::Gid node_{};
  udp::ReceiveLosses losses_;
  udp::RecentSenders<udp::ReturnAddress> senders_{random_.next64()};
  Reactor sockets_;
  Inlet own_;
  std::list<Inlet> groups_;
  std::unordered_map<std::uint32_t, UdpReceiver*> receivers_;
  bool watched_ = false;
  bool polled_ = false;      // since the worker's thread last looked
  bool has_unread_ = false;  // some socket holds datagrams that its descriptor does not show
};

}  // namespace dapple::device::verbs
