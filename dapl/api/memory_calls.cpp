// PZs, LMRs and RMRs.
#include <span>

#include "base/checkers.hpp"
#include "core/ep.hpp"
#include "core/lmr.hpp"
#include "core/pz.hpp"
#include "core/rmr.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

using core::Adapter;
using core::Lmr;
using core::ProtectionZone;
using core::Rmr;

DAT_RETURN pz_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE* pz) {
  return call<Adapter>("dat_pz_create", ia, [&](Adapter& adapter) {
    DAT_PZ_HANDLE& result = required(pz, 2);
    result = adapter.make<ProtectionZone>(adapter).handle();
    adapter.count(DCNT_IA_PZ_CREATE);
  });
}

DAT_RETURN pz_query(DAT_PZ_HANDLE pz, DAT_PZ_PARAM_MASK mask, DAT_PZ_PARAM* parameters) {
  return call<ProtectionZone>("dat_pz_query", pz, [&](ProtectionZone& zone) {
    query_output(bits(mask), DAT_PZ_FIELD_ALL, parameters) = {zone.adapter().consumer_handle()};
  });
}

DAT_RETURN pz_free(DAT_PZ_HANDLE pz) {
  return call<ProtectionZone>("dat_pz_free", pz, [](ProtectionZone& zone) {
    require(!zone.in_use(), bad_state(DAT_INVALID_STATE_PZ_IN_USE));
    zone.adapter().count(DCNT_IA_PZ_FREE);
    destroy(zone);
  });
}

void require_virtual_addresses(std::uint32_t va_type, unsigned position) {
  require(va_type <= DAT_VA_TYPE_ZB, bad_argument(position));
  require(va_type == DAT_VA_TYPE_VA, kUnsupported);
}

DAT_RETURN lmr_create(DAT_IA_HANDLE ia, DAT_MEM_TYPE type, DAT_REGION_DESCRIPTION description,
                      DAT_VLEN length, DAT_PZ_HANDLE pz, DAT_MEM_PRIV_FLAGS privileges,
                      DAT_VA_TYPE va_type, DAT_LMR_HANDLE* lmr, DAT_LMR_CONTEXT* lmr_context,
                      DAT_RMR_CONTEXT* rmr_context, DAT_VLEN* size, DAT_VADDR* address) {
  return call<Adapter>("dat_lmr_create", ia, [&](Adapter& adapter) {
    auto& zone = adapter.get<ProtectionZone>(pz);
    require_virtual_addresses(bits(va_type), 7);
    DAT_LMR_HANDLE& result = required(lmr, 8);
    const auto& region = Lmr::create(zone, {bits(type), description, length, bits(privileges)});
    adapter.count(DCNT_IA_LMR_CREATE);
    const DAT_LMR_PARAM parameters = region.query();
    if (bits(type) == DAT_MEM_TYPE_VIRTUAL && (bits(privileges) & DAT_MEM_PRIV_WRITE_FLAG) != 0) {
      memcheck::written_by_peer(description.for_va, length);
    }
    result = region.handle();
    store_if_wanted(lmr_context, parameters.lmr_context);
    store_if_wanted(rmr_context, parameters.rmr_context);
    store_if_wanted(size, parameters.registered_size);
    store_if_wanted(address, parameters.registered_address);
  });
}

DAT_RETURN lmr_query(DAT_LMR_HANDLE lmr, DAT_LMR_PARAM_MASK mask, DAT_LMR_PARAM* parameters) {
  return call<Lmr>("dat_lmr_query", lmr, [&](Lmr& region) {
    query_output(bits(mask), DAT_LMR_FIELD_ALL, parameters) = region.query();
  });
}

DAT_RETURN lmr_free(DAT_LMR_HANDLE lmr) {
  return call<Lmr>("dat_lmr_free", lmr, [](Lmr& region) {
    require(!region.in_use(), bad_state(DAT_INVALID_STATE_LMR_IN_USE));
    region.adapter().count(DCNT_IA_LMR_FREE);
    destroy(region);
  });
}

// Memory is coherent on every device, so only the check is left to do.
DAT_RETURN lmr_sync(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET* segments, DAT_VLEN count) {
  return call<Adapter>("dat_lmr_sync", ia, [&](Adapter& adapter) {
    require(segments != nullptr || count == 0, bad_argument(2));
    for (const DAT_LMR_TRIPLET& segment : std::span(segments, count)) {
      const Lmr* region = adapter.memory().find_lmr(segment.lmr_context);
      require(
          region != nullptr && region->contains(segment.virtual_address, segment.segment_length),
          bad_argument(2));
    }
  });
}

template <device::WindowScope kScope>
DAT_RETURN rmr_create(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE* rmr) {
  return call<ProtectionZone>("dat_rmr_create", pz, [&](ProtectionZone& zone) {
    DAT_RMR_HANDLE& result = required(rmr, 2);
    result = zone.adapter().make<Rmr>(zone, kScope).handle();
    zone.adapter().count(DCNT_IA_RMR_CREATE);
  });
}

DAT_RETURN rmr_query(DAT_RMR_HANDLE rmr, DAT_RMR_PARAM_MASK mask, DAT_RMR_PARAM* parameters) {
  return call<Rmr>("dat_rmr_query", rmr, [&](Rmr& window) {
    query_output(bits(mask), DAT_RMR_FIELD_ALL, parameters) = window.query();
  });
}

DAT_RETURN rmr_bind(DAT_RMR_HANDLE rmr, DAT_LMR_HANDLE lmr, const DAT_LMR_TRIPLET* target,
                    DAT_MEM_PRIV_FLAGS privileges, DAT_VA_TYPE va_type, DAT_EP_HANDLE ep,
                    DAT_RMR_COOKIE cookie, DAT_COMPLETION_FLAGS flags, DAT_RMR_CONTEXT* context) {
  return call<Rmr>("dat_rmr_bind", rmr, [&](Rmr& window) {
    const DAT_LMR_TRIPLET& range = required(target, 3);
    auto* region = range.segment_length == 0 ? nullptr : window.get_unless_null<Lmr>(lmr);
    require_virtual_addresses(bits(va_type), 5);
    store_if_wanted(context,
                    window.bind(region, range, bits(privileges), window.get<core::Endpoint>(ep),
                                cookie.as_64, bits(flags)));
  });
}

DAT_RETURN rmr_free(DAT_RMR_HANDLE rmr) {
  return call<Rmr>("dat_rmr_free", rmr, [](Rmr& window) {
    window.adapter().count(DCNT_IA_RMR_FREE);
    destroy(window);
  });
}

}  // namespace

void add_memory_calls(DAT_PROVIDER& table) {
  table.pz_create_func = pz_create;
  table.pz_query_func = pz_query;
  table.pz_free_func = pz_free;
  table.lmr_create_func = lmr_create;
  table.lmr_query_func = lmr_query;
  table.lmr_free_func = lmr_free;
  table.lmr_sync_rdma_read_func = lmr_sync;
  table.lmr_sync_rdma_write_func = lmr_sync;
  table.rmr_create_func = rmr_create<device::WindowScope::zone>;
  table.rmr_create_for_ep_func = rmr_create<device::WindowScope::queue_pair>;
  table.rmr_query_func = rmr_query;
  table.rmr_bind_func = rmr_bind;
  table.rmr_free_func = rmr_free;
}

}  // namespace dapple::api
