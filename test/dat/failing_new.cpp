// Fails one of libdat2's allocations.
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <new>

thread_local int allocations_until_failure = 0;

#ifdef SHARED_RUNTIME  // a sanitizer build, in which libdat2 uses the program's operator new

void* operator new(std::size_t size) {
  const bool fail = allocations_until_failure > 0 && --allocations_until_failure == 0;
  void* memory = fail ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

#else

extern "C" void* __libc_malloc(std::size_t size);  // NOLINT(bugprone-reserved-identifier): glibc's

// The loader's and libc's own allocations are not ours to test.
extern "C" void* malloc(std::size_t size) noexcept {
  Dl_info caller{};
  const bool counts = allocations_until_failure > 0 &&
                      dladdr(__builtin_return_address(0), &caller) != 0 &&
                      std::strstr(caller.dli_fname, "/libdat2.so") != nullptr;
  return counts && --allocations_until_failure == 0 ? nullptr : __libc_malloc(size);
}

#endif
