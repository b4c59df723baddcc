// XRC domains, queues and connections. They are views: closing their Node's adapter frees them.
#pragma once

#include "support/node.hpp"

namespace dapple::test {

struct XrcQueue {
  DAT_SRQ_HANDLE handle = nullptr;
  DAT_EVD_HANDLE evd = nullptr;
  DAT_UINT32 number = 0;

  [[nodiscard]] DAT_RETURN post(Segments local, std::uint64_t cookie) const {
    return post_shared(handle, std::move(local), cookie);
  }
  [[nodiscard]] DAT_SRQ_PARAM query(Where where = {}) const {
    DAT_SRQ_PARAM parameters{};
    ok(dat_srq_query(handle, DAT_SRQ_FIELD_ALL, &parameters), where);
    return parameters;
  }
};

struct XrcDomain {
  explicit XrcDomain(const Node& on, Where where = {}) : node(on) {
    ok(dapple_xrc_domain_create(node.pz, &handle), where);
  }

  // With a new EVD, unless it is given one.
  [[nodiscard]] XrcQueue queue(DAT_COUNT depth = kDepth, DAT_EVD_HANDLE evd = nullptr,
                               Where where = {}) const {
    const DAT_SRQ_ATTR attributes{depth, kSegments, DAT_SRQ_LW_DEFAULT};
    XrcQueue made{nullptr, evd != nullptr ? evd : node.evd(DAT_EVD_DTO_FLAG)};
    ok(dapple_xrc_srq_create(handle, made.evd, &attributes, &made.handle, &made.number), where);
    return made;
  }
  [[nodiscard]] Endpoint endpoint(const DAT_EP_ATTR& attributes = rc_attributes(),
                                  Where where = {}) const {
    Endpoint made{nullptr, nullptr, node.evd(kTransferEvents), node.evd(DAT_EVD_CONNECTION_FLAG)};
    ok(dapple_xrc_ep_create(handle, made.requests, made.connection, &attributes, &made.handle),
       where);
    return made;
  }

  const Node& node;
  DAPPLE_XRC_DOMAIN_HANDLE handle = nullptr;
};

// `near` is the server's end.
struct XrcConnection {
  Endpoint near;
  Endpoint far;
};

// Two adapters, with a domain each.
struct XrcHosts {
  [[nodiscard]] XrcConnection connect(const DAT_EP_ATTR& attributes = rc_attributes(),
                                      Where where = {}) const {
    const XrcConnection ends{domain.endpoint(attributes, where),
                             client_domain.endpoint(attributes, where)};
    join(ends.far, ends.near, listener, where);
    return ends;
  }

  Node server;
  Node client;
  XrcDomain domain{server};
  XrcDomain client_domain{client};
  Listener listener = server.listen();
};

inline DAT_RETURN xrc_send(const Endpoint& from, DAT_UINT32 number, const Segments& local,
                           std::uint64_t cookie, unsigned flags = 0,
                           const DAT_UINT32* immediate = nullptr) {
  return dapple_xrc_post_send(from.handle, number, static_cast<DAT_COUNT>(local.size()),
                              local.data(), as_cookie(cookie), immediate,
                              static_cast<DAT_COMPLETION_FLAGS>(flags));
}

}  // namespace dapple::test
