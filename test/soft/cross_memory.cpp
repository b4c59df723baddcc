#include "soft/cross_memory.hpp"

#include <sys/uio.h>

#include <span>
#include <utility>

namespace {

rig::CrossMemory* follower = nullptr;

void note_copy(const iovec* vectors, std::size_t count) {
  if (follower == nullptr) return;
  if (follower->meanwhile) std::exchange(follower->meanwhile, nullptr)();
  for (const iovec& vector : std::span(vectors, count)) follower->bytes += vector.iov_len;
  if (count != 0) follower->last_vector = vectors[count - 1].iov_len;
}

}  // namespace

rig::CrossMemory::CrossMemory() { follower = this; }
rig::CrossMemory::~CrossMemory() { follower = nullptr; }

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
#define WRAP_CROSS_MEMORY(call)                                                                    \
  extern "C" ssize_t __real_##call(pid_t, const iovec*, unsigned long, const iovec*,               \
                                   unsigned long, unsigned long);                                  \
  extern "C" ssize_t __wrap_##call(pid_t pid, const iovec* here, unsigned long here_count,         \
                                   const iovec* there, unsigned long count, unsigned long flags) { \
    note_copy(here, here_count);                                                                   \
    return __real_##call(pid, here, here_count, there, count, flags);                              \
  }
WRAP_CROSS_MEMORY(process_vm_readv)
WRAP_CROSS_MEMORY(process_vm_writev)
// NOLINTEND(bugprone-reserved-identifier)
