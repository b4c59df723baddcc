// What a DAT handle points at. Slots and locks are never returned to the system, so a stale handle
// can always be read, and its lock taken, even while another thread frees it.
#pragma once

#include <dat2/udat.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/fast_path.hpp"
#include "core/lock.hpp"

struct dat_provider;

namespace dapple::core {

class Evd;
class Object;

enum class Kind : std::uint8_t { none, ia, pz, lmr, rmr, evd, cno, ep, srq, psp, rsp, csp, cr, ah };

// A slot keeps one lock for ever, and changes only under it.
struct Slot {
  const dat_provider* provider;  // first, for libdat2; it stays valid in a freed slot
  Lock* lock;
  FastPath* fast_path;  // never null
  Evd* completions;     // the object, while it is an EVD with nothing but completions to give
  Object* object;
  std::atomic<Kind> kind;
  std::atomic<std::uint32_t> evd_flags;  // so that another adapter can check an EVD
  Slot* next_free;
};

// The caller holds the lock for both.
Slot& acquire_slot(const dat_provider& provider, Lock& lock, Kind kind, Object& object);
void release_slot(Slot& slot) noexcept;

// Null unless the value, which may be garbage, points at a slot.
Slot* find_slot(DAT_HANDLE handle) noexcept;
Kind kind_of(DAT_HANDLE handle) noexcept;

struct LockReturner {
  void operator()(Lock* lock) const noexcept;
};
using PooledLock = std::unique_ptr<Lock, LockReturner>;
PooledLock acquire_lock();

// Waits for the lock of a handle's adapter. Gives null, and holds nothing, for a bad handle.
Object* enter(DAT_HANDLE handle, Kind kind) noexcept;

}  // namespace dapple::core
