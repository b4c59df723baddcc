#include "mpi/heap.hpp"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

namespace dapple::test {
namespace {

constexpr std::size_t kArenaSize = std::size_t{4} << 30;
constexpr std::size_t kArenaPage = 4096;
constexpr int kArenaFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// It lies just before each allocation, inside a block whose size is a power of two.
struct BlockHeader {
  char* block;
  std::size_t block_size;
  std::size_t size;
  std::uint64_t mapping;
};

BlockHeader& header_of(const void* allocation) {
  return static_cast<BlockHeader*>(const_cast<void*>(allocation))[-1];
}

[[noreturn]] void abort_with(const char* line) {
  (void)std::fputs(line, stderr);
  std::abort();
}

class Arena {
 public:
  void* allocate(std::size_t alignment, std::size_t size) {
    alignment = std::max(alignment, alignof(std::max_align_t));
    if (size >= kArenaSize || alignment >= kArenaSize) return nullptr;
    const std::size_t block_size = std::bit_ceil(sizeof(BlockHeader) + alignment + size);
    const std::lock_guard lock(mutex_);
    char* block = take_block(block_size);
    if (block == nullptr) return nullptr;
    char* allocation = block + sizeof(BlockHeader);
    allocation += -reinterpret_cast<std::uintptr_t>(allocation) & (alignment - 1);
    header_of(allocation) = {block, block_size, size, block_size >= kUnmapFrom ? ++mappings_ : 0};
    return allocation;
  }

  void release(void* allocation) {
    const std::lock_guard lock(mutex_);
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(allocation) - reinterpret_cast<std::uintptr_t>(base_);
    if (offset >= used_) abort_with("free was given memory from another allocator\n");
    const BlockHeader header = header_of(allocation);
    if (header.block_size >= kUnmapFrom &&
        mmap(header.block, header.block_size, PROT_READ | PROT_WRITE, kArenaFlags | MAP_FIXED, -1,
             0) == MAP_FAILED) {
      abort_with("the heap cannot replace its pages\n");
    }
    char*& first = first_free(header.block_size);
    std::memcpy(header.block, &first, sizeof first);
    first = header.block;
  }

 private:
  char*& first_free(std::size_t block_size) {
    return free_lists_[static_cast<std::size_t>(std::countr_zero(block_size))];
  }

  char* take_block(std::size_t block_size) {
    if (char*& first = first_free(block_size); first != nullptr) {
      char* block = first;
      std::memcpy(&first, block, sizeof first);
      return block;
    }
    if (base_ == nullptr) {
      void* memory = mmap(nullptr, kArenaSize, PROT_READ | PROT_WRITE, kArenaFlags, -1, 0);
      if (memory == MAP_FAILED) return nullptr;
      base_ = static_cast<char*>(memory);
    }
    const std::size_t start = used_ + (-used_ & (std::min(block_size, kArenaPage) - 1));
    if (start + block_size > kArenaSize) return nullptr;
    used_ = start + block_size;
    return base_ + start;
  }

  std::mutex mutex_;
  char* base_ = nullptr;
  std::size_t used_ = 0;
  std::uint64_t mappings_ = 0;
  std::array<char*, 64> free_lists_{};
};

constinit Arena arena;

}  // namespace

std::uint64_t mapping_of(const void* allocation) { return header_of(allocation).mapping; }

}  // namespace dapple::test

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" {

void* memalign(std::size_t alignment, std::size_t size) noexcept {
  void* allocation = dapple::test::arena.allocate(alignment, size);
  if (allocation == nullptr) errno = ENOMEM;
  return allocation;
}

void free(void* allocation) noexcept {
  if (allocation != nullptr) dapple::test::arena.release(allocation);
}

void* malloc(std::size_t size) noexcept { return memalign(1, size); }

void* calloc(std::size_t count, std::size_t size) noexcept {
  std::size_t total = 0;
  void* allocation = malloc(__builtin_mul_overflow(count, size, &total) ? SIZE_MAX : total);
  return allocation == nullptr ? nullptr : std::memset(allocation, 0, total);
}

void* realloc(void* old, std::size_t size) noexcept {
  void* allocation = malloc(size);
  if (old == nullptr || allocation == nullptr) return allocation;
  std::memcpy(allocation, old, std::min(size, dapple::test::header_of(old).size));
  free(old);
  return allocation;
}

int posix_memalign(void** allocation, std::size_t alignment, std::size_t size) noexcept {
  *allocation = memalign(alignment, size);
  return *allocation == nullptr ? ENOMEM : 0;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
