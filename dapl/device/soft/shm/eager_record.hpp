// A small RDMA write or read that passes through the ring, as one record. It is no frame: TCP has
// nothing like it, and its layout goes with kLayoutVersion.
//
//   0      1       2        4     8     12       16        24
//   | type | flags | length | ack | key | answer | address | data ...
//
// A write is a request like any other, numbered and acknowledged. A read is not: the target answers
// in the record itself, and an initiator that tires of waiting just stops looking.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/soft/shm/segment_layout.hpp"

namespace dapple::device::soft {

struct EagerRecord {
  // Beyond those of frames, whose first byte is their type too.
  enum class Type : std::uint8_t { write = 0x80, read, share_write, share_read };
  enum Answer : std::uint32_t { kNone, kData, kRefused };

  Type type;
  std::uint8_t flags;  // Header::kWantsAck
  std::uint16_t length;
  std::uint32_t ack;  // as in a frame
  std::uint32_t key;
  std::uint32_t answer;  // a read's, stored after its data
  std::uint64_t address;

  static bool starts(const std::byte* record) { return *record >= std::byte{0x80}; }
  static std::atomic_ref<std::uint32_t> answer_in(std::byte* record) {
    return std::atomic_ref(reinterpret_cast<EagerRecord*>(record)->answer);
  }
};
static_assert(kLayoutVersion == 5 && sizeof(EagerRecord) == 24 &&
              offsetof(EagerRecord, length) == 2 && offsetof(EagerRecord, ack) == 4 &&
              offsetof(EagerRecord, key) == 8 && offsetof(EagerRecord, answer) == 12 &&
              offsetof(EagerRecord, address) == 16);

// The data of an offer to share the copying of a large write or read: see link_share.cpp. The
// head's key and address are the target's.
struct ShareRecord {
  std::uint64_t address;  // the initiator's
  std::uint32_t length;
  std::uint32_t serial;
};

}  // namespace dapple::device::soft
