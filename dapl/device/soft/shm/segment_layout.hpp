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
#include <bit>
#include <cstddef>
#include <cstdint>

#include "cm/queue_pair.hpp"
#include "device/device.hpp"
#include "device/soft/limits.hpp"
#include "device/soft/shm/address.hpp"
#include "device/soft/shm/liveness_mutex.hpp"
#include "device/udp/format.hpp"

namespace dapple::device::soft {

// Peers whose shared layouts differ meet over TCP instead.
inline constexpr std::uint8_t kLayoutVersion = 5;
// Offsets that are mapped separately are multiples of the largest page size.
inline constexpr std::uint64_t kMappingUnit = std::uint64_t{64} * 1024;

static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

// Asks peers for a signal. Each request has its own number, and a peer clears it only
// after signalling, so that neither a later request nor one who dies half way loses a signal.
inline void raise_flag(std::atomic<std::uint32_t>& flag, std::uint32_t& requests) {
  flag.store(requests++ << 1 | 1, std::memory_order_seq_cst);
}

// A set of queue pairs' indices, which peers add to and one worker empties.
class IndexSet {
 public:
  void add(std::uint32_t address) noexcept {
    const std::uint32_t word = address % kMaxQueuePairs / 64;
    words_[word].fetch_or(std::uint64_t{1} << address % 64);
    groups_.fetch_or(std::uint64_t{1} << word / kWordsPerGroup);
  }
  [[nodiscard]] bool empty(std::memory_order order) const noexcept {
    return groups_.load(order) == 0;
  }
  template <typename Action>
  void drain(Action action) noexcept {
    for_each_bit(groups_.exchange(0), [&](std::uint32_t group) {
      for (std::uint32_t i = 0; i < kWordsPerGroup; ++i) {
        const std::uint32_t word = group * kWordsPerGroup + i;
        if (words_[word].load() == 0) continue;
        for_each_bit(words_[word].exchange(0), [&](std::uint32_t bit) { action(word * 64 + bit); });
      }
    });
  }

 private:
  static constexpr std::uint32_t kWordsPerGroup = kMaxQueuePairs / 64 / 64;

  template <typename Action>
  static void for_each_bit(std::uint64_t bits, Action visit) {
    for (; bits != 0; bits &= bits - 1) visit(static_cast<std::uint32_t>(std::countr_zero(bits)));
  }

  alignas(kCacheLine) std::atomic<std::uint64_t> groups_;
  alignas(kCacheLine) std::array<std::atomic<std::uint64_t>, kMaxQueuePairs / 64> words_;
};

// Where peers wake a worker. See Wakeup.
struct WakeupAddress {
  std::uint64_t socket_name;
  std::uint64_t network;  // the inode of the socket's network namespace, or 0 if unknown
  std::uint64_t pipe_inode;
  std::int32_t pipe_number;
};

// How peers tell one worker which of its resting connections have news.
struct Bell {
  // What a peer rings. A queue pair's number will do, since it has this in its low bits.
  static std::uint32_t address(unsigned worker, std::uint32_t index) {
    return worker * kMaxQueuePairs + index;
  }
  static unsigned worker_of(std::uint32_t address) {
    return address / kMaxQueuePairs % kMaxWorkers;
  }

  // Raised while the worker sleeps: a peer must then wake it as well.
  alignas(2 * kCacheLine) std::atomic<std::uint32_t> armed;
  std::atomic<std::uint32_t> maps_blocks;   // the worker wants to hear when its peers free some
  std::atomic<std::uint32_t> blocks_freed;  // one of them has
  std::atomic<std::uint32_t> unattended;    // only the program's own calls empty the inbox
  WakeupAddress wakeup;
  IndexSet news;
  IndexSet accesses;  // connections whose peers have begun to use our keys. See PeerMemory.
};

// Datagrams from every peer.
struct Inbox {
  static constexpr std::uint32_t kSlots = 512;

  // Slots are close together, so that a stream of small datagrams stays within a few pages.
  struct alignas(2 * kCacheLine) Slot {
    std::atomic<std::uint64_t> tag;  // the datagram's number, from 1, stored last
    udp::DatagramHeader header;
    std::array<std::byte, 80> payload;  // a longer one is in the slot's body
  };
  // The spare line keeps the bodies' starts out of one cache set.
  struct alignas(kCacheLine) Body {
    std::array<std::byte, kMaxDatagram + kCacheLine> bytes;
  };
  // How to answer the last writer of a slot. The reader looks only when it does not know that one.
  struct alignas(kCacheLine) Card {
    cm::Gid node;
    ShmAddress shm;
    cm::Gid ip;  // the adapter's address, as udp::to_gid gives it
  };

  [[nodiscard]] std::size_t index_of(const Slot& slot) const {
    return static_cast<std::size_t>(&slot - slots.data());
  }
  [[nodiscard, gnu::always_inline]] std::byte* payload_of(Slot& slot, std::uint32_t length) {
    return length <= slot.payload.size() ? slot.payload.data()
                                         : bodies[index_of(slot)].bytes.data();
  }

  // Who took a slot last.
  struct alignas(std::uint64_t) Claim {
    std::uint32_t laps;   // how often it has been claimed
    std::int32_t writer;  // a process id, or if negative a SegmentExchange::writer_token
  };
  static std::uint32_t lap_of(std::uint64_t position) {
    return static_cast<std::uint32_t>(position / kSlots);
  }

  static constexpr std::uint32_t kBellIndex = 0;

  alignas(kCacheLine) std::atomic<std::uint32_t> open;  // the slots have memory behind them
  std::atomic<std::uint32_t> resting;                   // the next writer must ring the bell
  std::uint32_t bell_address;
  // Where to start looking: every position before it is claimed.
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> written;
  std::atomic<std::uint64_t> taken_seen;  // spares writers a look at `taken`
  std::atomic<std::uint64_t> dropped;     // by writers that gave up waiting for room
  alignas(2 * kCacheLine) std::atomic<std::uint64_t> taken;
  alignas(2 * kCacheLine) std::array<std::atomic<Claim>, kSlots> claims;
  std::array<std::atomic<bool>, kSlots> held;  // by a writer that the reader has passed
  alignas(2 * kCacheLine) std::array<Slot, kSlots> slots;
  std::array<Card, kSlots> cards;
  std::array<Body, kSlots> bodies;
};
static_assert(std::atomic<Inbox::Claim>::is_always_lock_free);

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
  std::atomic<std::uint32_t> key_count;     // slots that have memory behind them
  std::atomic<std::uint32_t> blocks_freed;  // of those that peers may have mapped
  LivenessMutex liveness;
  std::uint64_t privileges;  // see ProcessIdentity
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

static_assert(kLayoutVersion == 5 && offsetof(ShmSegmentLayout, id) == 16 &&
                  offsetof(ShmSegmentLayout, cipher) == 32 &&
                  offsetof(ShmSegmentLayout, key_count) == 40 &&
                  offsetof(ShmSegmentLayout, bells) == 128 && sizeof(Bell) == 16'640 &&
                  offsetof(ShmSegmentLayout, inbox) == 133'248 && offsetof(Inbox, slots) == 4992 &&
                  sizeof(Inbox::Slot) == 128 && sizeof(Inbox::Card) == 64 &&
                  sizeof(Inbox::Body) == 4160 && sizeof(MrEntry) == 56 &&
                  kKeysOffset == 37 * kMappingUnit && kBlocksOffset == 293 * kMappingUnit,
              "a new layout needs a new version");

}  // namespace dapple::device::soft
