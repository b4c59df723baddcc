// The handshake's messages as bytes. docs/wire-protocol.md is the specification.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cm/manager.hpp"

namespace dapple::cm::wire {

inline constexpr std::uint16_t kOldestVersion = 6;
inline constexpr std::uint16_t kStockVersion = 9;
inline constexpr std::uint16_t kVersion = 10;

inline constexpr std::size_t kPrefixSize = 4;  // version and operation
inline constexpr std::size_t kHeaderSize = 148;
inline constexpr std::size_t kLongHeaderExtra = 2;
inline constexpr std::size_t kMaxMessageSize = kHeaderSize + kLongHeaderExtra + kMaxPrivateData;
using Nonce = std::array<std::byte, 32>;
inline constexpr std::size_t kGreetingSize = kPrefixSize + sizeof(Nonce);  // a hello or challenge
inline constexpr std::uint32_t kPsnMask = 0xffffff;

// Sent before an established connection's socket is closed, as stock does.
inline constexpr std::array kDisconnect{std::byte{0}, std::byte{0}, std::byte{0xde},
                                        std::byte{0xad}};

using Bytes = std::span<const std::byte>;
using Buffer = std::array<std::byte, kMaxMessageSize + kTagSize>;

enum class Operation : std::uint16_t {
  request = 1,
  accept = 2,
  consumer_reject = 3,
  provider_reject = 4,
  ready = 5,  // InfiniBand's RTU, "ready to use"
  // With a job key, before the request.
  hello = 6,
  challenge = 7,
  denial = 8,
};

// Why a provider rejects. A request holds `unspecified`, so that is what stock's echo says.
enum class Reason : std::uint8_t {
  unspecified = 0,
  no_listener = 1,
  declined = 2,
  queue_full = 3,
  other_device_kind = 4,
  too_much_data = 5,
  old_version = 6,
  local_failure = 7,
  no_xrc = 8,
  needs_key = 9,
};

// A request, accept or reject, less its private data.
struct Header {
  std::uint16_t version = kVersion;
  Operation operation = Operation::request;
  bool is_long = false;  // 150 bytes, as in versions 6 and 7
  QpInfo qp;
  Address sender;
  Service service;                      // from version 10
  Reason reason = Reason::unspecified;  // from version 10

  [[nodiscard]] bool is_extended() const { return version >= kVersion; }
};

enum class Status : std::uint8_t { incomplete, complete, foreign, old_version, too_much_data };
enum class Expect : std::uint8_t { request, reply };

struct Decoded {
  Status status = Status::incomplete;
  Header header;  // valid if complete or too_much_data
  PrivateData private_data;
  std::size_t size = 0;  // of the whole message
};

constexpr std::size_t max_private_data(std::uint16_t version) {
  return version >= kVersion ? kMaxPrivateData : kStockMaxPrivateData;
}

// The private data must not exceed kMaxPrivateData. The result lies in `out`.
Bytes encode(const Header& header, PrivateData private_data, Buffer& out);

// The version comes back as the one to speak: 10 for later ones, and 9 if the peer says 10 or more
// but has none of its fields.
Decoded decode(Bytes input, Expect expect);

constexpr std::size_t ready_size(std::uint16_t version) { return version >= kVersion ? 8 : 4; }
Bytes encode_ready(std::uint16_t version, std::uint32_t word, Buffer& out);

struct Ready {
  Status status = Status::incomplete;
  std::uint32_t word = 0;
};

// `version` is the one agreed in the accept. The message's own proves nothing: stock echoes ours.
Ready decode_ready(Bytes input, std::uint16_t version);

// The input must hold a prefix.
Operation operation_of(Bytes input);
Bytes encode_greeting(Operation operation, const Nonce& nonce, Buffer& out);
Bytes encode_denial(Buffer& out);

}  // namespace dapple::cm::wire
