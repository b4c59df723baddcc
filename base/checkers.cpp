#include "base/checkers.hpp"

// valgrind does not exist for every processor, so the build must not need its header.
#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define RUNNING_ON_VALGRIND 0
#define VALGRIND_DISABLE_ERROR_REPORTING ((void)0)
#define VALGRIND_ENABLE_ERROR_REPORTING ((void)0)
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(start, size) ((void)(start), (void)(size))
#define VALGRIND_MALLOCLIKE_BLOCK(start, size, red_zone, zeroed) ((void)(start), (void)(size))
#define VALGRIND_FREELIKE_BLOCK(start, red_zone) ((void)(start))
#endif

// Null unless the program has ThreadSanitizer's runtime.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the runtime's names
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* object);
[[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* object);
// In that runtime, these two also cover reads.
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesBegin(const char* file,
                                                                         int line);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesEnd(const char* file, int line);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace dapple::memcheck {

void written_by_peer(const void* start, std::size_t size) noexcept {
  VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(start, size);
}

bool is_running() noexcept { return RUNNING_ON_VALGRIND != 0; }

Unchecked::Unchecked() noexcept { VALGRIND_DISABLE_ERROR_REPORTING; }

Unchecked::~Unchecked() { VALGRIND_ENABLE_ERROR_REPORTING; }

void allocated(const void* start, std::size_t size) noexcept {
  VALGRIND_MALLOCLIKE_BLOCK(start, size, 0, 0);
}

void freed(const void* start) noexcept { VALGRIND_FREELIKE_BLOCK(start, 0); }

}  // namespace dapple::memcheck

namespace dapple::tsan {
namespace {

// Only its address matters.
char provider_sync_object = 0;

}  // namespace

bool needs_hints() noexcept {
#ifdef DAPPLE_SANITIZED
  return false;
#else
  return __tsan_acquire != nullptr && AnnotateIgnoreWritesBegin != nullptr;
#endif
}

InsideProvider::InsideProvider() noexcept {
  if (!needs_hints()) return;
  __tsan_release(&provider_sync_object);
  AnnotateIgnoreWritesBegin("dapple", 0);
}

InsideProvider::~InsideProvider() {
  if (!needs_hints()) return;
  AnnotateIgnoreWritesEnd("dapple", 0);
  __tsan_acquire(&provider_sync_object);
}

}  // namespace dapple::tsan
