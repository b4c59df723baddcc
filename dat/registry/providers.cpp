#include "registry/providers.hpp"

#include <utility>

#include "registry/catalogue.hpp"
#include "registry/process.hpp"
#include "registry/report.hpp"

namespace dapple::dat {
namespace {

// A chain, because the standard lists cannot be initialised at compile time.
constinit Lasting<std::unique_ptr<Provider>> first_provider;

// The link that holds the first match, or the empty one at the end. Needs state_mutex.
template <typename Matches>
std::unique_ptr<Provider>& find_link(Matches matches) {
  std::unique_ptr<Provider>* link = &first_provider.value;
  while (*link && !matches(**link)) link = &(*link)->next;
  return *link;
}

std::unique_ptr<Provider>& link_for(const DAT_PROVIDER_INFO& key) {
  return find_link([&](const Provider& provider) { return same_key(provider.key, key); });
}

Provider* add_user(Provider* provider) {
  if (provider != nullptr) ++provider->users;
  return provider;
}

Provider* use_registered(const DAT_PROVIDER_INFO& key) {
  const std::lock_guard lock(state_mutex());
  return add_user(link_for(key).get());
}

Provider* use_self_added(const DAT_PROVIDER_INFO& wanted) {
  const std::lock_guard loading(loading_mutex());
  const std::lock_guard lock(state_mutex());
  return add_user(find_link([&](const Provider& provider) {
                    return !provider.library && serves(provider.key, wanted);
                  }).get());
}

// Needs loading_mutex.
Provider* start_provider(Library library, const Entry& entry) {
  const DAT_PROVIDER_INFO key = key_of(entry);
  library.init(key, entry.instance_data);
  if (Provider* provider = use_registered(key)) {
    const std::lock_guard lock(state_mutex());
    provider->library = std::move(library);
    return provider;
  }
  library.fini(key);
  // Dapple takes any instance data at this stage, and can fail only for lack of memory.
  if (library.is_dapple()) throw std::bad_alloc();
  throw Error(kUnknownName, entry.library + " registered no adapter for \"" + entry.instance_data +
                                "\"; it may want a device and a port");
}

// Only a library that will not load passes the turn to the next entry.
Provider* use_first_loadable(const std::vector<Entry>& candidates) {
  const std::lock_guard loading(loading_mutex());
  std::string causes;
  for (const Entry& entry : candidates) {
    if (Provider* provider = use_registered(key_of(entry))) return provider;
    std::optional<Library> library;
    try {
      library.emplace(entry.library);
    } catch (const Error& error) {
      if (error.code() != kUnknownName) throw;
      causes.append(causes.empty() ? "" : "; ").append(error.what());
      continue;
    }
    return start_provider(std::move(*library), entry);
  }
  throw Error(kUnknownName, causes);
}

}  // namespace

ProviderUse use_provider(const DAT_PROVIDER_INFO& wanted) {
  if (Provider* provider = use_self_added(wanted)) return ProviderUse(provider);
  return ProviderUse(use_first_loadable(candidates_for(wanted)));
}

void ReleaseProvider::operator()(Provider* provider) const {
  const std::lock_guard loading(loading_mutex());
  std::unique_lock lock(state_mutex());
  if (--provider->users > 0 || !provider->library) return;
  const DAT_PROVIDER_INFO key = provider->key;
  const Library library = std::move(*provider->library);
  lock.unlock();
  library.fini(key);
  remove_provider(key);  // in case fini did not: its functions are about to be unmapped
}

DAT_RETURN add_provider(const DAT_PROVIDER& table, const DAT_PROVIDER_INFO& key) {
  auto provider = std::make_unique<Provider>();
  provider->key = key;
  provider->open = table.ia_open_func;
  provider->table_extension = table.extension;
  provider->extension = table.handle_extendedop_func;
  const std::lock_guard lock(state_mutex());
  std::unique_ptr<Provider>& link = link_for(key);
  if (link) return failure(DAT_PROVIDER_ALREADY_REGISTERED);
  link = std::move(provider);
  return DAT_SUCCESS;
}

DAT_RETURN remove_provider(const DAT_PROVIDER_INFO& key) {
  const std::lock_guard lock(state_mutex());
  std::unique_ptr<Provider>& link = link_for(key);
  if (!link) return kUnknownName;
  if (link->users > 0) return failure(DAT_PROVIDER_IN_USE);
  link = std::move(link->next);
  return DAT_SUCCESS;
}

}  // namespace dapple::dat
