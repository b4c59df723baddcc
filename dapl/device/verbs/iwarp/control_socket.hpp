// The handshake's socket, kept for the few things that iWARP itself cannot say.
#pragma once

#include <cstddef>

#include "base/silence.hpp"
#include "device/verbs/iwarp/wire.hpp"
#include "device/verbs/reactor.hpp"

namespace dapple::device::verbs {

class ControlSocket final : private Readable, private Task {
 public:
  class Observer {
   public:
    virtual void on_control(const ControlMessage& message) noexcept = 0;
    // `orderly` unless the peer fell silent, or a message could not be sent.
    virtual void on_socket_closed(bool orderly) noexcept = 0;

   protected:
    ~Observer() = default;
  };

  ControlSocket(Reactor& reactor, Observer& observer, std::chrono::milliseconds peer_timeout)
      : reactor_(reactor), observer_(observer), silence_(peer_timeout) {}
  ControlSocket(const ControlSocket&) = delete;
  ControlSocket& operator=(const ControlSocket&) = delete;
  ~ControlSocket() { close(); }

  [[nodiscard]] bool is_open() const { return static_cast<bool>(socket_); }
  void adopt(Descriptor socket);
  // Each message waits on something from the peer, so the socket has room while the peer reads.
  void send(ControlKind kind, std::uint32_t value = 0, std::uint8_t flags = 0) noexcept;
  void close() noexcept;

  void on_readable() noexcept override;

 private:
  void attend() noexcept override;

  Reactor& reactor_;
  Observer& observer_;
  SilenceCheck silence_;
  Descriptor socket_;
  ControlMessage partial_;
  std::size_t filled_ = 0;
  bool lost_message_ = false;
};

}  // namespace dapple::device::verbs
