// The manager's system calls on TCP sockets. None blocks or raises SIGPIPE.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "base/address.hpp"
#include "base/fork_guard.hpp"

namespace dapple::cm {

// Methods that return an int give 0 or an errno value; the others throw std::system_error.
class Socket {
 public:
  struct Received {
    std::size_t count = 0;  // 0 with no error is the end of the stream
    int error = 0;
  };

  Socket() = default;
  explicit Socket(int descriptor) : descriptor_(descriptor) { withhold_from_children(descriptor); }
  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  // Sends what is queued and then the end of the stream, even if a forked child has a copy.
  ~Socket();

  static Socket open(int family);

  // Accepted sockets inherit the options.
  [[nodiscard]] int listen(const Address& address, std::chrono::milliseconds peer_timeout) const;
  [[nodiscard]] int accept(Socket& accepted, Address& peer) const;
  // It comes from the host address of `source` if that can reach the peer.
  [[nodiscard]] int start_connect(const Address& source, const Address& peer) const;
  // Turns on TCP_NODELAY, and makes the kernel fail the socket when its peer is silent.
  void tune(std::chrono::milliseconds peer_timeout) const;
  [[nodiscard]] Address local_address() const;

  // All of it or an error. With `last`, the bytes leave together with the end of the stream.
  [[nodiscard]] int send(std::span<const std::byte> bytes, bool last = false) const noexcept;
  [[nodiscard]] Received receive(std::span<std::byte> space) const noexcept;

  // Closes with a reset, which leaves neither side's port in TIME_WAIT.
  void reset() noexcept;
  int release() noexcept {
    stop_withholding(descriptor_);
    return std::exchange(descriptor_, -1);
  }
  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  void set_option(int level, int name, int value) const;

  int descriptor_ = -1;
};

// The address to connect to for one that a consumer gave. Throws if it is neither IPv4 nor IPv6.
Address connect_address(const Address& peer, const Address& local);

// Whether the error means that this host ran out of something.
bool is_shortage(int error_number);

// An exception whose text names the action and, for a shortage, the limit to raise.
std::system_error socket_failure(int error_number, const std::string& action);

}  // namespace dapple::cm
