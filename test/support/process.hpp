// Confining this process, and measuring what it holds.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>

#if defined(__SANITIZE_THREAD__)
extern "C" void AnnotateBenignRaceSized(const char* file, int line, const volatile void* memory,
                                        std::size_t size, const char* description);
#endif

namespace dapple::test {

#if defined(__SANITIZE_THREAD__)
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif
#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = kThreadSanitizer;
#endif

// Programs spin on memory that peers write, and what orders the other accesses to it passes through
// a socket or two mappings of shared memory. ThreadSanitizer can follow neither.
inline void open_to_peers([[maybe_unused]] const void* memory, [[maybe_unused]] std::size_t size) {
#if defined(__SANITIZE_THREAD__)
  AnnotateBenignRaceSized(__FILE__, __LINE__, memory, size, "registered memory");
#endif
}

// Moves the calling thread to a new network with only loopback. False without the privilege.
bool enter_private_network();
// The same, if the adapter under test is on loopback, so that tests never meet each other's ports.
void isolate_if_possible();
// Makes process_vm_readv and process_vm_writev fail here and in children, as containers do.
void forbid_cross_memory_attach();
// Raises the soft limit to the hard one, and gives it.
std::size_t raise_descriptor_limit();

[[nodiscard]] std::size_t open_descriptors();
[[nodiscard]] std::size_t running_threads();
[[nodiscard]] std::size_t memory_mappings();
[[nodiscard]] std::size_t heap_bytes();
// A field of /proc/self/status that is given in kB, such as "VmRSS", in bytes.
[[nodiscard]] std::size_t status_bytes(const std::string& field);
[[nodiscard]] std::chrono::nanoseconds processor_time();

}  // namespace dapple::test
