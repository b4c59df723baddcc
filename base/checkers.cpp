#include "base/checkers.hpp"

// valgrind does not exist for every processor, so the build must not need its header.
#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(start, size) ((void)(start), (void)(size))
#define VALGRIND_MALLOCLIKE_BLOCK(start, size, red_zone, zeroed) ((void)(start), (void)(size))
#define VALGRIND_FREELIKE_BLOCK(start, red_zone) ((void)(start))
#endif

namespace dapple::memcheck {

void written_by_peer(const void* start, std::size_t size) noexcept {
  VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(start, size);
}

void allocated(const void* start, std::size_t size) noexcept {
  VALGRIND_MALLOCLIKE_BLOCK(start, size, 0, 0);
}

void freed(const void* start) noexcept { VALGRIND_FREELIKE_BLOCK(start, 0); }

}  // namespace dapple::memcheck
