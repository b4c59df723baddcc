// Writing to a peer's inbox, which other processes write to as well.
#pragma once

#include "device/soft/shm/peer.hpp"
#include "device/soft/tuning.hpp"

namespace dapple::device::soft {

// Takes the writers' lock, from a dead holder if need be. It never waits long, since the holder
// may be stopped.
bool contend_for_inbox(Inbox& inbox, pid_t self) noexcept;

// Has `fill` write the next slot, and publishes it. False if the inbox is full or locked.
template <typename Fill>
[[gnu::always_inline]] inline bool put_in_inbox(const ShmPeer& to, pid_t self, Fill fill) noexcept {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  Inbox& inbox = to.inbox();
  // The line is on its way while the lock is taken.
  prefetch_for_write(&inbox.slots[inbox.written.load(kRelaxed) % Inbox::kSlots]);
  std::int32_t nobody = 0;
  if (!inbox.writer.compare_exchange_strong(nobody, self, std::memory_order_acquire) &&
      !contend_for_inbox(inbox, self)) [[unlikely]] {
    return false;
  }
  const std::uint64_t written = inbox.written.load(kRelaxed);
  if (written - inbox.taken_seen.load(kRelaxed) >= Inbox::kSlots) [[unlikely]] {
    inbox.taken_seen.store(inbox.taken.load(std::memory_order_acquire), kRelaxed);
  }
  const bool room = written - inbox.taken_seen.load(kRelaxed) < Inbox::kSlots;
  if (room) [[likely]] {
    Inbox::Slot& slot = inbox.slots[written % Inbox::kSlots];
    fill(slot);
    slot.tag.store(written + 1, std::memory_order_release);
    inbox.written.store(written + 1, kRelaxed);
    // For a stream, and so that the page's translation is at hand.
    prefetch_for_write(&inbox.slots[(written + 4) % Inbox::kSlots]);
  }
  inbox.writer.store(0, std::memory_order_release);
  to.ring_if(inbox.resting, inbox.bell_address);
  return room;
}

}  // namespace dapple::device::soft
