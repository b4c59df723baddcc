// The open adapters. A program's IA handle is a small index; a provider's is a pointer.
#pragma once

#include <dat2/dat_registry.h>

#include <cstdarg>
#include <cstdint>

namespace dapple::dat {

// No object can lie in the first page of memory, so one comparison tells the two kinds apart.
constexpr std::uintptr_t kIndexLimit = 4096;

// True of null as well.
inline bool is_index(DAT_HANDLE handle) {
  return reinterpret_cast<std::uintptr_t>(handle) < kIndexLimit;
}

// Each takes either form, and gives null unless the adapter is open. They take no lock, so a
// provider's threads may use them while it is being closed.
DAT_IA_HANDLE adapter_pointer(DAT_IA_HANDLE handle) noexcept;
DAT_IA_HANDLE adapter_index(DAT_IA_HANDLE handle) noexcept;

// These two throw Error for the registry's errors, and return the provider's.
DAT_RETURN open_adapter(const DAT_PROVIDER_INFO& wanted, DAT_COUNT async_evd_length,
                        DAT_EVD_HANDLE* async_evd, DAT_IA_HANDLE& index);
DAT_RETURN open_query(const DAT_PROVIDER_INFO& wanted, DAT_EXTENDED_OP operation,
                      va_list arguments);

DAT_RETURN close_adapter(DAT_IA_HANDLE handle, DAT_CLOSE_FLAGS flags);
// Gives kUnknownAdapter unless the handle came from open_query.
DAT_RETURN close_query(DAT_IA_HANDLE handle, DAT_EXTENDED_OP operation, va_list arguments);

}  // namespace dapple::dat
