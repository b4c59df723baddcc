// An adapter's segment: the sparse file that it shares with peer adapters of the same user on the
// same host.
//
//   0             +------------------------------------------+
//                 | header: id, key cipher, liveness mutex   |
//                 | a Bell for each worker                   |  ShmSegmentLayout
//                 | Inbox: control words, then 512 slots     |
//   kKeysOffset   +------------------------------------------+
//                 | a PublishedKey for each slot             |  read-only to peers
//   kBlocksOffset +------------------------------------------+
//                 | blocks from dapple_mem_alloc             |  peers map each as they need it
//                 +------------------------------------------+
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "cm/queue_pair.hpp"
#include "device/device.hpp"
#include "device/soft/limits.hpp"
#include "device/soft/shm/liveness_mutex.hpp"
#include "device/soft/ud/format.hpp"

namespace dapple::device::soft {

// Peers whose shared layouts differ meet over TCP instead.
inline constexpr std::uint8_t kLayoutVersion = 4;
// Offsets that are mapped separately are multiples of the largest page size.
inline constexpr std::uint64_t kMappingUnit = std::uint64_t{64} * 1024;

static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

// Asks peers for a signal. Each request has its own number, and a peer clears it only
// after signalling, so that neither a later request nor one who dies half way loses a signal.
inline void raise_flag(std::atomic<std::uint32_t>& flag, std::uint32_t& requests) {
  flag.store(requests++ << 1 | 1, std::memory_order_seq_cst);
}

// How peers tell one worker which of its resting connections have news.
struct Bell {
  static constexpr std::uint32_t kWordsPerGroup = kMaxQueuePairs / 64 / 64;

  // What a peer rings. A queue pair's number will do, since it has this in its low bits.
  static std::uint32_t address(unsigned worker, std::uint32_t index) {
    return worker * kMaxQueuePairs + index;
  }
  static unsigned worker_of(std::uint32_t address) {
    return address / kMaxQueuePairs % kMaxWorkers;
  }

  // Raised while the worker sleeps: a peer must then write to its pipe as well.
  alignas(2 * kCacheLine) std::atomic<std::uint32_t> armed;
  std::int32_t pipe_number;
  std::uint64_t pipe_inode;
  alignas(kCacheLine) std::atomic<std::uint64_t> groups;
  alignas(kCacheLine) std::array<std::atomic<std::uint64_t>, kMaxQueuePairs / 64> words;
};

// Datagrams from every peer.
struct Inbox {
  static constexpr std::uint32_t kSlots = 512;

  struct alignas(kCacheLine) Slot {
    std::atomic<std::uint64_t> tag;  // the datagram's number, from 1, stored last
    DatagramHeader header;
    std::array<std::byte, kMaxDatagram> payload;
  };

  static constexpr std::uint32_t kBellIndex = 0;

  alignas(kCacheLine) std::atomic<std::uint32_t> open;  // the slots have memory behind them
  std::atomic<std::uint32_t> resting;                   // the next writer must ring the bell
  std::uint32_t bell_address;
  alignas(2 * kCacheLine) std::atomic<std::int32_t> writer;  // the lock: its holder's process id
  std::atomic<std::uint64_t> written;
  std::atomic<std::uint64_t> taken_seen;  // spares writers a look at `taken`
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> taken;
  alignas(2 * kCacheLine) std::array<Slot, kSlots> slots;
};

// Keys are slot numbers under a random tag, scrambled so that none can be derived from another.
struct KeyCipher {
  std::uint32_t mask;
  std::uint32_t inverse;

  [[nodiscard]] std::uint32_t slot(std::uint32_t key) const {
    const std::uint32_t mixed = (key ^ mask) * inverse;
    return (mixed ^ (mixed >> 16)) % kMaxKeys;
  }
};

struct ShmSegmentLayout {
  std::uint64_t own_address;  // of this structure in its owner, to probe cross-memory attach
  std::uint64_t probe;        // peers write here to probe the other direction
  cm::Gid id;
  KeyCipher cipher;
  std::atomic<std::uint32_t> key_count;  // slots that have memory behind them
  LivenessMutex liveness;
  std::array<Bell, kMaxWorkers> bells;
  Inbox inbox;
};

// What a key allows.
struct MrEntry {
  static constexpr std::uint32_t kLocalWrite = 1;
  static constexpr std::uint32_t kRemoteRead = 2;
  static constexpr std::uint32_t kRemoteWrite = 4;
  static constexpr std::uint32_t kRemoteAtomic = 8;

  std::uint32_t rights;
  std::uint32_t zone;
  std::uint32_t queue_pair;  // the only one that may use it, or 0
  std::uint64_t start;
  std::uint64_t length;
  // Where memory from the allocator lies: in the file, and in its owner. The size is 0 otherwise.
  std::uint64_t block_offset;
  std::uint64_t block_start;
  std::uint64_t block_size;

  [[nodiscard]] bool covers(std::uint64_t address, std::uint64_t size) const {
    return address >= start && size <= length && address - start <= length - size;
  }
  [[nodiscard]] bool allows(std::uint32_t right, std::uint32_t in_zone, std::uint32_t qpn) const {
    return (rights & right) != 0 && zone == in_zone && (queue_pair == 0 || queue_pair == qpn);
  }
};

// Peers map these read-only, and check their direct accesses against them.
struct alignas(kCacheLine) PublishedKey {
  std::atomic<std::uint32_t> key;  // 0 while the slot is free; stored after the entry
  std::uint32_t serial;            // how many keys the slot has had
  MrEntry entry;
};
static_assert(sizeof(PublishedKey) == kCacheLine);

inline constexpr std::uint64_t kKeysOffset =
    (sizeof(ShmSegmentLayout) + kMappingUnit - 1) / kMappingUnit * kMappingUnit;
inline constexpr std::uint64_t kKeysSize = kMaxKeys * sizeof(PublishedKey);
inline constexpr std::uint64_t kBlocksOffset = kKeysOffset + kKeysSize;

static_assert(kLayoutVersion == 4 && offsetof(ShmSegmentLayout, id) == 16 &&
                  offsetof(ShmSegmentLayout, cipher) == 32 &&
                  offsetof(ShmSegmentLayout, key_count) == 40 &&
                  offsetof(ShmSegmentLayout, bells) == 128 && sizeof(Bell) == 8320 &&
                  offsetof(ShmSegmentLayout, inbox) == 66'688 && offsetof(Inbox, slots) == 384 &&
                  sizeof(Inbox::Slot) == 4160 && sizeof(MrEntry) == 56 &&
                  kKeysOffset == 34 * kMappingUnit && kBlocksOffset == 290 * kMappingUnit,
              "a new layout needs a new version");

}  // namespace dapple::device::soft
