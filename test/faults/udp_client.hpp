// A plain UDP socket that speaks the documented format to one of the test's own endpoints.
#pragma once

#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <boost/endian/conversion.hpp>

#include "support/node.hpp"

namespace dapple::test {

inline std::uint16_t udp_port_of(const Endpoint& endpoint) {
  const DAPPLE_UD_ADDRESS address = endpoint.export_address();
  return boost::endian::load_little_u16(&address.bytes[66]);
}

// It is connected, so it takes answers only from the address that it sends to.
class UdpClient {
 public:
  static constexpr std::uint32_t kKey = 0x5eed;

  explicit UdpClient(const Endpoint& server, const char* host = "127.0.0.1")
      : UdpClient(server, host, udp_port_of(server)) {}
  UdpClient(const Endpoint& server, const char* host, std::uint16_t port)
      : server_(server.export_address()) {
    sockaddr_in address{AF_INET, htons(port), {}, {}};
    require(inet_pton(AF_INET, host, &address.sin_addr) == 1);
    require(connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
  }
  UdpClient(const UdpClient&) = delete;
  UdpClient& operator=(const UdpClient&) = delete;
  ~UdpClient() { close(socket_); }

  [[nodiscard]] std::string datagram(std::uint32_t own_qpn, std::uint64_t number,
                                     std::uint32_t own_key = kKey) const {
    using namespace boost::endian;
    std::array<unsigned char, 48> bytes{1, 0, 8};
    store_little_u32(&bytes[4], load_big_u32(&server_.bytes[8]));
    store_little_u32(&bytes[8], load_big_u32(&server_.bytes[12]));
    store_little_u32(&bytes[16], own_qpn);
    store_little_u32(&bytes[20], own_key);
    std::memcpy(&bytes[40], &number, sizeof number);
    return {bytes.begin(), bytes.end()};
  }

  void send(const std::string& bytes, Where where = {}) const {
    require(::send(socket_, bytes.data(), bytes.size(), 0) >= 0, "send failed", where);
  }

  // Gives the number in a datagram for this QP number.
  [[nodiscard]] std::uint64_t receive(std::uint32_t own_qpn, Where where = {}) const {
    pollfd readable{socket_, POLLIN, 0};
    const auto patience = static_cast<int>(std::chrono::milliseconds(kPatience).count());
    require(poll(&readable, 1, patience) == 1, "no answer came", where);
    std::array<unsigned char, 64> bytes{};
    require(recv(socket_, bytes.data(), bytes.size(), 0) == 48, "a bad answer came", where);
    equal(boost::endian::load_little_u32(&bytes[4]), own_qpn, where);
    equal(boost::endian::load_little_u32(&bytes[8]), kKey, where);
    std::uint64_t number = 0;
    std::memcpy(&number, &bytes[40], sizeof number);
    return number;
  }

 private:
  DAPPLE_UD_ADDRESS server_;
  int socket_ = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
};

}  // namespace dapple::test
