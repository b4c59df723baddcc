// How a call reaches the provider behind its first handle.
#pragma once

#include <dat2/udat_redirection.h>

#include "registry/adapters.hpp"
#include "registry/report.hpp"

namespace dapple::dat {

constexpr DAT_RETURN bad_handle(DAT_RETURN_SUBTYPE which) {
  return failure(DAT_INVALID_HANDLE, which);
}

// For later arguments, where null may be allowed but a provider would follow an index and crash.
inline bool is_adapter(DAT_HANDLE handle) { return handle != nullptr && is_index(handle); }

template <auto kSlot, DAT_RETURN_SUBTYPE kKind, typename... Arguments>
DAT_RETURN to_object(DAT_HANDLE object, Arguments... arguments) {
  if (is_index(object)) return bad_handle(kKind);
  const auto call = DAT_HANDLE_TO_PROVIDER(object)->*kSlot;
  return call != nullptr ? call(object, arguments...) : failure(DAT_NOT_IMPLEMENTED);
}

template <auto kSlot, typename... Arguments>
DAT_RETURN to_adapter(DAT_IA_HANDLE ia, Arguments... arguments) {
  return to_object<kSlot, DAT_INVALID_HANDLE_IA>(adapter_pointer(ia), arguments...);
}

template <auto kSlot, typename... Arguments>
DAT_RETURN to_any(DAT_HANDLE handle, Arguments... arguments) {
  return to_object<kSlot, DAT_INVALID_HANDLE1>(is_index(handle) ? adapter_pointer(handle) : handle,
                                               arguments...);
}

}  // namespace dapple::dat
