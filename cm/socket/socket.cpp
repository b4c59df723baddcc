#include "cm/socket/socket.hpp"

#include <netinet/tcp.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <limits>

#include "base/silence.hpp"

namespace dapple::cm {
namespace {

enum class Scope : std::uint8_t { host, link, global };

Scope scope_of(const Address& address) {
  if (is_loopback(address)) return Scope::host;
  if (address.family() == AF_INET) return Scope::global;
  return IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr) ? Scope::link : Scope::global;
}

bool can_reach(const Address& source, const Address& peer) {
  if (source.family() != peer.family()) return false;
  return scope_of(source) == Scope::global || scope_of(source) == scope_of(peer);
}

// Each step of a handshake is answered at once, and the answer can carry TCP's acknowledgement.
void delay_acks(int descriptor) {
  const int off = 0;
  ::setsockopt(descriptor, IPPROTO_TCP, TCP_QUICKACK, &off, sizeof off);
}

const char* remedy_for(int error_number) {
  switch (error_number) {
    case EMFILE: return " (each connection takes a descriptor; raise the limit with ulimit -n)";
    case ENFILE: return " (each connection takes a descriptor; raise sysctl fs.file-max)";
    case ENOSPC: return " (raise sysctl fs.epoll.max_user_watches)";
    default: return "";
  }
}

}  // namespace

Socket::~Socket() {
  if (descriptor_ < 0) return;
  ::shutdown(descriptor_, SHUT_RDWR);
  ::close(release());
}

Socket Socket::open(int family) {
  Socket socket(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (socket.descriptor_ < 0) {
    const int error = errno;
    throw socket_failure(error, "create a TCP socket");
  }
  // A listener may share its port with connected sockets if all of them say this. On outgoing
  // sockets it keeps their ephemeral ports from blocking a qualifier, in any process.
  socket.set_option(SOL_SOCKET, SO_REUSEADDR, 1);
  return socket;
}

int Socket::listen(const Address& address, std::chrono::milliseconds peer_timeout) const {
  // The kernel keeps a connection to itself until its first bytes come: a request then costs one
  // wake-up, and a socket that says nothing costs no descriptor for this long.
  constexpr int kDeferSeconds = 3;
  ::setsockopt(descriptor_, IPPROTO_TCP, TCP_DEFER_ACCEPT, &kDeferSeconds, sizeof kDeferSeconds);
  tune(peer_timeout);
  // The wildcard would otherwise let in IPv4 peers, which the adapter's datagrams cannot reach.
  if (address.family() == AF_INET6) set_option(IPPROTO_IPV6, IPV6_V6ONLY, 1);
  if (::bind(descriptor_, &address.any, address.size()) != 0) return errno;
  // The kernel lowers the backlog to net.core.somaxconn.
  if (::listen(descriptor_, std::numeric_limits<std::uint16_t>::max()) != 0) return errno;
  // Listening resets this. Set now, it passes to each accepted socket.
  delay_acks(descriptor_);
  return 0;
}

int Socket::accept(Socket& accepted, Address& peer) const {
  socklen_t size = sizeof peer;
  const int result = ::accept4(descriptor_, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (result < 0) return errno;
  accepted = Socket(result);
  return 0;
}

int Socket::start_connect(const Address& source, const Address& peer) const {
  if (can_reach(source, peer)) {
    // Without this option bind would take a port of its own for each connection, whatever the peer.
    const int on = 1;
    ::setsockopt(descriptor_, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on);
    const Address any_port = source.with_port(0);
    // If the address has left its interface, routing picks another.
    if (::bind(descriptor_, &any_port.any, any_port.size()) != 0 && errno != EADDRNOTAVAIL) {
      return errno;
    }
  }
  delay_acks(descriptor_);
  return ::connect(descriptor_, &peer.any, peer.size()) == 0 || errno == EINPROGRESS ? 0 : errno;
}

void Socket::tune(std::chrono::milliseconds peer_timeout) const {
  set_option(IPPROTO_TCP, TCP_NODELAY, 1);
  if (peer_timeout.count() <= 0) return;
  const Keepalive keepalive(peer_timeout);
  set_option(IPPROTO_TCP, TCP_KEEPIDLE, static_cast<int>(keepalive.idle.count()));
  set_option(IPPROTO_TCP, TCP_KEEPINTVL, static_cast<int>(keepalive.interval.count()));
  set_option(IPPROTO_TCP, TCP_KEEPCNT, keepalive.probes);
  // A handshake cannot fill the peer's window. Whoever adopts the socket lifts this.
  const std::chrono::milliseconds limit = keepalive.limit();
  set_option(IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(limit.count()));
  set_option(SOL_SOCKET, SO_KEEPALIVE, 1);
}

Address Socket::local_address() const {
  Address address;
  socklen_t size = sizeof address;
  if (::getsockname(descriptor_, &address.any, &size) != 0) {
    const int error = errno;
    throw socket_failure(error, "read a socket's address");
  }
  return address;
}

int Socket::send(std::span<const std::byte> bytes, bool last) const noexcept {
  if (bytes.empty()) return 0;
  const int flags = MSG_NOSIGNAL | MSG_DONTWAIT | (last ? MSG_MORE : 0);
  const ssize_t count = ::send(descriptor_, bytes.data(), bytes.size(), flags);
  if (count < 0) return errno;
  // A whole handshake is smaller than the smallest send buffer.
  return static_cast<std::size_t>(count) == bytes.size() ? 0 : ENOBUFS;
}

Socket::Received Socket::receive(std::span<std::byte> space) const noexcept {
  const ssize_t count = ::recv(descriptor_, space.data(), space.size(), MSG_DONTWAIT);
  if (count >= 0) return {static_cast<std::size_t>(count), 0};
  return {0, errno == EINTR ? EAGAIN : errno};
}

void Socket::reset() noexcept {
  if (descriptor_ < 0) return;
  // Unlike SO_LINGER, this acts at once even if a forked child has a copy of the descriptor.
  sockaddr nobody{};
  nobody.sa_family = AF_UNSPEC;
  if (::connect(descriptor_, &nobody, sizeof nobody) != 0) ::shutdown(descriptor_, SHUT_RDWR);
  ::close(release());
}

void Socket::set_option(int level, int name, int value) const {
  if (::setsockopt(descriptor_, level, name, &value, sizeof value) != 0) {
    const int error = errno;
    throw socket_failure(error, "set a TCP socket's options");
  }
}

Address connect_address(const Address& peer, const Address& local) {
  if (peer.family() != AF_INET && peer.family() != AF_INET6) {
    throw socket_failure(EAFNOSUPPORT, "connect to " + to_string(peer));
  }
  Address result;
  if (peer.family() == AF_INET) {
    result.v4.sin_family = AF_INET;
    result.v4.sin_addr = peer.v4.sin_addr;
  } else if (IN6_IS_ADDR_V4MAPPED(&peer.v6.sin6_addr)) {
    result.v4.sin_family = AF_INET;
    std::memcpy(&result.v4.sin_addr, &peer.v6.sin6_addr.s6_addr[12], sizeof(in_addr));
  } else {
    result = peer;
    // A scope that came with the peer's address numbers one of the peer's interfaces, not ours.
    const bool same_link = local.family() == AF_INET6 && scope_of(local) == Scope::link;
    if (same_link && scope_of(peer) == Scope::link)
      result.v6.sin6_scope_id = local.v6.sin6_scope_id;
  }
  return result;
}

bool is_shortage(int error_number) {
  return error_number == EMFILE || error_number == ENFILE || error_number == ENOMEM ||
         error_number == ENOBUFS;
}

std::system_error socket_failure(int error_number, const std::string& action) {
  return {error_number, std::generic_category(), action + remedy_for(error_number)};
}

}  // namespace dapple::cm
