// How a call reaches libdat2, and how its return code comes back.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "versions.hpp"

namespace dapple::v1 {

// libdat2's function of that name. A plain call would bind to ours, which has the same name.
void* find_in_dat2(const char* name) noexcept;

template <std::size_t kSize>
struct Symbol {
  constexpr Symbol(const char (&text)[kSize]) { std::copy_n(text, kSize, name); }
  char name[kSize];
};

// Looked up as the library is loaded, so that no call waits for the dynamic loader.
template <Symbol kName, typename Function>
inline Function* const in_dat2 = reinterpret_cast<Function*>(find_in_dat2(kName.name));

constexpr DAT_RETURN failure(DAT_RETURN_TYPE type, DAT_RETURN_SUBTYPE subtype = DAT_NO_SUBTYPE) {
  return DAT_CLASS_ERROR | static_cast<DAT_RETURN>(type) | static_cast<DAT_RETURN>(subtype);
}

constexpr DAT_RETURN bad_argument(DAT_RETURN_SUBTYPE which) {
  return failure(DAT_INVALID_PARAMETER, which);
}

// DAT 2.0 put two subtypes into the middle of the list.
constexpr DAT_RETURN subtype_from_dat2(DAT_RETURN subtype) {
  return subtype - (subtype > v2::DAT_INVALID_HANDLE_CSP ? 1U : 0U) -
         (subtype >= v2::DAT_INVALID_STATE_SRQ_SHUTDOWN ? 1U : 0U);
}

constexpr DAT_RETURN subtype_to_dat2(DAT_RETURN subtype) {
  return subtype + (subtype >= DAT_INVALID_HANDLE1 ? 1U : 0U) +
         (subtype >= DAT_PRIVILEGES_READ ? 1U : 0U);
}

// The types that DAT 2.0 added come only from calls that it added.
constexpr DAT_RETURN from_dat2(DAT_RETURN code) {
  // Success and an empty queue, which are all that the data path sees.
  if (code <= DAT_QUEUE_EMPTY && DAT_GET_SUBTYPE(code) == 0) [[likely]] {
    return code;
  }
  const DAT_RETURN subtype = subtype_from_dat2(DAT_GET_SUBTYPE(code));
  if (DAT_GET_TYPE(code) == v2::DAT_NOT_IMPLEMENTED) return DAT_NOT_IMPLEMENTED | subtype;
  return (code & ~DAT_RETURN{DAT_SUBTYPE_MASK}) | subtype;
}

// Calls libdat2's function `kName`, whose parameters must have exactly the arguments' types, or
// types of the same layout.
template <Symbol kName, typename... Arguments>
[[gnu::always_inline]] inline DAT_RETURN forward(Arguments... arguments) {
  return from_dat2(in_dat2<kName, DAT_RETURN(Arguments...)>(arguments...));
}

// Renumbers a faulty argument, for a call to which DAT 2.0 added the argument `added`.
constexpr DAT_RETURN without_argument(DAT_RETURN code, DAT_RETURN_SUBTYPE added) {
  const DAT_RETURN subtype = DAT_GET_SUBTYPE(code);
  return subtype > added && subtype <= DAT_INVALID_ARG10 ? code - 1 : code;
}

// Reads or writes an enumeration as a number, since flags and a consumer's mistakes may be outside
// the range of its type.
template <typename Enum>
std::uint32_t bits(const Enum& value) {
  static_assert(std::is_enum_v<Enum> && sizeof value == sizeof(std::uint32_t));
  std::uint32_t number = 0;
  std::memcpy(&number, &value, sizeof number);
  return number;
}

template <typename Enum>
void set_bits(Enum& target, std::uint32_t number) {
  static_assert(std::is_enum_v<Enum> && sizeof target == sizeof number);
  std::memcpy(&target, &number, sizeof number);
}

constexpr bool fits_dat2(DAT_VLEN length) { return length <= UINT32_MAX; }

}  // namespace dapple::v1
