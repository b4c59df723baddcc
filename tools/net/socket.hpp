// Addresses and plain TCP sockets.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "cli/command.hpp"

namespace dapple::tool {

// How long either side waits for any sign of life from the other.
inline constexpr Seconds kPeerPatience{30};

// Owns one file descriptor.
class File {
 public:
  File() = default;
  // Takes the result of a system call, and throws if it failed.
  File(int result, const char* action);
  File(File&& other) noexcept : value_(std::exchange(other.value_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~File() {
    if (value_ >= 0) ::close(value_);
  }

  [[nodiscard]] int get() const { return value_; }
  // True once poll() reports one of `events`, an error or the end of the file.
  [[nodiscard]] bool ready(short events, Seconds timeout) const;

 private:
  int value_ = -1;
};

// An IPv4 or IPv6 address.
class Address {
 public:
  Address() = default;
  explicit Address(const sockaddr* address);
  // Looks a host up, preferring an address of `family`.
  static Address resolve(const std::string& host, int family);

  [[nodiscard]] Address with_port(std::uint16_t port) const;
  [[nodiscard]] int family() const { return storage_.ss_family; }
  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const;
  // Numeric, without the port. Empty if there is no address.
  [[nodiscard]] std::string text() const;

 private:
  sockaddr_storage storage_{};
};

// Throws std::system_error. A refusal is retried for `patience`, in case the server is starting.
File connect_socket(const Address& host, std::uint16_t port, Seconds timeout, Seconds patience);
File listen_socket(const Address& host, std::uint16_t port);
File accept_socket(const File& listener);
std::pair<File, File> socket_pair();

}  // namespace dapple::tool
