// Packets between two ranks, by RDMA write alone. The receiver finds one by watching its flag.
//
//   memory:  | kSlots incoming slots | kSlots outgoing slots | 0 1 ... 255 | credit |
//   slot:    | unused ... | payload | Packet | flag |
//
// The flag counts the laps of the ring, so nobody clears it. The credit is the number of our
// packets that the peer has taken, modulo 256, which it writes from its table of all 256 values.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "support/node.hpp"

namespace dapple::test {

using Message = std::vector<std::uint8_t>;

struct Packet {
  enum class Kind : std::uint32_t { eager, request_to_send, clear_to_send, finished };

  Kind kind = Kind::eager;
  std::uint32_t size = 0;  // of the message
  DAT_RMR_TRIPLET destination{};
};

struct Parcel {
  Packet packet;
  Message payload;  // of an eager packet
};

class WriteRing {
 public:
  static constexpr std::size_t kSlotSize = 4 * kKiB + 64;
  static constexpr std::size_t kLargestPayload = kSlotSize - sizeof(Packet) - 1;
  static constexpr DAT_COUNT kRequests = 128;

  // Every completion has `cookie`. Without `last_byte_last`, a flag goes in a write of its own.
  WriteRing(const Node& node, const Endpoint& dispatchers, std::uint64_t cookie,
            bool last_byte_last);
  WriteRing(const WriteRing&) = delete;
  WriteRing& operator=(const WriteRing&) = delete;
  ~WriteRing();

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] DAT_RMR_TRIPLET exposed() const { return buffer_.remote(); }
  void aim_at(const DAT_RMR_TRIPLET& peer) { peer_ = peer; }

  // It waits in a backlog while there is no credit.
  void send(Parcel parcel);
  // Posts what credit and room now allow.
  void flush();
  // Makes no DAT call.
  [[nodiscard]] bool has_arrival() const;
  std::optional<Parcel> receive();

  [[nodiscard]] bool has_room() const { return in_flight_ + 2 <= kRequests; }
  void write(const DAT_LMR_TRIPLET& from, const DAT_RMR_TRIPLET& to);
  void on_completion() { --in_flight_; }
  [[nodiscard]] bool idle() const { return in_flight_ == 0 && backlog_.empty(); }

 private:
  struct Free {
    void operator()(std::uint8_t* memory) const;
  };

  void post(const Parcel& parcel);
  void copy_to_peer(std::size_t from, std::size_t to, std::size_t length);

  std::unique_ptr<std::uint8_t, Free> memory_;
  Buffer buffer_;
  Endpoint endpoint_;
  std::uint64_t cookie_;
  bool last_byte_last_;
  DAT_RMR_TRIPLET peer_{};
  std::deque<Parcel> backlog_;
  std::size_t sent_ = 0;
  std::size_t taken_ = 0;
  std::size_t credited_ = 0;  // of those taken
  DAT_COUNT in_flight_ = 0;
};

}  // namespace dapple::test
