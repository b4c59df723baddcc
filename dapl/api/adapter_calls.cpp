// The IA, and the calls that take any handle.
#include "edge.hpp"

namespace dapple::api {
namespace {

using core::Adapter;

DAT_RETURN ia_query(DAT_IA_HANDLE ia, DAT_EVD_HANDLE* async_evd, DAT_IA_ATTR_MASK ia_mask,
                    DAT_IA_ATTR* ia_attributes, DAT_PROVIDER_ATTR_MASK provider_mask,
                    DAT_PROVIDER_ATTR* provider_attributes) {
  return call<Adapter>("dat_ia_query", ia, [&](Adapter& adapter) {
    require(ia_mask == 0 || ia_attributes != nullptr, bad_argument(4));
    require(provider_mask == 0 || provider_attributes != nullptr, bad_argument(6));
    store_if_wanted(async_evd, adapter.async_handle());
    if (ia_attributes != nullptr) adapter.describe(*ia_attributes);
    if (provider_attributes != nullptr) adapter.describe(*provider_attributes);
  });
}

DAT_RETURN ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags) {
  return call<Adapter>("dat_ia_close", ia, [&](Adapter& adapter) {
    require(bits(flags) <= DAT_CLOSE_GRACEFUL_FLAG, bad_argument(2));
    adapter.close(bits(flags) == DAT_CLOSE_GRACEFUL_FLAG);
  });
}

// No adapter stands in for another.
DAT_RETURN ia_ha_related(DAT_IA_HANDLE ia, char* other, DAT_BOOLEAN* related) {
  return call<Adapter>("dat_registry_providers_related", ia, [&](Adapter& /*adapter*/) {
    require(other != nullptr, bad_argument(2));
    required(related, 3) = DAT_FALSE;
  });
}

template <typename Body>
DAT_RETURN call_any(std::string_view name, DAT_HANDLE handle, Body body) {
  const Kind kind = core::kind_of(handle);
  return call_as<core::Object>(kind == Kind::ah ? Kind::none : kind, DAT_INVALID_HANDLE1, name,
                               handle, [&](core::Object& object) { body(object, kind); });
}

DAT_RETURN set_consumer_context(DAT_HANDLE handle, DAT_CONTEXT context) {
  return call_any("dat_set_consumer_context", handle,
                  [&](core::Object& object, Kind /*kind*/) { object.set_context(context); });
}

DAT_RETURN get_consumer_context(DAT_HANDLE handle, DAT_CONTEXT* context) {
  return call_any("dat_get_consumer_context", handle, [&](core::Object& object, Kind /*kind*/) {
    required(context, 2) = object.context();
  });
}

DAT_HANDLE_TYPE handle_type(Kind kind) {
  switch (kind) {
    case Kind::pz: return DAT_HANDLE_TYPE_PZ;
    case Kind::lmr: return DAT_HANDLE_TYPE_LMR;
    case Kind::rmr: return DAT_HANDLE_TYPE_RMR;
    case Kind::evd: return DAT_HANDLE_TYPE_EVD;
    case Kind::cno: return DAT_HANDLE_TYPE_CNO;
    case Kind::ep: return DAT_HANDLE_TYPE_EP;
    case Kind::srq: return DAT_HANDLE_TYPE_SRQ;
    case Kind::xrcd: return DAT_HANDLE_TYPE_EXTENSION_BASE;
    case Kind::psp: return DAT_HANDLE_TYPE_PSP;
    case Kind::rsp: return DAT_HANDLE_TYPE_RSP;
    case Kind::csp: return DAT_HANDLE_TYPE_CSP;
    case Kind::cr: return DAT_HANDLE_TYPE_CR;
    default: return DAT_HANDLE_TYPE_IA;
  }
}

DAT_RETURN get_handle_type(DAT_HANDLE handle, DAT_HANDLE_TYPE* type) {
  return call_any("dat_get_handle_type", handle, [&](core::Object& /*object*/, Kind kind) {
    required(type, 2) = handle_type(kind);
  });
}

}  // namespace

void add_adapter_calls(DAT_PROVIDER& table) {
  table.ia_query_func = ia_query;
  table.ia_close_func = ia_close;
  table.ia_ha_related_func = ia_ha_related;
  table.set_consumer_context_func = set_consumer_context;
  table.get_consumer_context_func = get_consumer_context;
  table.get_handle_type_func = get_handle_type;
}

}  // namespace dapple::api
