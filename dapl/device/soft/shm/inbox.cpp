#include "device/soft/shm/inbox.hpp"

#include <algorithm>

namespace dapple::device::soft {

std::optional<std::uint64_t> search_inbox(Inbox& inbox, std::uint64_t position,
                                          pid_t self) noexcept {
  const std::uint64_t taken = inbox.taken.load(std::memory_order_acquire);
  inbox.taken_seen.store(taken, std::memory_order_release);
  for (position = std::max(position, taken); position - taken < Inbox::kSlots; ++position) {
    const bool held = inbox.held[position % Inbox::kSlots].load(std::memory_order_acquire);
    if (claim_position(inbox, position, held ? 0 : self) && !held) return position;
  }
  return std::nullopt;
}

bool HeldSlots::pass(std::uint64_t position) noexcept {
  const auto claim_at = [this](std::uint64_t at) -> std::optional<pid_t> {
    const Inbox::Claim claim = inbox_.claims[at % Inbox::kSlots].load(std::memory_order_relaxed);
    return claim.laps == Inbox::lap_of(at) + 1 ? std::optional(claim.writer) : std::nullopt;
  };
  const std::optional<pid_t> writer = claim_at(position);
  if (!writer) return false;
  const Inbox::Slot& slot = inbox_.slots[position % Inbox::kSlots];
  if (const Held* held = find(slot)) {
    // Once a lap is often enough to ask whether its writer has died.
    if (is_writer_gone(held->writer) && !is_published(*held)) release(slot);
    return true;
  }
  if (*writer == 0) return true;
  if (!claim_at(position + 1)) return false;
  held_.push_back({position, *writer});
  inbox_.held[position % Inbox::kSlots].store(true, std::memory_order_relaxed);
  return true;
}

bool HeldSlots::is_published(const Held& held) const noexcept {
  const Inbox::Slot& slot = inbox_.slots[held.position % Inbox::kSlots];
  return slot.tag.load(std::memory_order_acquire) == held.position + 1;
}

Inbox::Slot* HeldSlots::published() const noexcept {
  // Newest first: once a writer's later datagram has been seen, so will its earlier ones be.
  Inbox::Slot* oldest = nullptr;
  for (auto held = held_.rbegin(); held != held_.rend(); ++held) {
    if (is_published(*held)) oldest = &inbox_.slots[held->position % Inbox::kSlots];
  }
  return oldest;
}

const HeldSlots::Held* HeldSlots::find(const Inbox::Slot& slot) const noexcept {
  for (const Held& held : held_) {
    if (&inbox_.slots[held.position % Inbox::kSlots] == &slot) return &held;
  }
  return nullptr;
}

void HeldSlots::release(const Inbox::Slot& slot) noexcept {
  const Held* held = find(slot);
  inbox_.held[held->position % Inbox::kSlots].store(false, std::memory_order_release);
  held_.erase(held_.begin() + (held - held_.data()));
}

}  // namespace dapple::device::soft
