// The life of EPs and SRQs.
#include "core/ep.hpp"
#include "core/srq.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

using core::Adapter;
using core::Endpoint;
using core::Srq;

DAT_EP_HANDLE create_endpoint(Adapter& adapter, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE receives,
                              DAT_EVD_HANDLE requests, DAT_EVD_HANDLE events, Srq* shared_queue,
                              const DAT_EP_ATTR* attributes) {
  DAT_EP_PARAM handles{};
  handles.pz_handle = pz;
  handles.recv_evd_handle = receives;
  handles.request_evd_handle = requests;
  handles.connect_evd_handle = events;
  auto setup = core::EndpointSetup::defaults(adapter, cm::QpType::rc);
  setup.set_handles(adapter, DAT_EP_FIELD_ALL, handles);
  setup.shared_queue = core::Use(shared_queue);
  if (attributes != nullptr) setup.attributes = *attributes;
  DAT_EP_HANDLE handle = adapter.make<Endpoint>(adapter, setup).handle();
  adapter.count(DCNT_IA_EP_CREATE);
  return handle;
}

DAT_RETURN ep_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE receives,
                     DAT_EVD_HANDLE requests, DAT_EVD_HANDLE events, const DAT_EP_ATTR* attributes,
                     DAT_EP_HANDLE* ep) {
  return call<Adapter>("dat_ep_create", ia, [&](Adapter& adapter) {
    DAT_EP_HANDLE& result = required(ep, 7);
    result = create_endpoint(adapter, pz, receives, requests, events, nullptr, attributes);
  });
}

DAT_RETURN ep_create_with_srq(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE receives,
                              DAT_EVD_HANDLE requests, DAT_EVD_HANDLE events, DAT_SRQ_HANDLE srq,
                              const DAT_EP_ATTR* attributes, DAT_EP_HANDLE* ep) {
  return call<Adapter>("dat_ep_create_with_srq", ia, [&](Adapter& adapter) {
    DAT_EP_HANDLE& result = required(ep, 8);
    result = create_endpoint(adapter, pz, receives, requests, events, &adapter.get<Srq>(srq),
                             attributes);
  });
}

DAT_RETURN ep_free(DAT_EP_HANDLE ep) {
  return call<Endpoint>("dat_ep_free", ep, [](Endpoint& endpoint) {
    require(endpoint.claim() == core::Claim::none, endpoint.wrong_state());
    endpoint.adapter().count(DCNT_IA_EP_FREE);
    endpoint.await_peer();
    destroy(endpoint);
  });
}

DAT_RETURN ep_query(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, DAT_EP_PARAM* parameters) {
  return call<Endpoint>("dat_ep_query", ep, [&](Endpoint& endpoint) {
    query_output(mask, DAT_EP_FIELD_ALL, parameters) = endpoint.query();
  });
}

DAT_RETURN ep_modify(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM* parameters) {
  return call<Endpoint>("dat_ep_modify", ep, [&](Endpoint& endpoint) {
    endpoint.modify(mask, required(parameters, 3));
  });
}

DAT_RETURN ep_reset(DAT_EP_HANDLE ep) {
  return call<Endpoint>("dat_ep_reset", ep, [](Endpoint& endpoint) { endpoint.reset(); });
}

DAT_RETURN ep_get_status(DAT_EP_HANDLE ep, DAT_EP_STATE* state, DAT_BOOLEAN* receives_idle,
                         DAT_BOOLEAN* requests_idle) {
  return call<Endpoint>("dat_ep_get_status", ep, [&](Endpoint& endpoint) {
    if (receives_idle != nullptr) {
      *receives_idle = endpoint.pending_receives() == 0 ? DAT_TRUE : DAT_FALSE;
    }
    if (requests_idle != nullptr) {
      *requests_idle = endpoint.pending_requests() == 0 ? DAT_TRUE : DAT_FALSE;
    }
    store_if_wanted(state, endpoint.state());
  });
}

// Messages arrive in order, so the span is the count.
DAT_RETURN ep_recv_query(DAT_EP_HANDLE ep, DAT_COUNT* allocated, DAT_COUNT* span) {
  return call<Endpoint>("dat_ep_recv_query", ep, [&](Endpoint& endpoint) {
    const auto count = static_cast<DAT_COUNT>(endpoint.pending_receives());
    store_if_wanted(allocated, count);
    store_if_wanted(span, count);
  });
}

DAT_RETURN ep_set_watermark(DAT_EP_HANDLE ep, DAT_COUNT soft, DAT_COUNT hard) {
  return call<Endpoint>("dat_ep_set_watermark", ep,
                        [&](Endpoint& endpoint) { endpoint.set_watermarks(soft, hard); });
}

DAT_RETURN srq_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_SRQ_ATTR* attributes,
                      DAT_SRQ_HANDLE* srq) {
  return call<Adapter>("dat_srq_create", ia, [&](Adapter& adapter) {
    auto& zone = adapter.get<core::ProtectionZone>(pz);
    DAT_SRQ_HANDLE& result = required(srq, 4);
    result = adapter.make<Srq>(zone, required(attributes, 3)).handle();
    adapter.count(DCNT_IA_SRQ_CREATE);
  });
}

DAT_RETURN srq_free(DAT_SRQ_HANDLE srq) {
  return call<Srq>("dat_srq_free", srq, [](Srq& queue) {
    require(!queue.in_use(), bad_state(DAT_INVALID_STATE_SRQ_IN_USE));
    queue.adapter().count(DCNT_IA_SRQ_FREE);
    destroy(queue);
  });
}

DAT_RETURN srq_query(DAT_SRQ_HANDLE srq, DAT_SRQ_PARAM_MASK mask, DAT_SRQ_PARAM* parameters) {
  return call<Srq>("dat_srq_query", srq, [&](Srq& queue) {
    query_output(bits(mask), DAT_SRQ_FIELD_ALL, parameters) = queue.query();
  });
}

DAT_RETURN srq_resize(DAT_SRQ_HANDLE srq, DAT_COUNT depth) {
  return call<Srq>("dat_srq_resize", srq, [&](Srq& queue) { queue.resize(depth); });
}

DAT_RETURN srq_set_lw(DAT_SRQ_HANDLE srq, DAT_COUNT count) {
  return call<Srq>("dat_srq_set_lw", srq, [&](Srq& queue) { queue.set_low_watermark(count); });
}

}  // namespace

void add_endpoint_calls(DAT_PROVIDER& table) {
  table.ep_create_func = ep_create;
  table.ep_create_with_srq_func = ep_create_with_srq;
  table.ep_free_func = ep_free;
  table.ep_query_func = ep_query;
  table.ep_modify_func = ep_modify;
  table.ep_reset_func = ep_reset;
  table.ep_get_status_func = ep_get_status;
  table.ep_recv_query_func = ep_recv_query;
  table.ep_set_watermark_func = ep_set_watermark;
  table.srq_create_func = srq_create;
  table.srq_free_func = srq_free;
  table.srq_query_func = srq_query;
  table.srq_resize_func = srq_resize;
  table.srq_set_lw_func = srq_set_lw;
}

}  // namespace dapple::api
