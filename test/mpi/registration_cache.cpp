#include "mpi/registration_cache.hpp"

#include <unistd.h>

#include <algorithm>

#include "mpi/heap.hpp"

namespace dapple::test {

Buffer RegistrationCache::acquire(Bytes bytes) {
  const std::uint64_t mapping = mapping_of(bytes.data());
  const auto found = std::ranges::find(entries_, bytes.data(),
                                       [](const Entry& entry) { return entry.buffer.data; });
  if (found != entries_.end()) {
    if (found->mapping == mapping && found->buffer.size >= bytes.size()) {
      ++counts_.hits;
      found->in_use = true;
      entries_.splice(entries_.end(), entries_, found);
      return found->buffer;
    }
    if (found->mapping != mapping) ++counts_.stale;
    ok(dat_lmr_free(found->buffer.lmr));
    entries_.erase(found);
  }
  if (entries_.size() >= kCapacity) evict();

  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t before = reinterpret_cast<std::uintptr_t>(bytes.data()) % page;
  const std::size_t length = (before + bytes.size() + page - 1) / page * page;
  Buffer buffer = node_.register_memory({bytes.data() - before, length}, DAT_MEM_PRIV_ALL_FLAG);
  buffer.data += before;
  buffer.size -= before;
  entries_.push_back({buffer, mapping, true});
  return buffer;
}

void RegistrationCache::release(const Buffer& buffer) {
  for (Entry& entry : entries_) {
    if (entry.buffer.lmr == buffer.lmr) entry.in_use = false;
  }
}

void RegistrationCache::evict() {
  const auto idle = std::ranges::find(entries_, false, &Entry::in_use);
  if (idle == entries_.end()) return;
  ++counts_.evictions;
  ok(dat_lmr_free(idle->buffer.lmr));
  entries_.erase(idle);
}

}  // namespace dapple::test
