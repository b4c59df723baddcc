// What the connection manager needs of a queue pair. The devices implement it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/address.hpp"

namespace dapple::cm {

// To the manager, XRC is RC with more numbers to carry.
enum class QpType : std::uint8_t { rc = 2, ud = 4, xrc = 9 };
enum class DeviceKind : std::uint8_t { verbs = 1, soft = 2 };

constexpr const char* name_of(QpType type) {
  return type == QpType::rc ? "RC" : type == QpType::ud ? "UD" : "XRC";
}

using Gid = std::array<std::uint8_t, 16>;

inline constexpr std::uint32_t kStockPsn = 1;
inline constexpr std::uint32_t kStockQkey = 0x78654321;

// One side's half of the exchange.
struct QpInfo {
  QpType type = QpType::rc;
  DeviceKind kind = DeviceKind::verbs;
  std::uint32_t qpn = 0;
  std::uint16_t lid = 0;
  Gid gid{};
  std::uint8_t mtu = 0;         // as ibv_mtu: 1 is 256 bytes, 5 is 4096
  std::uint8_t read_depth = 0;  // reads and atomics that this side serves at once
  std::uint32_t psn = kStockPsn;
  std::uint32_t qkey = kStockQkey;
  std::array<std::uint8_t, 32> device_data{};  // carried unread between Dapple peers
  // XRC on verbs, where `qpn` only sends. Each has 24 bits.
  std::uint32_t receive_qpn = 0;
  std::uint32_t rdma_srq = 0;  // the queue that the peer's writes, reads and atomics must name
};

enum class Role : std::uint8_t { requester, acceptor };

// The outcome of the exchange, as one side sees it.
struct Path {
  Role role = Role::requester;
  QpInfo remote;
  Address remote_address;
  std::uint8_t mtu = 0;                 // agreed by both sides
  std::uint8_t read_depth_out = 0;      // the smaller of our limit and the peer's depth
  std::uint32_t local_psn = kStockPsn;  // our first send; remote.psn is our first receive
  bool stock_peer = false;              // the peer speaks version 9 or lower
};

// The way to one UD peer.
class AddressHandle {
 public:
  virtual ~AddressHandle() = default;
};

class RdmaQueuePair;

// Failures are thrown as std::exception, with a text that names the cause.
class QueuePair {
 public:
  virtual ~QueuePair() = default;

  // The acceptor's is read after to_rts, so that it can carry the device's answer to the request.
  // The manager chooses the PSN.
  [[nodiscard]] virtual QpInfo info() const = 0;
  [[nodiscard]] virtual std::uint8_t read_depth_limit() const = 0;

  // A UD queue pair is brought up once, with an empty path, and then serves every peer.
  virtual void to_init() = 0;
  virtual void to_rtr(const Path& path) = 0;
  virtual void to_rts(const Path& path) = 0;

  // UD only. The handle may outlive this queue pair, but not its device or zone.
  virtual std::unique_ptr<AddressHandle> create_address_handle(const QpInfo& remote,
                                                               const Address& remote_address) = 0;

  // RC between Dapple peers: the requester's word, read after to_rts, travels in the ready message
  // and is given to the acceptor's on_ready.
  [[nodiscard]] virtual std::uint32_t ready_word() const { return 0; }
  virtual void on_ready(std::uint32_t /*word*/) {}

  // RC, asked once ready has been sent or read, before the sink hears of it. If true, the manager
  // gives its non-blocking socket, with no byte past the handshake read, to adopt_socket (which
  // owns it even if it throws), reports the connection established, and forgets it.
  [[nodiscard]] virtual bool wants_socket() const { return false; }
  virtual void adopt_socket(int /*descriptor*/) {}

  // Keeps posts and polls out, from the ready message until the sink has heard of the connection.
  // Otherwise a consumer could take the peer's first message and have its answer refused.
  virtual void hold_data_path() noexcept {}
  virtual void release_data_path() noexcept {}

  // Null unless it was made for the rdma_cm manager. Use it only while the data path is held.
  [[nodiscard]] virtual RdmaQueuePair* for_rdma_cm() noexcept { return nullptr; }
};

// Takes a new UD queue pair through INIT, RTR and RTS.
inline void bring_up_datagram(QueuePair& queue_pair) {
  queue_pair.to_init();
  queue_pair.to_rtr({});
  queue_pair.to_rts({});
}

}  // namespace dapple::cm
