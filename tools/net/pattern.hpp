// Bytes that depend on their position and on a seed, so that misplaced or stale data shows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace dapple::tool {

// Always odd, so never what untouched memory holds.
inline std::byte pattern_byte(std::uint64_t position, std::uint64_t seed) {
  return static_cast<std::byte>(((position + seed + 1) * 0x9e3779b97f4a7c15) >> 56 | 1);
}

inline void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed) {
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = pattern_byte(i, seed);
}

inline bool holds_pattern(std::span<const std::byte> bytes, std::uint64_t seed) {
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] != pattern_byte(i, seed)) return false;
  }
  return true;
}

}  // namespace dapple::tool
