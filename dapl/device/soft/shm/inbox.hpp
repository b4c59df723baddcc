// An inbox has many writers and one reader, and no lock, since a writer may be stopped anywhere.
//
// A writer claims the next position, fills its slot and publishes the tag. When others are waiting
// behind a position that is claimed but not published, the reader passes it and marks the slot as
// held. Writers leave a held slot alone, and the reader takes its datagram whenever that appears.
#pragma once

#include <boost/container/static_vector.hpp>
#include <cstring>
#include <optional>

#include "device/soft/shm/peer.hpp"
#include "device/soft/tuning.hpp"

namespace dapple::device::soft {

// False if the position is another writer's. A `writer` of 0 leaves the slot unused for this lap.
[[gnu::always_inline]] inline bool claim_position(Inbox& inbox, std::uint64_t position,
                                                  pid_t writer) noexcept {
  std::atomic<Inbox::Claim>& claim = inbox.claims[position % Inbox::kSlots];
  Inbox::Claim last = claim.load(std::memory_order_relaxed);
  return last.laps == Inbox::lap_of(position) &&
         claim.compare_exchange_strong(last, {last.laps + 1, writer});
}

// Claims the first usable position from `position` on. Empty if the inbox is full.
std::optional<std::uint64_t> search_inbox(Inbox& inbox, std::uint64_t position,
                                          pid_t self) noexcept;

// Has `fill` write a header and `length` bytes of payload to the places that it is given, and
// publishes them. False if the inbox is full.
template <typename Fill>
[[gnu::always_inline]] inline bool put_in_inbox(const ShmPeer& to, const Inbox::Card& card,
                                                std::uint32_t length, Fill fill) noexcept {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  Inbox& inbox = to.inbox();
  const std::int32_t self = to.writer();
  std::uint64_t position = inbox.written.load(kRelaxed);
  // The line is on its way while the claim is made.
  prefetch_for_write(&inbox.slots[position % Inbox::kSlots]);
  if (position - inbox.taken_seen.load(std::memory_order_acquire) >= Inbox::kSlots ||
      inbox.held[position % Inbox::kSlots].load(std::memory_order_acquire) ||
      !claim_position(inbox, position, self)) [[unlikely]] {
    const std::optional<std::uint64_t> found = search_inbox(inbox, position, self);
    if (!found) {
      to.ring_if(inbox.resting, inbox.bell_address);
      return false;
    }
    position = *found;
  }
  inbox.written.store(position + 1, kRelaxed);
  Inbox::Slot& slot = inbox.slots[position % Inbox::kSlots];
  if (Inbox::Card& left = inbox.cards[position % Inbox::kSlots];
      std::memcmp(&left.node, &card.node, sizeof card.node) != 0) [[unlikely]] {
    // The name goes first, so that a writer that dies here leaves nobody else's on a torn card.
    left.node = card.node;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    left = card;
  }
  fill(slot.header, inbox.payload_of(slot, length));
  slot.tag.store(position + 1, std::memory_order_release);
  // For a stream.
  prefetch_for_write(&inbox.slots[(position + 4) % Inbox::kSlots]);
  // The order of the claim and this is what lets the reader rest fully.
  to.ring_if<std::memory_order_seq_cst>(inbox.resting, inbox.bell_address);
  return true;
}

// The reader's record of the positions that it passed before they were published.
class HeldSlots {
 public:
  explicit HeldSlots(Inbox& inbox) : inbox_(inbox) {}

  [[nodiscard]] bool empty() const { return held_.empty(); }
  // For the reader's next position, found unpublished. Returns whether to go on past it.
  bool pass(std::uint64_t position) noexcept;
  // The oldest that has been published since, or null. It must be taken before any later position,
  // which may be from the same writer.
  [[nodiscard]] Inbox::Slot* published() const noexcept;
  void release(const Inbox::Slot& slot) noexcept;

 private:
  struct Held {
    std::uint64_t position;
    pid_t writer;
  };

  [[nodiscard]] bool is_published(const Held& held) const noexcept;
  [[nodiscard]] const Held* find(const Inbox::Slot& slot) const noexcept;

  Inbox& inbox_;
  boost::container::static_vector<Held, Inbox::kSlots> held_;
};

}  // namespace dapple::device::soft
