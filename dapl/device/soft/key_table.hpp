// The keys of an adapter's regions and windows.
#pragma once

#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <vector>

#include "device/soft/shm/segment.hpp"

namespace dapple::device::soft {

using AutoHook = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
template <typename Element>
using AutoList = boost::intrusive::list<Element, boost::intrusive::constant_time_size<false>>;

// Something that may be in the middle of using a key when it is revoked.
class KeyUser : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  // Stops using the key's memory. It never waits.
  virtual void on_revoked(std::uint32_t key) noexcept = 0;
  // Whether its peer has stopped too. Asked after on_revoked, until it is true. It never waits.
  virtual bool has_released(std::uint32_t /*key*/) noexcept { return true; }

 protected:
  ~KeyUser() = default;
};

class KeyTable {
 public:
  KeyTable(ShmSegment& home, Random& random);

  // A window names its region as `parent`, and is revoked with it.
  std::uint32_t add(MrEntry grant, std::uint32_t parent = 0);
  // Does nothing for a key that is already gone.
  void revoke(std::uint32_t key) noexcept;
  // Revokes a window's key for a peer. False if it is no window that this queue pair may use.
  bool invalidate(std::uint32_t key, std::uint32_t zone, std::uint32_t qpn) noexcept;

  [[nodiscard]] const MrEntry* find(std::uint32_t key) const {
    const std::uint32_t slot = cipher_.slot(key);
    return slot < entries_.size() && key != 0 && entries_[slot].key == key ? &entries_[slot].grant
                                                                           : nullptr;
  }
  [[nodiscard, gnu::noinline]] bool all_registered(const Segment* segments,
                                                   std::uint32_t count) const;
  // Segments checked when this had its present value are still good.
  [[nodiscard]] std::uint32_t revocations() const { return revocations_; }

  void watch(KeyUser& user) { users_.push_back(user); }

 private:
  static constexpr std::uint32_t kNoSlot = kMaxKeys;

  struct Entry {
    std::uint32_t key = 0;
    std::uint32_t tag = 0;
    std::uint32_t parent = 0;
    std::uint32_t windows = 0;
    std::uint32_t next_free = kNoSlot;
    MrEntry grant{};
  };

  std::uint32_t take_slot();
  [[nodiscard]] std::uint32_t make_key(std::uint32_t slot, std::uint32_t tag) const;

  ShmSegment& segment_;
  Random& random_;
  std::uint32_t multiplier_;
  KeyCipher cipher_{};
  // Our own checks never trust the shared copy.
  std::vector<Entry> entries_;
  std::uint32_t first_free_ = kNoSlot;
  std::uint32_t last_free_ = kNoSlot;
  std::uint32_t free_count_ = 0;
  std::uint32_t revocations_ = 0;
  AutoList<KeyUser> users_;
};

}  // namespace dapple::device::soft
