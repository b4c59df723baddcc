// Checks of our own invariants. They run in Debug and sanitizer builds, and cost nothing in others.
// Never use one on a consumer's or a peer's input: that gets an error.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace dapple {

#ifdef DAPPLE_ASSERTIONS
inline constexpr bool kAssertions = true;
#else
inline constexpr bool kAssertions = false;
#endif

[[noreturn, gnu::cold]] inline void fail_assertion(const char* condition, const char* file,
                                                   int line) noexcept {
  static_cast<void>(
      std::fprintf(stderr, "dapple: %s:%d: assertion failed: %s\n", file, line, condition));
  std::abort();
}

}  // namespace dapple

// The condition is always compiled, so it cannot go stale, but must have no side effect.
#define DAPPLE_ASSERT(condition)         \
  (!::dapple::kAssertions || (condition) \
       ? void()                          \
       : ::dapple::fail_assertion(#condition, __FILE__, __LINE__))
