#include "device/soft/key_table.hpp"

#include <mutex>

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

KeyStore::KeyStore(ShmSegment& segment, Random& random, DeviceHost& host)
    : segment_(segment), random_(random), host_(host), multiplier_(random.next() | 1) {
  cipher_ = {random.next(), inverse_of(multiplier_)};
  segment_.layout().cipher = cipher_;
}

std::uint32_t KeyStore::make_key(std::uint32_t slot, std::uint32_t tag) const {
  const std::uint32_t plain = tag * kMaxKeys + slot;
  return ((plain ^ (plain >> 16)) * multiplier_) ^ cipher_.mask;
}

std::uint32_t KeyStore::take_slot() {
  const std::uint32_t size = size_.load();
  if (free_count_ > kRestingSlots || (size == kMaxKeys && free_count_ != 0)) {
    --free_count_;
    return std::exchange(first_free_, at(first_free_).next_free);
  }
  if (size == kMaxKeys) {
    throw Error(failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY_REGION),
                "the adapter's " + std::to_string(kMaxKeys) +
                    " memory keys are all in use; free some LMRs or RMRs");
  }
  segment_.reserve_keys(size + 1);
  if (size % kChunkSize == 0) chunks_[size / kChunkSize] = std::make_unique<Entry[]>(kChunkSize);
  at(size).tag = random_.next() % kTags;
  size_.store(size + 1, std::memory_order_release);
  return size;
}

std::uint32_t KeyStore::add(MrEntry rights, std::uint32_t parent) {
  const std::uint32_t slot = take_slot();
  Entry& entry = at(slot);
  do {
    entry.tag = (entry.tag + 1) % kTags;
    entry.key = make_key(slot, entry.tag);
  } while (entry.key == 0);
  // A bind revokes a window under a worker's lock, where it must not wait for the plain stores of a
  // peer that has been stopped. So only regions are mapped.
  if (parent == 0) {
    segment_.locate(rights);
  } else {
    ++entry_of(parent)->windows;
  }
  entry.parent = parent;
  entry.rights = rights;
  entry.live_key.store(entry.key, std::memory_order_release);
  PublishedKey& published = segment_.keys()[slot];
  published.entry = rights;
  ++published.serial;
  published.key.store(entry.key, std::memory_order_release);
  return entry.key;
}

bool KeyStore::withdraw(std::uint32_t key) noexcept {
  const bool was_live = entry_of(key)->live_key.exchange(0) != 0;
  // Pairs with the exchange by which a peer announces an access before it checks the key.
  segment_.keys()[cipher_.slot(key)].key.store(0, std::memory_order_seq_cst);
  return was_live;
}

void KeyStore::revoke(std::uint32_t key) noexcept {
  Entry* entry = entry_of(key);
  if (entry == nullptr || entry->key != key) return;
  for (std::uint32_t slot = 0; entry->windows != 0 && slot < size_.load(); ++slot) {
    if (at(slot).parent == key) revoke(at(slot).key);
  }
  withdraw(key);
  entry->key = 0;
  ++revocations_;
  bool released = true;
  for (KeyTable& table : tables_) {
    const std::lock_guard guard(table.lock_);
    table.revocations_ = revocations_;
    table.revoke(key);
    released &= table.is_released(key);
  }
  // A window is revoked by a bind too, which holds a worker's lock.
  wait_until([&] { return released || is_released(key); },
             [&](auto nap) { entry->parent == 0 ? host_.unlocked(nap) : nap(); });

  if (entry->parent != 0) --entry_of(std::exchange(entry->parent, 0))->windows;
  const std::uint32_t slot = cipher_.slot(key);
  (free_count_++ == 0 ? first_free_ : at(last_free_).next_free) = slot;
  last_free_ = slot;
}

bool KeyStore::is_released(std::uint32_t key) noexcept {
  return std::all_of(tables_.begin(), tables_.end(), [key](KeyTable& table) {
    const std::lock_guard guard(table.lock_);
    return table.is_released(key);
  });
}

KeyTable::KeyTable(KeyStore& store, WorkerLock& lock, IndexSet& accesses)
    : store_(store), lock_(lock), revocations_(store.revocations_), accesses_(accesses) {
  store.tables_.push_back(*this);
}

void KeyTable::enrol(std::uint32_t index, KeyUser& user) {
  if (index >= enrolled_.size()) enrolled_.resize(index + 1);
  enrolled_[index] = &user;
}

void KeyTable::start_watching(KeyUser& user) noexcept {
  DAPPLE_ASSERT(lock_.is_held());
  users_.push_back(user);
  user.on_watched();
}

void KeyTable::revoke(std::uint32_t key) noexcept {
  if (!accesses_.empty(std::memory_order_seq_cst)) {
    accesses_.drain([this](std::uint32_t index) {
      if (index < enrolled_.size() && enrolled_[index] != nullptr) watch(*enrolled_[index]);
    });
  }
  for (auto next = users_.begin(); next != users_.end();) {
    KeyUser& user = *next++;
    user.on_revoked(key);
    if (user.try_to_go_idle()) user.unlink();
  }
}

bool KeyTable::is_released(std::uint32_t key) noexcept {
  bool released = true;
  for (KeyUser& user : users_) released &= user.has_released(key);
  return released;
}

bool KeyTable::invalidate(std::uint32_t key, std::uint32_t zone, std::uint32_t qpn) noexcept {
  DAPPLE_ASSERT(lock_.is_held());
  const MrEntry* rights = find(key);
  if (rights == nullptr || store_.entry_of(key)->parent == 0) return false;
  if (rights->zone != zone || (rights->queue_pair != 0 && rights->queue_pair != qpn)) return false;
  if (!store_.withdraw(key)) return false;
  for (KeyUser& user : users_) user.on_revoked(key);
  return true;
}

bool KeyTable::all_registered(const Segment* segments, std::uint32_t count) const {
  return std::all_of(segments, segments + count, [this](const Segment& segment) {
    return segment.segment_length == 0 || find(segment.lmr_context) != nullptr;
  });
}

}  // namespace dapple::device::soft
