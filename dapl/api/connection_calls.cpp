// Connecting, service points and connection requests.
#include <cstring>

#include "core/cr.hpp"
#include "core/ep_rc.hpp"
#include "core/sp.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

using core::Adapter;
using core::ConnectionRequest;
using core::Endpoint;
using core::ServicePoint;

// `position` is that of the size, and the data comes next.
cm::PrivateData private_data_of(const core::Object& object, DAT_COUNT size, const void* data,
                                unsigned position) {
  const std::size_t limit = object.adapter().cm_router().manager().max_private_data();
  core::check_limit("the size of the private data", size, static_cast<DAT_COUNT>(limit), position);
  require(size == 0 || data != nullptr, bad_argument(position + 1));
  return {static_cast<const std::byte*>(data), static_cast<std::size_t>(size)};
}

// It reads no more than the family needs: programs keep IPv4 addresses in 16 bytes.
Address address_of(const sockaddr* address, unsigned position) {
  const sa_family_t family = required(address, position).sa_family;
  require(family == AF_INET || family == AF_INET6,
          failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED));
  Address result;
  std::memcpy(static_cast<void*>(&result), address,
              family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  return result;
}

DAT_RETURN ep_connect(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR address, DAT_CONN_QUAL qualifier,
                      DAT_TIMEOUT timeout, DAT_COUNT size, void* data, DAT_QOS qos,
                      DAT_CONNECT_FLAGS flags) {
  return call<Endpoint>("dat_ep_connect", ep, [&](Endpoint& endpoint) {
    const Address peer = address_of(address, 2).with_port(0);
    require(timeout != 0, bad_argument(4));
    const cm::PrivateData private_data = private_data_of(endpoint, size, data, 5);
    require(bits(flags) <= (DAT_CONNECT_MULTIPATH_FLAG | DAT_CONNECT_MULTIPATH_REQUIRED_FLAG),
            bad_argument(8));
    require(bits(qos) == DAT_QOS_BEST_EFFORT && bits(flags) == 0, kUnsupported);
    endpoint.connect(peer, {qualifier, false}, timeout, private_data);
  });
}

DAT_RETURN ep_common_connect(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR address, DAT_TIMEOUT timeout,
                             DAT_COUNT size, void* data) {
  return call<Endpoint>("dat_ep_common_connect", ep, [&](Endpoint& endpoint) {
    const Address peer = address_of(address, 2);
    require(peer.port() != 0, failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_MALFORMED));
    require(timeout != 0, bad_argument(3));
    endpoint.connect(peer, {peer.port(), true}, timeout, private_data_of(endpoint, size, data, 4));
  });
}

DAT_RETURN ep_dup_connect(DAT_EP_HANDLE ep, DAT_EP_HANDLE model, DAT_TIMEOUT timeout,
                          DAT_COUNT size, void* data, DAT_QOS qos) {
  return call<Endpoint>("dat_ep_dup_connect", ep, [&](Endpoint& endpoint) {
    const auto& connected = endpoint.get<Endpoint>(model);
    require(timeout != 0, bad_argument(3));
    require(bits(qos) == DAT_QOS_BEST_EFFORT, kUnsupported);
    endpoint.connect_like(connected, timeout, private_data_of(endpoint, size, data, 4));
  });
}

DAT_RETURN ep_disconnect(DAT_EP_HANDLE ep, DAT_CLOSE_FLAGS flags) {
  return call<Endpoint>("dat_ep_disconnect", ep, [&](Endpoint& endpoint) {
    require(bits(flags) <= DAT_CLOSE_GRACEFUL_FLAG, bad_argument(2));
    // A UD endpoint has nothing to end.
    if (core::RcService* rc = endpoint.rc()) rc->disconnect(bits(flags) == DAT_CLOSE_GRACEFUL_FLAG);
    // With nothing to drain, a graceful disconnect is over when the call returns.
    endpoint.adapter().control().catch_up();
  });
}

ServicePoint& open_service_point(Adapter& adapter, ServicePoint::Setup setup, DAT_EVD_HANDLE evd) {
  setup.evd = &adapter.get<core::Evd>(evd, DAT_INVALID_HANDLE_EVD_CR);
  return adapter.objects(setup.kind).make<ServicePoint>(adapter, setup);
}

ServicePoint& listen_in_public(Adapter& adapter, std::optional<cm::Qualifier> qualifier,
                               DAT_EVD_HANDLE evd, std::uint32_t flags) {
  require(flags <= DAT_PSP_PROVIDER_FLAG, bad_argument(4));
  return open_service_point(adapter, {.qualifier = qualifier, .creates_endpoints = flags != 0},
                            evd);
}

DAT_RETURN psp_create(DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd,
                      DAT_PSP_FLAGS flags, DAT_PSP_HANDLE* psp) {
  return call<Adapter>("dat_psp_create", ia, [&](Adapter& adapter) {
    DAT_PSP_HANDLE& result = required(psp, 5);
    result = listen_in_public(adapter, qualifier, evd, bits(flags)).handle();
    adapter.count(DCNT_IA_PSP_CREATE);
  });
}

DAT_RETURN psp_create_any(DAT_IA_HANDLE ia, DAT_CONN_QUAL* qualifier, DAT_EVD_HANDLE evd,
                          DAT_PSP_FLAGS flags, DAT_PSP_HANDLE* psp) {
  return call<Adapter>("dat_psp_create_any", ia, [&](Adapter& adapter) {
    DAT_CONN_QUAL& chosen = required(qualifier, 2);
    DAT_PSP_HANDLE& result = required(psp, 5);
    const ServicePoint& point = listen_in_public(adapter, std::nullopt, evd, bits(flags));
    chosen = point.service().qualifier;
    result = point.handle();
    adapter.count(DCNT_IA_PSP_CREATE_ANY);
  });
}

DAT_RETURN rsp_create(DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EP_HANDLE ep,
                      DAT_EVD_HANDLE evd, DAT_RSP_HANDLE* rsp) {
  return call<Adapter>("dat_rsp_create", ia, [&](Adapter& adapter) {
    auto* endpoint = &adapter.get<Endpoint>(ep);
    DAT_RSP_HANDLE& result = required(rsp, 5);
    result = open_service_point(
                 adapter, {.kind = Kind::rsp, .qualifier = qualifier, .reserved = endpoint}, evd)
                 .handle();
    adapter.count(DCNT_IA_RSP_CREATE);
  });
}

bool is_own_or_wildcard(const Address& address, const Address& own) {
  Address wildcard;
  wildcard.v6.sin6_family = own.any.sa_family;
  return same_host(address, own) || same_host(address, wildcard);
}

DAT_RETURN csp_create(DAT_IA_HANDLE ia, DAT_COMM* comm, DAT_IA_ADDRESS_PTR address,
                      DAT_EVD_HANDLE evd, DAT_CSP_HANDLE* csp) {
  return call<Adapter>("dat_csp_create", ia, [&](Adapter& adapter) {
    const Address& own = adapter.limits().address;
    const DAT_COMM& wanted = required(comm, 2);
    const Address local = address_of(address, 3);
    DAT_CSP_HANDLE& result = required(csp, 5);
    require(wanted.domain == own.family() && wanted.type == SOCK_STREAM &&
                (wanted.protocol == 0 || wanted.protocol == IPPROTO_TCP),
            failure(DAT_COMM_NOT_SUPPORTED));
    require(is_own_or_wildcard(local, own),
            failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE));
    std::optional<cm::Qualifier> port;
    if (local.port() != 0) port = local.port();
    result =
        open_service_point(adapter, {.kind = Kind::csp, .qualifier = port, .comm = wanted}, evd)
            .handle();
  });
}

DAT_RETURN psp_query(DAT_PSP_HANDLE psp, DAT_PSP_PARAM_MASK mask, DAT_PSP_PARAM* parameters) {
  return call_as<ServicePoint>(
      Kind::psp, DAT_INVALID_HANDLE_PSP, "dat_psp_query", psp, [&](ServicePoint& point) {
        query_output(bits(mask), DAT_PSP_FIELD_ALL, parameters) = point.query_public();
      });
}

DAT_RETURN rsp_query(DAT_RSP_HANDLE rsp, DAT_RSP_PARAM_MASK mask, DAT_RSP_PARAM* parameters) {
  return call_as<ServicePoint>(
      Kind::rsp, DAT_INVALID_HANDLE_RSP, "dat_rsp_query", rsp, [&](ServicePoint& point) {
        query_output(bits(mask), DAT_RSP_FIELD_ALL, parameters) = point.query_reserved();
      });
}

DAT_RETURN csp_query(DAT_CSP_HANDLE csp, DAT_CSP_PARAM_MASK mask, DAT_CSP_PARAM* parameters) {
  return call_as<ServicePoint>(
      Kind::csp, DAT_INVALID_HANDLE_CSP, "dat_csp_query", csp, [&](ServicePoint& point) {
        query_output(bits(mask), DAT_CSP_FIELD_ALL, parameters) = point.query_common();
      });
}

template <Kind kKind, DAT_RETURN_SUBTYPE kBad>
DAT_RETURN service_point_free(DAT_HANDLE handle) {
  return call_as<ServicePoint>(kKind, kBad, "freeing a service point", handle,
                               [](ServicePoint& point) {
                                 if (kKind == Kind::psp) point.adapter().count(DCNT_IA_PSP_FREE);
                                 if (kKind == Kind::rsp) point.adapter().count(DCNT_IA_RSP_FREE);
                                 destroy(point);
                               });
}

DAT_RETURN cr_query(DAT_CR_HANDLE cr, DAT_CR_PARAM_MASK mask, DAT_CR_PARAM* parameters) {
  return call<ConnectionRequest>("dat_cr_query", cr, [&](ConnectionRequest& request) {
    query_output(bits(mask), DAT_CR_FIELD_ALL, parameters) = request.query();
  });
}

DAT_RETURN cr_accept(DAT_CR_HANDLE cr, DAT_EP_HANDLE ep, DAT_COUNT size, void* data) {
  return call<ConnectionRequest>("dat_cr_accept", cr, [&](ConnectionRequest& request) {
    auto* endpoint = request.get_unless_null<Endpoint>(ep);
    request.accept(endpoint, private_data_of(request, size, data, 3));
    destroy(request);
  });
}

DAT_RETURN cr_reject(DAT_CR_HANDLE cr, DAT_COUNT size, void* data) {
  return call<ConnectionRequest>("dat_cr_reject", cr, [&](ConnectionRequest& request) {
    request.reject(private_data_of(request, size, data, 2));
    destroy(request);
  });
}

DAT_RETURN cr_handoff(DAT_CR_HANDLE cr, DAT_CONN_QUAL qualifier) {
  return call<ConnectionRequest>("dat_cr_handoff", cr, [&](ConnectionRequest& request) {
    request.hand_off(qualifier);
    destroy(request);
  });
}

}  // namespace

void add_connection_calls(DAT_PROVIDER& table) {
  table.ep_connect_func = ep_connect;
  table.ep_common_connect_func = ep_common_connect;
  table.ep_dup_connect_func = ep_dup_connect;
  table.ep_disconnect_func = ep_disconnect;
  table.psp_create_func = psp_create;
  table.psp_create_any_func = psp_create_any;
  table.psp_query_func = psp_query;
  table.psp_free_func = service_point_free<Kind::psp, DAT_INVALID_HANDLE_PSP>;
  table.rsp_create_func = rsp_create;
  table.rsp_query_func = rsp_query;
  table.rsp_free_func = service_point_free<Kind::rsp, DAT_INVALID_HANDLE_RSP>;
  table.csp_create_func = csp_create;
  table.csp_query_func = csp_query;
  table.csp_free_func = service_point_free<Kind::csp, DAT_INVALID_HANDLE_CSP>;
  table.cr_query_func = cr_query;
  table.cr_accept_func = cr_accept;
  table.cr_reject_func = cr_reject;
  table.cr_handoff_func = cr_handoff;
}

}  // namespace dapple::api
