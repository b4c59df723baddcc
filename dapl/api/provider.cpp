// The library's three exported functions, and the names that it has been initialised under.
#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <type_traits>
#include <utility>

#include "base/checkers.hpp"
#include "base/open_attempt.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

// An open comes with a name alone, so keys that differ only in version or thread safety are told
// apart by which copy of the open function their table has.
constexpr std::size_t kKeysPerName = 8;

// Never freed, because stale handles point at the table. Its key's next load uses it again.
struct Registration {
  DAT_PROVIDER table{};
  core::Identity identity;
  std::size_t variant = 0;
  bool loaded = false;
  Registration* next = nullptr;
};

static_assert(std::is_trivially_destructible_v<std::mutex>, "adapters may be opened during exit");
constinit std::mutex registrations_mutex;
Registration* registrations = nullptr;

[[gnu::constructor]] void guard_registrations_across_fork() {
  const auto unlock = [] { registrations_mutex.unlock(); };
  ::pthread_atfork([] { registrations_mutex.lock(); }, unlock, unlock);
}

// We do not link to libdat2, which may have been opened with RTLD_LOCAL, and must stay unloadable.
template <typename Function>
Function* registry_function(const char* name) {
  void* symbol = nullptr;
  if (void* library = ::dlopen("libdat2.so.2", RTLD_LAZY | RTLD_NOLOAD)) {
    symbol = ::dlsym(library, name);
    ::dlclose(library);
  }
  if (symbol == nullptr) symbol = ::dlsym(RTLD_DEFAULT, name);
  if (symbol == nullptr) {
    throw Error(failure(DAT_INTERNAL_ERROR), std::string("no loaded libdat2 has ") + name);
  }
  return reinterpret_cast<Function*>(symbol);
}

template <typename Predicate>
Registration* find_registration(std::string_view name, Predicate matches) {
  for (Registration* each = registrations; each != nullptr; each = each->next) {
    if (name == each->identity.info.ia_name && matches(*each)) return each;
  }
  return nullptr;
}

auto has_key(DAT_UINT32 major, DAT_UINT32 minor, DAT_BOOLEAN thread_safe) {
  return [=](const Registration& registration) {
    const DAT_PROVIDER_INFO& info = registration.identity.info;
    return info.dapl_version_major == major && info.dapl_version_minor == minor &&
           info.is_thread_safe == thread_safe;
  };
}

auto has_key(const DAT_PROVIDER_INFO& info) {
  return has_key(info.dapl_version_major, info.dapl_version_minor, info.is_thread_safe);
}

auto has_variant(std::size_t variant) {
  return [=](const Registration& registration) { return registration.variant == variant; };
}

// Other versions have other structures: our events, for one, would overrun those of DAT 1.2.
void require_dat_2(const DAT_PROVIDER_INFO& info) {
  if (info.dapl_version_major == DAT_VERSION_MAJOR) return;
  throw Error(
      failure(DAT_PROVIDER_NOT_FOUND, DAT_MAJOR_NOT_FOUND),
      "the entry is for DAT " + std::to_string(info.dapl_version_major) + "." +
          std::to_string(info.dapl_version_minor) +
          ", but libdapple.so.2 provides DAT 2.0; DAT 1.2 programs need Dapple's libdat.so.1");
}

template <typename Predicate>
DAT_RETURN open_matching(const char* name, Predicate matches, DAT_COUNT async_length,
                         DAT_EVD_HANDLE* async_handle, DAT_IA_HANDLE* handle) noexcept {
  if (name == nullptr) return bad_argument(1);
  if (async_handle == nullptr) return bad_argument(3);
  if (handle == nullptr) return bad_argument(4);
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  const tsan::InsideProvider inside;
  OpenAttempt attempt(name);
  attempt.may_be_searching();
  try {
    core::Identity identity;
    {
      const std::lock_guard guard(registrations_mutex);
      const Registration* registration = find_registration(name, matches);
      if (registration == nullptr) return failure(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
      identity = registration->identity;
    }
    require_dat_2(identity.info);
    *handle = core::Adapter::open(identity, async_length, *async_handle);
    attempt.succeeded();
    return kSuccess;
  } catch (const std::exception& error) {
    return report("dat_ia_open", error, name);
  }
}

template <std::size_t kVariant>
DAT_RETURN ia_open(char* name, DAT_COUNT async_length, DAT_EVD_HANDLE* async_handle,
                   DAT_IA_HANDLE* handle) {
  return open_matching(name, has_variant(kVariant), async_length, async_handle, handle);
}

template <std::size_t... kVariants>
constexpr auto open_functions(std::index_sequence<kVariants...> /*variants*/) {
  return std::array<DAT_IA_OPEN_FUNC, kKeysPerName>{ia_open<kVariants>...};
}

Registration& add_registration(const DAT_PROVIDER_INFO& info) {
  std::size_t variant = 0;
  while (find_registration(info.ia_name, has_variant(variant)) != nullptr) ++variant;
  if (variant == kKeysPerName) {
    throw Error(core::kNoMemory, "dat.conf has too many API versions under this name");
  }
  auto* added = new Registration;
  added->identity.provider = &added->table;
  added->identity.info = info;
  added->variant = variant;
  DAT_PROVIDER& table = added->table;
  table.device_name = added->identity.info.ia_name;
  static constinit ProviderDiagnostics diagnostics{set_error_trap};
  table.extension = &diagnostics;
  table.ia_open_func = open_functions(std::make_index_sequence<kKeysPerName>())[variant];
  table.handle_extendedop_func = extension_op;
  add_adapter_calls(table);
  add_connection_calls(table);
  add_endpoint_calls(table);
  add_event_calls(table);
  add_memory_calls(table);
  add_transfer_calls(table);
  describe_calls_to_thread_sanitizer(table);
  added->next = std::exchange(registrations, added);
  return *added;
}

using RegistryCall = DAT_RETURN(const DAT_PROVIDER*, const DAT_PROVIDER_INFO*);

void initialise(const DAT_PROVIDER_INFO& info, const char* instance_data) {
  auto* add = registry_function<RegistryCall>("dat_registry_add_provider");
  auto* translate =
      registry_function<DAT_RETURN(DAT_IA_HANDLE, DAT_IA_HANDLE*)>("dats_get_ia_handle");
  Registration* registration = nullptr;
  {
    const std::lock_guard guard(registrations_mutex);
    registration = find_registration(info.ia_name, has_key(info));
    if (registration == nullptr) registration = &add_registration(info);
    registration->identity.instance_data = instance_data == nullptr ? "" : instance_data;
    registration->identity.translate_handle = translate;
    registration->loaded = true;
  }
  if (const DAT_RETURN status = add(&registration->table, &info); status != kSuccess) {
    throw Error(status, "libdat2 refused to register the name");
  }
}

void finalise(const DAT_PROVIDER_INFO& info) {
  Registration* registration = nullptr;
  {
    const std::lock_guard guard(registrations_mutex);
    registration = find_registration(info.ia_name, has_key(info));
    if (registration != nullptr) registration->loaded = false;
  }
  if (registration == nullptr) return;
  registry_function<RegistryCall>("dat_registry_remove_provider")(&registration->table, &info);
}

}  // namespace

DAT_RETURN open_for_query(const char* name, DAT_IA_HANDLE* handle) {
  DAT_EVD_HANDLE async_handle = nullptr;
  // Our registry also lets a threadsafe or later entry serve, when there is no plain one.
  const auto serves = [name](const Registration& each) {
    const Registration* plain = find_registration(name, has_key(2, 0, DAT_FALSE));
    return plain != nullptr && plain->loaded ? &each == plain : each.loaded;
  };
  return open_matching(name, serves, 1, &async_handle, handle);
}

}  // namespace dapple::api

extern "C" {

[[gnu::visibility("default")]] void dat_provider_init(const DAT_PROVIDER_INFO* info,
                                                      const char* instance_data) {
  if (info == nullptr) return;
  try {
    dapple::api::initialise(*info, instance_data);
  } catch (const std::exception& error) {
    dapple::api::report("dat_provider_init", error, info->ia_name);
  }
}

[[gnu::visibility("default")]] void dat_provider_fini(const DAT_PROVIDER_INFO* info) {
  if (info == nullptr) return;
  try {
    dapple::api::finalise(*info);
  } catch (const std::exception& error) {
    dapple::api::report("dat_provider_fini", error, info->ia_name);
  }
}

[[gnu::visibility("default")]] DAT_RETURN dapl_extensions(DAT_HANDLE handle, DAT_EXTENDED_OP op,
                                                          va_list arguments) {
  return dapple::api::extension_op(handle, op, arguments);
}
}
