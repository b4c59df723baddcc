#include "device/soft/key_table.hpp"

#include "device/soft/wait_until.hpp"

namespace dapple::device::soft {
namespace {

constexpr std::uint32_t kTags = (std::uint64_t{1} << 32) / kMaxKeys;
// Slots rest this long in line before reuse, so a stale key returns only after millions of others.
constexpr std::uint32_t kRestingSlots = 256;

// Modulo 2^32, by Newton's method: each step doubles the number of right bits.
std::uint32_t inverse_of(std::uint32_t odd) {
  std::uint32_t inverse = odd;
  for (int step = 0; step < 4; ++step) inverse *= 2 - odd * inverse;
  return inverse;
}

}  // namespace

KeyTable::KeyTable(ShmSegment& home, Random& random)
    : segment_(home), random_(random), multiplier_(random.next() | 1) {
  cipher_ = {random.next(), inverse_of(multiplier_)};
  segment_.layout().cipher = cipher_;
}

std::uint32_t KeyTable::make_key(std::uint32_t slot, std::uint32_t tag) const {
  const std::uint32_t plain = tag * kMaxKeys + slot;
  return ((plain ^ (plain >> 16)) * multiplier_) ^ cipher_.mask;
}

std::uint32_t KeyTable::take_slot() {
  const auto size = static_cast<std::uint32_t>(entries_.size());
  if (free_count_ > kRestingSlots || (size == kMaxKeys && free_count_ != 0)) {
    --free_count_;
    return std::exchange(first_free_, entries_[first_free_].next_free);
  }
  if (size == kMaxKeys) {
    throw Error(failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY_REGION),
                "the adapter's " + std::to_string(kMaxKeys) +
                    " memory keys are all in use; free some LMRs or RMRs");
  }
  segment_.reserve_keys(size + 1);
  const std::uint32_t tag = random_.next() % kTags;
  entries_.emplace_back().tag = tag;
  return size;
}

std::uint32_t KeyTable::add(MrEntry grant, std::uint32_t parent) {
  const std::uint32_t slot = take_slot();
  Entry& entry = entries_[slot];
  do {
    entry.tag = (entry.tag + 1) % kTags;
    entry.key = make_key(slot, entry.tag);
  } while (entry.key == 0);
  // A peer can revoke a window from inside a poll, which must not wait for a stopped neighbour's
  // plain stores. So only regions are mapped.
  if (parent == 0) {
    segment_.locate(grant);
  } else {
    ++entries_[cipher_.slot(parent)].windows;
  }
  entry.parent = parent;
  entry.grant = grant;
  segment_.keys()[slot].grant = grant;
  ++segment_.keys()[slot].serial;
  segment_.keys()[slot].key.store(entry.key, std::memory_order_release);
  return entry.key;
}

void KeyTable::revoke(std::uint32_t key) noexcept {
  if (find(key) == nullptr) return;
  const std::uint32_t slot = cipher_.slot(key);
  Entry& entry = entries_[slot];
  for (std::size_t i = 0; entry.windows != 0 && i < entries_.size(); ++i) {
    if (entries_[i].parent == key) revoke(entries_[i].key);
  }
  if (entry.parent != 0) --entries_[cipher_.slot(entry.parent)].windows;
  entry.key = entry.parent = 0;
  ++revocations_;
  // Pairs with the exchange by which a neighbour announces an access before it checks the key.
  segment_.keys()[slot].key.store(0, std::memory_order_seq_cst);
  for (KeyUser& user : users_) user.on_revoked(key);
  for (KeyUser& user : users_) wait_until([&] { return user.has_released(key); });

  (free_count_++ == 0 ? first_free_ : entries_[last_free_].next_free) = slot;
  last_free_ = slot;
}

bool KeyTable::invalidate(std::uint32_t key, std::uint32_t zone, std::uint32_t qpn) noexcept {
  const MrEntry* grant = find(key);
  if (grant == nullptr || entries_[cipher_.slot(key)].parent == 0) return false;
  if (grant->zone != zone || (grant->queue_pair != 0 && grant->queue_pair != qpn)) return false;
  revoke(key);
  return true;
}

bool KeyTable::all_registered(const Segment* segments, std::uint32_t count) const {
  return std::all_of(segments, segments + count, [this](const Segment& segment) {
    return segment.segment_length == 0 || find(segment.lmr_context) != nullptr;
  });
}

}  // namespace dapple::device::soft
