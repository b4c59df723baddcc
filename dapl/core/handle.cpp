#include "core/handle.hpp"

#include <pthread.h>

#include <array>
#include <cstddef>
#include <mutex>
#include <type_traits>
#include <utility>

#include "base/error.hpp"

namespace dapple::core {
namespace {

constexpr std::size_t kFirstChunkSlots = 1024;  // each further chunk is twice the last
constexpr std::size_t kMaxChunks = 16;
// A freed handle stays invalid until this many others have been freed.
constexpr std::size_t kQuarantinedSlots = 4096;

// A lock and, if it is a control lock, its free slots, which pass with it to another adapter.
struct LockNode : Lock {
  explicit LockNode(LockUse for_use)
      : Lock(for_use == LockUse::control ? Turn::soon : Turn::next), use(for_use) {}

  LockNode* next = nullptr;
  LockNode* next_free = nullptr;
  LockUse use;
  Slot* oldest_free = nullptr;
  Slot* newest_free = nullptr;
  std::size_t free_count = 0;
  FastPath dead_end;
};

struct HandlePool {
  std::mutex mutex;
  std::array<std::atomic<Slot*>, kMaxChunks> chunks{};
  std::size_t chunk_count = 0;
  Slot* unused = nullptr;
  std::size_t unused_count = 0;
  LockNode* locks = nullptr;
  std::array<LockNode*, 2> free_locks{};  // by use
};
static_assert(std::is_trivially_destructible_v<HandlePool>, "handles are used during exit");

constinit HandlePool handle_pool;

// The parent's objects stay in the child's memory, out of reach and never destroyed.
void invalidate_inherited_handles() {
  for (std::size_t chunk = 0; chunk < handle_pool.chunk_count; ++chunk) {
    Slot* slots = handle_pool.chunks[chunk].load();
    for (std::size_t i = 0; i < kFirstChunkSlots << chunk; ++i) {
      if (slots[i].kind.load() != Kind::none) slots[i].kind.store(Kind::none);
    }
  }
  // A thread that the child does not have may hold any of them, so all are now held for good.
  for (LockNode* node = handle_pool.locks; node != nullptr; node = node->next) {
    static_cast<void>(node->try_lock());
  }
  handle_pool.free_locks = {};
  handle_pool.mutex.unlock();
}

[[gnu::constructor]] void guard_handles_across_fork() {
  ::pthread_atfork([] { handle_pool.mutex.lock(); }, [] { handle_pool.mutex.unlock(); },
                   invalidate_inherited_handles);
}

Slot& take_slot(LockNode& node) {
  if (node.free_count > kQuarantinedSlots) {
    --node.free_count;
    return *std::exchange(node.oldest_free, node.oldest_free->next_free);
  }
  HandlePool& pool = handle_pool;
  const std::lock_guard guard(pool.mutex);
  if (pool.unused_count == 0) {
    if (pool.chunk_count == kMaxChunks) {
      throw Error(failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY),
                  "the process has too many DAT handles; free those that it no longer uses");
    }
    const std::size_t size = kFirstChunkSlots << pool.chunk_count;
    pool.unused = new Slot[size]();
    pool.unused_count = size;
    pool.chunks[pool.chunk_count++].store(pool.unused, std::memory_order_release);
  }
  --pool.unused_count;
  pool.unused->control = &node;
  pool.unused->lock.set(node);
  pool.unused->fast_path = &node.dead_end;
  return *pool.unused++;
}

template <typename Lockable>
Object* object_under(Lockable& lock, const Slot& slot, Kind kind) noexcept {
  lock.lock();
  if (slot.kind.load(std::memory_order_relaxed) == kind) return slot.object;
  lock.unlock();
  return nullptr;
}

}  // namespace

Slot& acquire_slot(const dat_provider& provider, Lock& control, Kind kind, Object& object) {
  DAPPLE_ASSERT(control.is_mine());
  Slot& slot = take_slot(static_cast<LockNode&>(control));
  // libdat2 may be reading this word through a stale handle.
  if (slot.provider != &provider) slot.provider = &provider;
  slot.object = &object;
  slot.evd_flags.store(0, std::memory_order_relaxed);
  slot.kind.store(kind, std::memory_order_release);
  return slot;
}

void release_slot(Slot& slot) noexcept {
  auto& node = static_cast<LockNode&>(*slot.control);
  DAPPLE_ASSERT(node.is_mine() && slot.lock.get().is_mine());
  slot.kind.store(Kind::none, std::memory_order_release);
  slot.fast_path = &node.dead_end;
  slot.completions = nullptr;
  slot.lock.set(node);
  slot.next_free = nullptr;
  (node.free_count++ == 0 ? node.oldest_free : node.newest_free->next_free) = &slot;
  node.newest_free = &slot;
}

Slot* find_slot(DAT_HANDLE handle) noexcept {
  std::size_t bytes = kFirstChunkSlots * sizeof(Slot);
  for (const auto& chunk : handle_pool.chunks) {
    const Slot* first = chunk.load(std::memory_order_acquire);
    if (first == nullptr) break;
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(handle) - reinterpret_cast<std::uintptr_t>(first);
    if (offset < bytes) return offset % sizeof(Slot) == 0 ? static_cast<Slot*>(handle) : nullptr;
    bytes *= 2;
  }
  return nullptr;
}

Kind kind_of(DAT_HANDLE handle) noexcept {
  const Slot* slot = find_slot(handle);
  return slot == nullptr ? Kind::none : slot->kind.load();
}

Object* enter_control(DAT_HANDLE handle, Kind kind) noexcept {
  if (kind == Kind::none || kind_of(handle) != kind) return nullptr;
  const auto& slot = *static_cast<const Slot*>(handle);
  return object_under(*slot.control, slot, kind);
}

Object* enter(DAT_HANDLE handle, Kind kind) noexcept {
  if (kind_of(handle) != kind) return nullptr;
  const auto& slot = *static_cast<const Slot*>(handle);
  return object_under(slot.lock, slot, kind);
}

PooledLock acquire_lock(LockUse use) {
  const std::lock_guard guard(handle_pool.mutex);
  LockNode*& free = handle_pool.free_locks[static_cast<std::size_t>(use)];
  if (free != nullptr) return PooledLock(std::exchange(free, free->next_free));
  auto* node = new LockNode(use);
  node->next = std::exchange(handle_pool.locks, node);
  return PooledLock(node);
}

void LockReturner::operator()(Lock* lock) const noexcept {
  const std::lock_guard guard(handle_pool.mutex);
  auto* node = static_cast<LockNode*>(lock);
  node->next_free =
      std::exchange(handle_pool.free_locks[static_cast<std::size_t>(node->use)], node);
}

}  // namespace dapple::core
