// How a set-up call turns down a bad argument or state. The code says it all, so nothing is logged.
#pragma once

#include <dat2/udat.h>

#include <bit>
#include <cstdint>
#include <exception>

#include "base/error.hpp"

namespace dapple::core {

class StatusError : public std::exception {
 public:
  explicit StatusError(DAT_RETURN code) : code_(code) {}
  [[nodiscard]] DAT_RETURN code() const { return code_; }

 private:
  DAT_RETURN code_;
};

inline void require(bool condition, DAT_RETURN code) {
  if (!condition) throw StatusError(code);
}

inline constexpr DAT_RETURN kSuccess = DAT_SUCCESS;
inline constexpr DAT_RETURN kUnsupported = failure(DAT_MODEL_NOT_SUPPORTED);
inline constexpr DAT_RETURN kNoMemory = failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);

// Positions count from 1, as in the manual pages.
constexpr DAT_RETURN bad_argument(unsigned position) {
  return failure(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1) + position - 1;
}
constexpr DAT_RETURN bad_handle(DAT_RETURN_SUBTYPE which) {
  return failure(DAT_INVALID_HANDLE, which);
}
constexpr DAT_RETURN bad_state(DAT_RETURN_SUBTYPE which) {
  return failure(DAT_INVALID_STATE, which);
}

// A C caller may pass any number as an enum, which C++ may not load as one.
template <typename Enum>
constexpr std::uint32_t bits(const Enum& value) {
  return std::bit_cast<std::uint32_t>(value);
}

}  // namespace dapple::core
