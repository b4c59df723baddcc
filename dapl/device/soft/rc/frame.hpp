// The frames of a reliable connection, the same on shared memory and on TCP.
//
// Numbers are little-endian. This is the wire of handshake version 10, and cannot change.
//
//              0      1       2        3   4        8     12      16
//   Header     | type | flags | pieces | 0 | length | ack | value |
//   Target     | address                            | key | 0     |   writes, reads and atomics
//   Operands   | operand                            | swap        |   atomics
//
// On XRC, a send has the 4-byte number of its queue straight after the header, and a credit request
// has one for each credit.
//
// The payload follows. In a rendezvous, on shared memory only, it stays in the sender's memory, and
// what follows is its last 8 bytes and then `pieces` Segments that say where it is.
#pragma once

#include <array>
#include <boost/endian/arithmetic.hpp>
#include <cstddef>
#include <cstdint>

#include "device/soft/cursor.hpp"
#include "device/soft/limits.hpp"

namespace dapple::device::soft {

using Little16 = boost::endian::little_uint16_t;
using Little32 = boost::endian::little_uint32_t;
using Little64 = boost::endian::little_uint64_t;

enum class FrameType : std::uint8_t {
  // Requests are numbered by their order, and acknowledged by their count.
  send = 1,
  write,
  read,
  fetch_add,
  compare_swap,
  noop,  // holds the place of a bind
  // The rest are not.
  response,  // the data of the oldest unanswered read or atomic
  ack,
  pause,   // no receive is posted: requests are being discarded
  resume,  // send them again, from the first that is unacknowledged
  rewind,  // the requests sent again start here
  error,   // the first unacknowledged request failed, with the status in `value`
  // Only between peers that both offer credits. See SendCredits.
  credit_request,  // for up to `value` credits
  credit,          // the answer: `value` receives are reserved
};

struct Header {
  static constexpr std::uint8_t kImmediate = 1;
  static constexpr std::uint8_t kInvalidate = 2;
  static constexpr std::uint8_t kSolicited = 4;
  static constexpr std::uint8_t kWantsAck = 8;
  static constexpr std::uint8_t kRendezvous = 16;  // the payload stays in the sender's memory
  static constexpr std::uint8_t kXrc = 32;         // it names queues; only between XRC queue pairs
  static constexpr std::uint8_t kAllFlags = 63;
  // In no frame, but in a record of a shared-memory ring: the payload is in its receive already.
  static constexpr std::uint8_t kPlaced = 64;
  // The value of the ack that ends a stream. Peers that do not know it see a plain ack.
  static constexpr std::uint32_t kFarewell = 1;

  FrameType type;
  std::uint8_t flags;
  std::uint8_t pieces;  // a rendezvous's segments
  std::uint8_t reserved;
  Little32 length;
  Little32 ack;    // requests that the frame's sender has carried out
  Little32 value;  // immediate data, or the key to invalidate

  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
};
static_assert(sizeof(Header) == 16 && offsetof(Header, flags) == 1 &&
              offsetof(Header, pieces) == 2 && offsetof(Header, length) == 4 &&
              offsetof(Header, ack) == 8 && offsetof(Header, value) == 12);
static_assert(FrameType::noop == FrameType{6} && FrameType::credit == FrameType{14});

constexpr std::uint8_t frame_flags(std::uint32_t request_flags) {
  return (request_flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG) != 0 ? Header::kSolicited : 0;
}

struct Target {
  Little64 address;
  Little32 key;
  Little32 reserved;
};
static_assert(sizeof(Target) == 16 && offsetof(Target, key) == 8);

struct WriteHead {
  Header header;
  Target target;
};

struct Operands {
  Little64 operand;
  Little64 swap;
};
static_assert(sizeof(Operands) == 16 && offsetof(Operands, swap) == 8);

inline constexpr std::uint32_t kMaxCredits = 64;
using QueueNumbers = std::array<Little32, kMaxCredits>;

inline constexpr std::size_t kMaxHead =
    sizeof(Header) + sizeof(Target) + kMaxLastWord + kMaxSegments * sizeof(Segment);
static_assert(sizeof(Header) + sizeof(QueueNumbers) <= kMaxHead);

constexpr bool is_request(FrameType type) { return type <= FrameType::noop; }
constexpr bool is_atomic(FrameType type) {
  return type == FrameType::fetch_add || type == FrameType::compare_swap;
}
constexpr bool has_target(FrameType type) {
  return type == FrameType::write || type == FrameType::read || is_atomic(type);
}

inline bool uses_receive(const Header& header) {
  return header.type == FrameType::send || header.has(Header::kImmediate);
}
// Whether its target hears nothing of it.
inline bool is_one_sided(const Header& header) {
  return has_target(header.type) && !header.has(Header::kImmediate);
}

// Everything of a frame but its payload, copied out of the link and checked.
struct Frame {
  Header header;
  Target target;
  Operands operands;
  std::array<std::byte, kMaxLastWord> last;
  Little32 queue;  // of a send on XRC
  union {
    std::array<Segment, kMaxSegments> source;
    QueueNumbers queues;  // of a credit request on XRC
  };

  // The bytes that follow the head on the link.
  [[nodiscard]] std::uint32_t payload_size() const;
};

// The size of the head that starts with `header`, or 0 if no valid frame starts so.
std::size_t head_size(const Header& header);

// Fills in `frame`, whose header is already there, from head_size() bytes. False if malformed.
bool decode_head(const std::byte* head, Frame& frame);

// A frame on its way out. A link takes the head, then the payload, in as many steps as it needs.
class Outgoing {
 public:
  Cursor payload;

  [[nodiscard]] bool pending() const { return sent_ != size_ || payload.remaining() != 0; }
  [[nodiscard]] Bytes head() const { return {head_.data() + sent_, size_ - sent_}; }
  [[nodiscard]] std::uint32_t ack() const { return ack_; }
  void head_taken(std::size_t size) { sent_ += size; }

  void start(const Header& header) {
    sent_ = size_ = 0;
    payload = {};
    ack_ = header.ack;
    append(&header, sizeof header);
  }
  void append(const void* part, std::size_t size) {
    std::memcpy(head_.data() + size_, part, size);
    size_ += size;
  }

 private:
  std::size_t size_ = 0;
  std::size_t sent_ = 0;
  std::uint32_t ack_ = 0;
  std::array<std::byte, kMaxHead> head_;
};

}  // namespace dapple::device::soft
