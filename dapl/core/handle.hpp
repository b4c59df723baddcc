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

enum class Kind : std::uint8_t {
  none,
  ia,
  pz,
  lmr,
  rmr,
  evd,
  cno,
  ep,
  srq,
  xrcd,
  psp,
  rsp,
  csp,
  cr,
  ah
};

// A slot belongs to one control lock for ever. It changes only under both that and `lock`.
struct Slot {
  const dat_provider* provider;  // first, for libdat2; it stays valid in a freed slot
  LockRef lock;                  // for the data path: a domain's, a CNO's, or else `control`
  FastPath* fast_path;           // never null
  Evd* completions;  // set under `lock` alone, while an EVD has nothing but completions to give
  Object* object;
  std::atomic<Kind> kind;
  std::atomic<std::uint32_t> evd_flags;  // so that another adapter can check an EVD
  Lock* control;
  Slot* next_free;
};

Slot& acquire_slot(const dat_provider& provider, Lock& control, Kind kind, Object& object);
void release_slot(Slot& slot) noexcept;

// Null unless the value, which may be garbage, points at a slot.
Slot* find_slot(DAT_HANDLE handle) noexcept;
Kind kind_of(DAT_HANDLE handle) noexcept;

struct LockReturner {
  void operator()(Lock* lock) const noexcept;
};
using PooledLock = std::unique_ptr<Lock, LockReturner>;
// Only a control lock can have slots.
enum class LockUse : std::uint8_t { control, data };
PooledLock acquire_lock(LockUse use);

// These wait for a handle's control lock, and for its data path's lock. They give null, and hold
// nothing, for a bad handle.
Object* enter_control(DAT_HANDLE handle, Kind kind) noexcept;
Object* enter(DAT_HANDLE handle, Kind kind) noexcept;

}  // namespace dapple::core
