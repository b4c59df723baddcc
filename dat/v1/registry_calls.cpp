// Finding libdat2, and the calls that its registry answers.
#include <dlfcn.h>

#include "dat_conf/dat1.hpp"
#include "forward.hpp"
#include "report.hpp"

// The one function that DAT 1.2 lacks, and so the one that we can link to.
extern "C" DAT_RETURN dat_extension_op(DAT_HANDLE handle, int operation, ...);

namespace dapple::v1 {
namespace {

constexpr const char* kRegistryLibrary = "libdat2.so.2";

using Lister = decltype(&dat_registry_list_providers);

// Null, with a report, if the libdat2 in this process cannot serve DAT 1.2.
Lister find_lister(const char* call) {
  Lister lister = nullptr;
  if (dat_extension_op(DAT_HANDLE_NULL, dat::kDat1ListerOperation, &lister) == DAT_SUCCESS) {
    return lister;
  }
  Dl_info library{};
  const bool known = dladdr(find_in_dat2("dat_extension_op"), &library) != 0;
  report_error({call,
                ": DAT 1.2 needs the libdat2 that came with libdat.so.1, but this process has ",
                known ? library.dli_fname : "another", "; start it with dapple run"});
  return nullptr;
}

// Stock's DAT 2.0 providers do not link to libdat2. In a process that has both libraries, their
// calls to the registry may bind to this one.
bool is_for_dat2(const DAT_PROVIDER_INFO* info) {
  return info == nullptr || info->dapl_version_major != DAT_VERSION_MAJOR;
}

}  // namespace

// We link to the library, so it is loaded for as long as we are.
void* find_in_dat2(const char* name) noexcept {
  void* library = dlopen(kRegistryLibrary, RTLD_LAZY | RTLD_NOLOAD);
  void* function = dlsym(library, name);
  dlclose(library);
  return function;
}

}  // namespace dapple::v1

using namespace dapple;
using namespace dapple::v1;

DAT_RETURN dat_ia_openv(DAT_NAME_PTR name, DAT_COUNT async_evd_length, DAT_EVD_HANDLE* async_evd,
                        DAT_IA_HANDLE* ia, DAT_UINT32 major, DAT_UINT32 minor,
                        DAT_BOOLEAN thread_safe) {
  if (major != DAT_VERSION_MAJOR) {
    report_error(
        {"dat_ia_open: major version mismatch: libdat.so.1 provides DAT 1.2; link programs "
         "for DAT 2.0 with -ldat2"});
    return failure(DAT_PROVIDER_NOT_FOUND, DAT_MAJOR_NOT_FOUND);
  }
  if (find_lister("dat_ia_open") == nullptr) {
    return failure(DAT_PROVIDER_NOT_FOUND, DAT_MAJOR_NOT_FOUND);
  }
  return forward<"dat_ia_openv">(name, async_evd_length, async_evd, ia, dat::kTranslatedMajor,
                                 minor, bits(thread_safe));
}

DAT_RETURN dat_registry_list_providers(DAT_COUNT capacity, DAT_COUNT* count,
                                       DAT_PROVIDER_INFO* list[]) {
  if (const Lister lister = find_lister("dat_registry_list_providers")) {
    return from_dat2(lister(capacity, count, list));
  }
  if (count != nullptr) *count = 0;
  return failure(DAT_INTERNAL_ERROR);
}

DAT_RETURN dat_registry_add_provider(const DAT_PROVIDER* provider, const DAT_PROVIDER_INFO* info) {
  if (is_for_dat2(info)) return forward<"dat_registry_add_provider">(provider, info);
  report_error({"dat_registry_add_provider: Dapple's libdat.so.1 takes no provider for DAT 1"});
  return failure(DAT_MODEL_NOT_SUPPORTED);
}

DAT_RETURN dat_registry_remove_provider(const DAT_PROVIDER* provider,
                                        const DAT_PROVIDER_INFO* info) {
  if (is_for_dat2(info)) return forward<"dat_registry_remove_provider">(provider, info);
  return failure(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
}

// In no header: providers declare it themselves.
extern "C" DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE handle, DAT_IA_HANDLE* other) {
  return forward<"dats_get_ia_handle">(handle, other);
}

DAT_RETURN dat_strerror(DAT_RETURN code, const char** type, const char** subtype) {
  // libdat2 has no name for this type or this subtype.
  constexpr DAT_RETURN kUnknownType = v2::DAT_EXTENSION_BASE;
  constexpr DAT_RETURN kUnknownSubtype = DAT_SUBTYPE_MASK;
  const DAT_RETURN major = DAT_GET_TYPE(code);
  const bool known = major <= DAT_CONN_QUAL_UNAVAILABLE || major == v2::DAT_NOT_IMPLEMENTED;
  const DAT_RETURN minor = std::min(subtype_to_dat2(DAT_GET_SUBTYPE(code)), kUnknownSubtype);
  return forward<"dat_strerror">((known ? major : kUnknownType) | minor, type, subtype);
}
