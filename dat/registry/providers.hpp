// The providers that are registered now, and the libraries that they keep loaded.
#pragma once

#include <dat2/dat_registry.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "registry/library.hpp"

namespace dapple::dat {

struct Provider {
  DAT_PROVIDER_INFO key{};
  // Copied, since a provider may register a table that it then frees.
  DAT_IA_OPEN_FUNC open = nullptr;
  DAT_HANDLE_EXTENDEDOP_FUNC extension = nullptr;
  const void* table_extension = nullptr;  // ProviderDiagnostics, if the library is Dapple
  std::optional<Library> library;         // none if the provider added itself
  std::size_t users = 0;
  std::unique_ptr<Provider> next;
};

struct ReleaseProvider {
  void operator()(Provider* provider) const;
};

// Keeps a provider loaded. Dropping the last one runs its fini function and unloads it.
using ProviderUse = std::unique_ptr<Provider, ReleaseProvider>;

// Finds the provider for a key, loading it if need be. Throws Error.
ProviderUse use_provider(const DAT_PROVIDER_INFO& wanted);

DAT_RETURN add_provider(const DAT_PROVIDER& table, const DAT_PROVIDER_INFO& key);
DAT_RETURN remove_provider(const DAT_PROVIDER_INFO& key);

}  // namespace dapple::dat
