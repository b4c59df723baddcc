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

// A lock, and the slots that it guards. Both pass from a closed adapter to the next one opened.
struct LockNode : Lock {
  LockNode* next = nullptr;
  bool in_use = false;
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
    node->in_use = true;
    static_cast<void>(node->try_lock());
  }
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
  pool.unused->lock = &node;
  pool.unused->fast_path = &node.dead_end;
  return *pool.unused++;
}

}  // namespace

Slot& acquire_slot(const dat_provider& provider, Lock& lock, Kind kind, Object& object) {
  Slot& slot = take_slot(static_cast<LockNode&>(lock));
  // libdat2 may be reading this word through a stale handle.
  if (slot.provider != &provider) slot.provider = &provider;
  slot.object = &object;
  slot.evd_flags.store(0, std::memory_order_relaxed);
  slot.kind.store(kind, std::memory_order_release);
  return slot;
}

void release_slot(Slot& slot) noexcept {
  auto& node = static_cast<LockNode&>(*slot.lock);
  slot.kind.store(Kind::none, std::memory_order_release);
  slot.fast_path = &node.dead_end;
  slot.completions = nullptr;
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

Object* enter(DAT_HANDLE handle, Kind kind) noexcept {
  if (kind == Kind::none || kind_of(handle) != kind) return nullptr;
  const auto& slot = *static_cast<const Slot*>(handle);
  slot.lock->lock();
  if (slot.kind.load(std::memory_order_relaxed) == kind) return slot.object;
  slot.lock->unlock();
  return nullptr;
}

PooledLock acquire_lock() {
  const std::lock_guard guard(handle_pool.mutex);
  LockNode* node = handle_pool.locks;
  while (node != nullptr && node->in_use) node = node->next;
  if (node == nullptr) {
    node = new LockNode;
    node->next = std::exchange(handle_pool.locks, node);
  }
  node->in_use = true;
  return PooledLock(node);
}

void LockReturner::operator()(Lock* lock) const noexcept {
  const std::lock_guard guard(handle_pool.mutex);
  static_cast<LockNode*>(lock)->in_use = false;
}

}  // namespace dapple::core
