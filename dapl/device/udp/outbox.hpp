// One queue pair's datagrams on their way into a socket. They leave in order, as many as possible
// in one system call, and neighbours of one size and route pass through the kernel as one packet.
#pragma once

#include <array>
#include <span>

#include "device/udp/socket.hpp"

namespace dapple::device::udp {

class Outbox {
 public:
  // The most that every kernel with UDP_SEGMENT takes at once.
  static constexpr std::size_t kCapacity = 64;

  // The socket counts in `losses` what is lost of the datagrams that name `qpn` as their sender.
  Outbox(Socket& socket, std::uint32_t qpn, SendLosses& losses);
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox();

  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] bool has_room(std::uint32_t payload) const {
    return count_ < kCapacity && used_ + size_with(payload) <= kBytes;
  }
  // Copies a datagram, for which there must be room. The segments hold header.length bytes.
  void add(const Route& route, const DatagramHeader& header,
           std::span<const Segment> segments) noexcept;
  // Returns how many have left, oldest first. One that cannot be sent is counted as lost, and has
  // left too. The rest stay only if the socket has no room just now.
  std::size_t flush() noexcept;

 private:
  // Below the largest UDP payload, so that no run is too long.
  static constexpr std::size_t kBytes = 65'000;

  struct Entry {
    Route route;
    std::uint32_t offset;
    std::uint32_t size;
    bool continues;  // the run of the one before
  };

  [[nodiscard]] std::size_t size_with(std::uint32_t payload) const {
    return sizeof(DatagramHeader) + payload + socket_.trailer_size();
  }
  [[nodiscard]] std::size_t run_length(std::size_t first) const noexcept;
  // Gives the number of datagrams that the kernel took, and errno if that is none.
  std::size_t send() noexcept;

  Socket& socket_;
  std::uint32_t qpn_;
  SendLosses& losses_;
  std::size_t first_ = 0;  // the oldest that has not left
  std::size_t count_ = 0;
  std::size_t used_ = 0;
  std::array<Entry, kCapacity> entries_;
  std::array<std::byte, kBytes> bytes_;
};

}  // namespace dapple::device::udp
