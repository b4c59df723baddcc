#include "net/socket.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>
#include <thread>

#include "cli/text.hpp"

namespace dapple::tool {
namespace {

void enable_option(const File& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

// Gives 0 or the reason for failure.
int try_connect(const File& socket, Address address, Seconds timeout) {
  if (connect(socket.get(), address.get(), address.size()) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!socket.ready(POLLOUT, timeout)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

}  // namespace

File::File(int result, const char* action) : value_(result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
}

bool File::ready(short events, Seconds timeout) const {
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
  pollfd request{value_, events, 0};
  for (;;) {
    const int result = poll(&request, 1, milliseconds > 0 ? static_cast<int>(milliseconds) : 0);
    if (result >= 0) return result > 0;
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), "poll");
  }
}

Address::Address(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) {
    return;
  }
  storage_.ss_family = address->sa_family;
  std::memcpy(&storage_, address, size());
}

Address Address::resolve(const std::string& host, int family) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    throw std::runtime_error(concat("cannot find host '", host, "': ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family == family) return Address(entry->ai_addr);
  }
  return Address(first->ai_addr);
}

Address Address::with_port(std::uint16_t port) const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  Address copy = *this;
  const in_port_t value = htons(port);
  std::memcpy(reinterpret_cast<char*>(&copy.storage_) + offsetof(sockaddr_in, sin_port), &value,
              sizeof value);
  return copy;
}

socklen_t Address::size() const {
  return family() == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

std::string Address::text() const {
  std::array<char, NI_MAXHOST> host{};
  const int error = getnameinfo(reinterpret_cast<const sockaddr*>(&storage_), size(), host.data(),
                                host.size(), nullptr, 0, NI_NUMERICHOST);
  return error == 0 ? host.data() : "";
}

File connect_socket(const Address& host, std::uint16_t port, Seconds timeout, Seconds patience) {
  const auto give_up = std::chrono::steady_clock::now() + patience;
  for (;;) {
    File socket(::socket(host.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                "cannot create a socket");
    enable_option(socket, IPPROTO_TCP, TCP_NODELAY);
    const int error = try_connect(socket, host.with_port(port), timeout);
    if (error == 0) return socket;
    if (error != ECONNREFUSED || std::chrono::steady_clock::now() >= give_up) {
      throw std::system_error(error, std::generic_category(),
                              concat("cannot connect to ", host.text(), " port ", port));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

File listen_socket(const Address& host, std::uint16_t port) {
  File socket(::socket(host.family(), SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot create a socket");
  enable_option(socket, SOL_SOCKET, SO_REUSEADDR);
  Address address = host.with_port(port);
  if (bind(socket.get(), address.get(), address.size()) != 0 || listen(socket.get(), 1) != 0) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(),
                            concat("cannot listen on ", host.text(), " port ", port));
  }
  return socket;
}

File accept_socket(const File& listener) {
  File socket(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "cannot accept a client");
  enable_option(socket, IPPROTO_TCP, TCP_NODELAY);
  return socket;
}

std::pair<File, File> socket_pair() {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return {File(ends[0], "cannot create a socket"), File(ends[1], "cannot create a socket")};
}

}  // namespace dapple::tool
