// The keys of an adapter's regions and windows.
//
// Workers look keys up with no lock but their own. So a key is revoked in steps, as in RCU: it is
// withdrawn, then each worker's lock is taken in turn, and only then may its slot be used again.
#pragma once

#include <array>
#include <atomic>
#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/assert.hpp"
#include "device/soft/shm/segment.hpp"

namespace dapple::device::soft {

using AutoHook = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
template <typename Element>
using AutoList =
    boost::intrusive::list<Element,
                           boost::intrusive::base_hook<boost::intrusive::list_base_hook<AutoHook>>,
                           boost::intrusive::constant_time_size<false>>;

// Something that may be in the middle of using a key when it is revoked. It hears of that only
// while it is watched, so that idle connections cost a revocation nothing.
class KeyUser : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  // Stops this side from touching the key's memory. It may be called again for the same key.
  virtual void on_revoked(std::uint32_t key) noexcept = 0;
  // Whether the peer, too, can no longer touch it. It never waits.
  virtual bool has_released(std::uint32_t /*key*/) noexcept { return true; }
  // True if it is using no key, and will be watched again before it does.
  virtual bool try_to_go_idle() noexcept { return false; }
  // Keys may have been revoked while it was not watched.
  virtual void on_watched() noexcept {}

 protected:
  ~KeyUser() = default;
};

class KeyTable;

// The adapter's side. All but find and withdraw need the control lock.
class KeyStore {
 public:
  KeyStore(ShmSegment& segment, Random& random, DeviceHost& host);

  // A window names its region as `parent`, and is revoked with it.
  std::uint32_t add(MrEntry rights, std::uint32_t parent = 0);
  // Returns once nobody can touch the key's memory. For a region it may drop the control lock
  // meanwhile. It does nothing for a key that is already gone.
  void revoke(std::uint32_t key) noexcept;

  [[nodiscard]] const MrEntry* find(std::uint32_t key) const {
    const Entry* entry = entry_of(key);
    return entry != nullptr && entry->live_key.load(std::memory_order_acquire) == key
               ? &entry->rights
               : nullptr;
  }

 private:
  friend class KeyTable;

  static constexpr std::uint32_t kNoSlot = kMaxKeys;
  static constexpr std::uint32_t kChunkSize = 512;

  struct Entry {
    std::atomic<std::uint32_t> live_key{0};  // 0 once withdrawn
    std::uint32_t key = 0;                   // 0 once revoked
    std::uint32_t tag = 0;
    std::uint32_t parent = 0;
    std::uint32_t windows = 0;
    std::uint32_t next_free = kNoSlot;
    MrEntry rights{};
  };

  [[nodiscard]] Entry& at(std::uint32_t slot) const {
    return chunks_[slot / kChunkSize][slot % kChunkSize];
  }
  // Where the key would be, if that exists. It may hold another key.
  [[nodiscard]] Entry* entry_of(std::uint32_t key) const {
    const std::uint32_t slot = cipher_.slot(key);
    return key != 0 && slot < size_.load(std::memory_order_acquire) ? &at(slot) : nullptr;
  }
  std::uint32_t take_slot();
  [[nodiscard]] std::uint32_t make_key(std::uint32_t slot, std::uint32_t tag) const;
  // Hides the key from workers and peers. False if it was hidden already.
  bool withdraw(std::uint32_t key) noexcept;
  bool is_released(std::uint32_t key) noexcept;

  ShmSegment& segment_;
  Random& random_;
  DeviceHost& host_;
  std::uint32_t multiplier_;
  KeyCipher cipher_{};
  std::atomic<std::uint32_t> size_{0};
  // Our own checks never trust the shared copy. Entries never move.
  std::array<std::unique_ptr<Entry[]>, kMaxKeys / kChunkSize> chunks_;
  std::uint32_t first_free_ = kNoSlot;
  std::uint32_t last_free_ = kNoSlot;
  std::uint32_t free_count_ = 0;
  std::uint32_t revocations_ = 0;
  AutoList<KeyTable> tables_;
};

// One worker's side, under its lock.
class KeyTable : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  KeyTable(KeyStore& store, WorkerLock& lock, IndexSet& accesses);

  // Takes a window's key away for a peer. False if it is no window that this queue pair may use.
  // Peers and other workers finish with it before the consumer hears: see
  // SoftWindow::on_invalidated.
  bool invalidate(std::uint32_t key, std::uint32_t zone, std::uint32_t qpn) noexcept;

  [[nodiscard]] const MrEntry* find(std::uint32_t key) const { return store_.find(key); }
  [[nodiscard, gnu::noinline]] bool all_registered(const Segment* segments,
                                                   std::uint32_t count) const;
  // Segments checked when this had its present value are still good.
  [[nodiscard]] std::uint32_t revocations() const { return revocations_; }

  void watch(KeyUser& user) noexcept {
    if (!user.is_linked()) [[unlikely]] {
      start_watching(user);
    }
  }
  // Watches the user whenever a peer announces an access under this index.
  void enrol(std::uint32_t index, KeyUser& user);
  void withdraw(std::uint32_t index, const KeyUser& user) noexcept {
    if (enrolled_[index] == &user) enrolled_[index] = nullptr;
  }

 private:
  friend class KeyStore;

  [[gnu::cold]] void start_watching(KeyUser& user) noexcept;
  // Tells the users of a key that has been withdrawn.
  void revoke(std::uint32_t key) noexcept;
  bool is_released(std::uint32_t key) noexcept;

  KeyStore& store_;
  WorkerLock& lock_;
  std::uint32_t revocations_;
  AutoList<KeyUser> users_;  // those that are watched
  IndexSet& accesses_;
  std::vector<KeyUser*> enrolled_;
};

}  // namespace dapple::device::soft
