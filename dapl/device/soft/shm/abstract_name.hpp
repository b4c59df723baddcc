#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>

namespace dapple::device::soft {

// A sockaddr_un in the abstract namespace, which belongs to the network namespace and has no file.
// Anybody there can list the names in use.
class AbstractName {
 public:
  enum class Kind : char { bell = 'b', segment = 's', writer = 'w' };

  AbstractName(Kind kind, std::uint64_t number)
      : prefix_{'\0', 'd', 'a', 'p', 'p', 'l', 'e', '-', static_cast<char>(kind), '-'} {
    for (char& digit : digits_) {
      digit = "0123456789abcdef"[number % 16];
      number /= 16;
    }
  }

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(this); }
  // Both give 0 or an errno value.
  [[nodiscard]] int bind(int socket) {
    return ::bind(socket, get(), sizeof *this) == 0 ? 0 : errno;
  }
  [[nodiscard]] int connect(int socket) {
    return ::connect(socket, get(), sizeof *this) == 0 ? 0 : errno;
  }

 private:
  [[maybe_unused]] sa_family_t family_ = AF_UNIX;
  [[maybe_unused]] std::array<char, 10> prefix_;
  std::array<char, 16> digits_{};
};

}  // namespace dapple::device::soft
