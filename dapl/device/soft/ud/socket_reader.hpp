// Polls one UDP socket: the adapter's, or a group's.
#pragma once

#include "device/soft/poller.hpp"
#include "device/udp/socket.hpp"

namespace dapple::device::soft {

// So that one poll stays short.
inline constexpr unsigned kDatagramsPerPoll = 64;

class SocketReader : public Task, Watcher {
 public:
  SocketReader(Poller& poller, udp::Socket& socket);
  SocketReader(const SocketReader&) = delete;
  SocketReader& operator=(const SocketReader&) = delete;

  // From now on datagrams are likely, so polls look for them.
  void expect_traffic() noexcept;

  bool progress() noexcept override;
  void rest() noexcept override;

 protected:
  ~SocketReader();
  // Returns whether to go on: the consumer gets a chance to post more before anything is dropped.
  virtual bool deliver(const udp::Datagram& datagram) noexcept = 0;

 private:
  void on_descriptor_ready() noexcept override;

  Poller& poller_;
  udp::Socket& socket_;
  bool expected_ = false;
  bool busy_ = false;  // each poll tries the socket
  bool readable_ = false;
};

}  // namespace dapple::device::soft
