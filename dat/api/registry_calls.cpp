// The calls that the registry answers itself.
#include <dapple/control.h>
#include <dat2/dat_registry.h>

#include <algorithm>
#include <cstdarg>
#include <cstring>
#include <optional>

#include "base/open_attempt.hpp"
#include "dat_conf/dat1.hpp"
#include "registry/adapters.hpp"
#include "registry/catalogue.hpp"
#include "registry/providers.hpp"
#include "registry/report.hpp"

namespace dapple::dat {
namespace {

constexpr DAT_RETURN bad_argument(DAT_RETURN_SUBTYPE which) {
  return failure(DAT_INVALID_PARAMETER, which);
}

bool is_name(const char* name) {
  return name != nullptr && strnlen(name, DAT_NAME_MAX_LENGTH) <= kMaxNameLength;
}

// A provider's copy of a key, made safe to compare.
DAT_PROVIDER_INFO own_key(const DAT_PROVIDER_INFO& info) {
  return make_key(info.ia_name, info.dapl_version_major, info.dapl_version_minor,
                  info.is_thread_safe != DAT_FALSE);
}

template <Api kApi>
DAT_RETURN list_providers(DAT_COUNT capacity, DAT_COUNT* count, DAT_PROVIDER_INFO* list[]) {
  if (count == nullptr) return bad_argument(DAT_INVALID_ARG2);
  return guarded("dat_registry_list_providers", "", [&]() -> DAT_RETURN {
    const std::vector<DAT_PROVIDER_INFO> keys = listed_keys(kApi);
    *count = static_cast<DAT_COUNT>(keys.size());
    // Programs learn the total this way, and expect the error.
    if (capacity <= 0) return bad_argument(DAT_INVALID_ARG1);
    const DAT_COUNT given = std::min(capacity, *count);
    if (list == nullptr || std::find(list, list + given, nullptr) != list + given) {
      return bad_argument(DAT_INVALID_ARG3);
    }
    for (DAT_COUNT i = 0; i < given; ++i) *list[i] = keys[static_cast<std::size_t>(i)];
    *count = given;
    return DAT_SUCCESS;
  });
}

DAT_RETURN query_by_name(DAT_EXTENDED_OP operation, va_list& arguments) {
  const char* name = va_arg(arguments, const char*);
  if (!is_name(name)) return bad_argument(DAT_INVALID_ARG1);
  return guarded("dat_ib_open_query", name, [&] {
    check_report_settings();
    return open_query(make_key(name, DAT_VERSION_MAJOR, DAT_VERSION_MINOR, false), operation,
                      arguments);
  });
}

DAT_RETURN forward_extension(DAT_HANDLE handle, DAT_EXTENDED_OP operation, va_list& arguments) {
  const DAT_HANDLE_EXTENDEDOP_FUNC call = DAT_HANDLE_TO_PROVIDER(handle)->handle_extendedop_func;
  return call != nullptr ? call(handle, operation, arguments) : failure(DAT_NOT_IMPLEMENTED);
}

// An unknown operation that merely has one of the registry's bits set is the provider's to refuse.
[[gnu::noinline]] DAT_RETURN adapter_extension(DAT_HANDLE handle, DAT_EXTENDED_OP operation,
                                               va_list& arguments) {
  if (handle == nullptr && operation == kDat1ListerOperation) {
    auto* lister = va_arg(arguments, decltype(&dat_registry_list_providers)*);
    if (lister == nullptr) return bad_argument(DAT_INVALID_ARG3);
    *lister = list_providers<Api::dat1>;
    return DAT_SUCCESS;
  }
  const bool opens = (operation & DAT_OPEN_EXTENSION_BASE) != 0;
  if (operation == DAT_OPEN_EXTENSION_BASE || (opens && operation > 0 && handle == nullptr)) {
    return query_by_name(operation, arguments);
  }
  if ((operation & DAT_CLOSE_EXTENSION_BASE) != 0) {
    const DAT_RETURN code = close_query(handle, operation, arguments);
    if (code != kUnknownAdapter || operation == DAT_CLOSE_EXTENSION_BASE) return code;
  }
  if (handle == nullptr && operation == DAPPLE_SET_ERROR_BUFFER_OP) {
    auto* buffer = va_arg(arguments, char*);
    set_error_buffer(buffer, va_arg(arguments, std::size_t));
    return DAT_SUCCESS;
  }
  if (is_index(handle)) handle = adapter_pointer(handle);
  if (handle == nullptr) return failure(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE1);
  return forward_extension(handle, operation, arguments);
}

// Opens `name` for long enough to ask. There is no answer if its provider cannot tell.
DAT_RETURN ask_if_related(DAT_NAME_PTR name, DAT_NAME_PTR other, std::optional<bool>& answer) {
  DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
  DAT_IA_HANDLE ia = DAT_HANDLE_NULL;
  const DAT_RETURN code = dat_ia_open(name, 1, &async_evd, &ia);
  if (code != DAT_SUCCESS) return code;
  DAT_IA_HANDLE pointer = adapter_pointer(ia);
  const DAT_IA_HA_RELATED_FUNC ask = DAT_HANDLE_TO_PROVIDER(pointer)->ia_ha_related_func;
  DAT_BOOLEAN related = DAT_FALSE;
  if (ask != nullptr && ask(pointer, other, &related) == DAT_SUCCESS) answer = related != DAT_FALSE;
  return close_adapter(ia, DAT_CLOSE_ABRUPT_FLAG);
}

}  // namespace
}  // namespace dapple::dat

using namespace dapple;
using namespace dapple::dat;

DAT_RETURN dat_ia_openv(DAT_NAME_PTR name, DAT_COUNT async_evd_length, DAT_EVD_HANDLE* async_evd,
                        DAT_IA_HANDLE* ia, DAT_UINT32 major, DAT_UINT32 minor,
                        DAT_BOOLEAN thread_safe) {
  const std::string_view shown = is_name(name) ? name : "";
  OpenAttempt attempt(shown);
  const DAT_RETURN code = guarded("dat_ia_open", shown, [&] {
    if (!is_name(name))
      throw Error(bad_argument(DAT_INVALID_ARG1), "the name is null, or longer than 255 bytes");
    if (async_evd == nullptr)
      throw Error(bad_argument(DAT_INVALID_ARG3), "the pointer to the async EVD is null");
    if (ia == nullptr) throw Error(bad_argument(DAT_INVALID_ARG4), "the pointer to the IA is null");
    check_report_settings();
    const Api api = major == kTranslatedMajor ? Api::dat1 : Api::dat2;
    // Whoever has turned on more diagnostics wants to see each failure as it happens.
    if (!is_reported(Subject::general) && is_listed(name, api)) attempt.may_be_searching();
    return open_adapter(make_key(name, major, minor, thread_safe != DAT_FALSE), async_evd_length,
                        async_evd, *ia);
  });
  if (code == DAT_SUCCESS) attempt.succeeded();
  return code;
}

DAT_RETURN dat_ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags) {
  return guarded("dat_ia_close", "", [&] { return close_adapter(ia, flags); });
}

// In no header: providers declare it themselves. It turns each form of IA handle into the other.
extern "C" DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE handle, DAT_IA_HANDLE* other) {
  DAT_IA_HANDLE found = is_index(handle) ? adapter_pointer(handle) : adapter_index(handle);
  if (found == nullptr) return kUnknownAdapter;
  if (other == nullptr) return bad_argument(DAT_INVALID_ARG2);
  *other = found;
  return DAT_SUCCESS;
}

DAT_RETURN dat_extension_op(DAT_HANDLE handle, DAT_EXTENDED_OP operation, ...) {
  constexpr DAT_EXTENDED_OP kRegistryBits = DAT_OPEN_EXTENSION_BASE | DAT_CLOSE_EXTENSION_BASE;
  va_list arguments;
  va_start(arguments, operation);
  const DAT_RETURN code = is_index(handle) || (operation & kRegistryBits) != 0
                              ? adapter_extension(handle, operation, arguments)
                              : forward_extension(handle, operation, arguments);
  va_end(arguments);
  return code;
}

DAT_RETURN dat_registry_list_providers(DAT_COUNT capacity, DAT_COUNT* count,
                                       DAT_PROVIDER_INFO* list[]) {
  return list_providers<Api::dat2>(capacity, count, list);
}

DAT_RETURN dat_registry_add_provider(const DAT_PROVIDER* provider, const DAT_PROVIDER_INFO* info) {
  if (provider == nullptr || provider->ia_open_func == nullptr)
    return bad_argument(DAT_INVALID_ARG1);
  if (info == nullptr || !is_name(info->ia_name)) return bad_argument(DAT_INVALID_ARG2);
  report(Subject::provider_calls, {"dat_registry_add_provider ", info->ia_name});
  try {
    return add_provider(*provider, own_key(*info));
  } catch (const std::bad_alloc&) {
    return kOutOfResources;
  }
}

DAT_RETURN dat_registry_remove_provider(const DAT_PROVIDER* provider,
                                        const DAT_PROVIDER_INFO* info) {
  if (provider == nullptr) return bad_argument(DAT_INVALID_ARG1);
  if (info == nullptr || !is_name(info->ia_name)) return bad_argument(DAT_INVALID_ARG2);
  report(Subject::provider_calls, {"dat_registry_remove_provider ", info->ia_name});
  return remove_provider(own_key(*info));
}

DAT_RETURN dat_registry_providers_related(DAT_NAME_PTR first, DAT_NAME_PTR second,
                                          DAT_HA_RELATIONSHIP* relationship) {
  if (!is_name(first)) return bad_argument(DAT_INVALID_ARG1);
  if (!is_name(second)) return bad_argument(DAT_INVALID_ARG2);
  if (relationship == nullptr) return bad_argument(DAT_INVALID_ARG3);
  std::optional<bool> forward;
  std::optional<bool> backward;
  DAT_RETURN code = ask_if_related(first, second, forward);
  if (code == DAT_SUCCESS) code = ask_if_related(second, first, backward);
  if (code != DAT_SUCCESS) return code;
  if (!forward && !backward) {
    *relationship = DAT_HA_UNKNOWN;
  } else if (forward && backward && *forward != *backward) {
    *relationship = DAT_HA_CONFLICTING;
  } else {
    *relationship =
        forward.value_or(false) || backward.value_or(false) ? DAT_HA_TRUE : DAT_HA_FALSE;
  }
  return DAT_SUCCESS;
}
