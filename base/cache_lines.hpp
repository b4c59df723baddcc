// Memory that shares no cache line with anything else, for what a thread writes on the data path.
// The allocator's neighbouring blocks may belong to another thread.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>

namespace dapple {

inline constexpr std::size_t kCacheLine = 64;

template <typename T>
struct LineAllocator {
  using value_type = T;

  LineAllocator() = default;
  template <typename Other>
  explicit LineAllocator(const LineAllocator<Other>& /*other*/) noexcept {}

  static T* allocate(std::size_t count) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a deque allocates pointers too
    const std::size_t size = (count * sizeof(T) + kCacheLine - 1) / kCacheLine * kCacheLine;
    return static_cast<T*>(::operator new (size, std::align_val_t{kCacheLine}));
  }
  static void deallocate(T* memory, std::size_t /*count*/ = 0) noexcept {
    ::operator delete (memory, std::align_val_t{kCacheLine});
  }
  bool operator==(const LineAllocator& /*other*/) const = default;
};

template <typename T>
struct LineDeleter {
  void operator()(T* memory) const noexcept { LineAllocator<T>::deallocate(memory); }
};

template <typename T>
using LineArray = std::unique_ptr<T[], LineDeleter<T>>;

// Like std::make_unique_for_overwrite: the pages stay untouched until they are used.
template <typename T>
LineArray<T> make_line_array(std::size_t count) {
  static_assert(std::is_trivially_destructible_v<T>);
  LineArray<T> array(LineAllocator<T>::allocate(count));
  std::uninitialized_default_construct_n(array.get(), count);
  return array;
}

}  // namespace dapple
