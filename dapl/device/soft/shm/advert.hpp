// Where a receiver's next receives are, for a sender that places its payloads itself. See
// link_place.cpp.
//
// It is a statement about one moment, and stays true however old it gets: a queue pair's own
// receives are taken in order, and by nobody but its peer.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "device/soft/receive_queue.hpp"

namespace dapple::device::soft {

class Advert {
 public:
  static constexpr std::uint32_t kReceives = 7;

  // The reader of the ring is at `position`, and has taken `placed` records of placed sends.
  void publish(std::uint64_t position, std::uint32_t placed, const ReceiveQueue& queue) noexcept {
    const std::uint32_t version = version_.load(std::memory_order_relaxed);
    version_.store(version + 1, std::memory_order_relaxed);
    placed_.store(placed, std::memory_order_release);
    position_.store(position, std::memory_order_release);
    for (std::uint32_t index = 0; index < kReceives; ++index) {
      const Receive* receive = queue.peek(index);
      const bool open = receive != nullptr && receive->segment_count != 0 && queue.usable(*receive);
      const Segment first = open ? *segments_after(*receive) : Segment{};
      entries_[index].address.store(first.virtual_address, std::memory_order_release);
      entries_[index].length.store(first.segment_length, std::memory_order_release);
      entries_[index].key.store(first.lmr_context, std::memory_order_release);
    }
    version_.store(version + 2, std::memory_order_release);
  }

  // The first segment of the receive that the next send will take, which is empty if there is none.
  // The sender has placed `placed` sends, and has put nothing else in the ring from `since` on.
  [[nodiscard]] std::optional<Segment> find(std::uint64_t since,
                                            std::uint32_t placed) const noexcept {
    // A receiver that has been stopped half way must not hold us up.
    constexpr int kLooks = 64;
    for (int looks = 0; looks < kLooks; ++looks) {
      const std::uint32_t version = version_.load(std::memory_order_acquire);
      const std::uint32_t index = placed - placed_.load(std::memory_order_acquire);
      const bool applies = index < kReceives && position_.load(std::memory_order_acquire) >= since;
      const Entry& entry = entries_[applies ? index : 0];
      const Segment first{entry.address.load(std::memory_order_acquire),
                          entry.length.load(std::memory_order_acquire),
                          entry.key.load(std::memory_order_acquire)};
      if (version % 2 == 0 && version_.load(std::memory_order_relaxed) == version) {
        return applies ? std::optional(first) : std::nullopt;
      }
    }
    return std::nullopt;
  }

 private:
  struct Entry {
    std::atomic<std::uint64_t> address;
    std::atomic<std::uint32_t> length;
    std::atomic<std::uint32_t> key;
  };

  std::atomic<std::uint32_t> version_;  // odd while the rest is being written
  std::atomic<std::uint32_t> placed_;
  std::atomic<std::uint64_t> position_;
  std::array<Entry, kReceives> entries_;
};

}  // namespace dapple::device::soft
