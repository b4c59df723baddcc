#include "device/verbs/iwarp/control_socket.hpp"

#include <sys/socket.h>

#include "base/hang_up.hpp"
#include "base/log.hpp"

namespace dapple::device::verbs {

void ControlSocket::adopt(Descriptor socket) {
  reactor_.watch(socket.get(), *this);
  socket_ = std::move(socket);
  clear_user_timeout(socket_.get());
  reactor_.later(*this);
}

void ControlSocket::send(ControlKind kind, std::uint32_t value, std::uint8_t flags) noexcept {
  if (!socket_) return;
  reactor_.later(*this);
  const ControlMessage message{.kind = kind, .flags = flags, .value = value};
  const ssize_t count = ::send(socket_.get(), &message, sizeof message, MSG_NOSIGNAL);
  // If the peer is gone, the next read says so.
  if (count == sizeof message || (count < 0 && is_hang_up(errno))) return;
  // The peer would wait for this message for ever. Now the next read finds the end instead.
  log(Topic::error, "breaking an iWARP connection, whose socket could not take a message");
  lost_message_ = true;
  ::shutdown(socket_.get(), SHUT_RDWR);
}

void ControlSocket::close() noexcept {
  if (!socket_) return;
  reactor_.forget(socket_.get());
  // A forked child may hold the socket too, and would keep it open.
  ::shutdown(socket_.get(), SHUT_WR);
  socket_ = {};
}

// Keepalive is off duty until what we sent is acknowledged.
void ControlSocket::attend() noexcept {
  if (!socket_) return;
  const SilenceCheck::Verdict verdict = silence_.look(socket_.get());
  if (verdict == SilenceCheck::Verdict::waiting) {
    reactor_.later(*this);
  } else if (verdict == SilenceCheck::Verdict::silent) {
    close();
    observer_.on_socket_closed(false);
  }
}

void ControlSocket::on_readable() noexcept {
  constexpr int kMostReads = 8;
  for (int reads = 0; socket_ && reads < kMostReads; ++reads) {
    auto* rest = reinterpret_cast<std::byte*>(&partial_) + filled_;
    const ssize_t count = ::recv(socket_.get(), rest, sizeof partial_ - filled_, 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count <= 0) {
      const bool orderly = !lost_message_ && (count == 0 || is_hang_up(errno));
      close();
      observer_.on_socket_closed(orderly);
      return;
    }
    filled_ = (filled_ + static_cast<std::size_t>(count)) % sizeof partial_;
    if (filled_ == 0) observer_.on_control(partial_);
  }
}

}  // namespace dapple::device::verbs
