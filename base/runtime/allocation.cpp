// The parts of operator new and delete that our copy of libstdc++ must not provide.
#include <cstdlib>
#include <memory>
#include <new>

#include "base/allocator_hook.hpp"
#include "base/checkers.hpp"

// NOLINTNEXTLINE(misc-new-delete-overloads, cert-dcl54-cpp): libstdc++'s new calls malloc
void operator delete(void* object) noexcept {
  const bool was_inside = dapple::inside_programs_free;
  dapple::inside_programs_free = true;
  std::free(object);
  dapple::inside_programs_free = was_inside;
}

// NOLINTNEXTLINE(misc-new-delete-overloads, cert-dcl54-cpp): likewise
void operator delete(void* object, std::size_t /*size*/) noexcept { ::operator delete(object); }

// libstdc++'s calls aligned_alloc, which a replacement allocator may lack: the block then comes
// from glibc, and goes to a free that does not know it. Ours takes a larger plain block.
//
//   | padding | the block's address | the object, aligned |
void* operator new(std::size_t size, std::align_val_t alignment) {
  const auto boundary = static_cast<std::size_t>(alignment);
  std::size_t space = 0;
  if (__builtin_add_overflow(size, boundary + sizeof(void*), &space)) throw std::bad_alloc();
  void* const block = ::operator new(space);
  void* object = static_cast<void**>(block) + 1;
  std::align(boundary, size, object, space);
  static_cast<void**>(object)[-1] = block;
  dapple::memcheck::allocated(object, size);
  return object;
}

// libstdc++'s array, sized and nothrow forms all call these two.
void operator delete(void* object, std::align_val_t /*alignment*/) noexcept {
  if (object == nullptr) return;
  void* const block = static_cast<void**>(object)[-1];
  dapple::memcheck::freed(object);
  ::operator delete(block);
}
