// Public, reserved and common service points.
#include <set>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(service_points)

BOOST_AUTO_TEST_CASE(a_public_service_point_owns_its_qualifier) {
  const Node node;
  const Node other;
  const Listener listener = node.listen();
  const DAT_CONN_QUAL qualifier = listener.contact.qualifier;
  DAT_PSP_PARAM parameters{};
  ok(dat_psp_query(listener.psp, DAT_PSP_FIELD_ALL, &parameters));
  equal(parameters.ia_handle, node.ia);
  equal(parameters.conn_qual, qualifier);
  equal(parameters.evd_handle, listener.requests);
  equal(parameters.psp_flags, DAT_PSP_CONSUMER_FLAG);
  fails(dat_psp_query(listener.psp, DAT_PSP_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
  check(other.listen().contact.qualifier != qualifier);

  DAT_PSP_HANDLE psp = nullptr;
  constexpr DAT_PSP_FLAGS kFlags = DAT_PSP_CONSUMER_FLAG;
  fails(dat_psp_create(node.ia, qualifier, listener.requests, kFlags, &psp), DAT_CONN_QUAL_IN_USE);
  fails(dat_psp_create(other.ia, qualifier, other.evd(DAT_EVD_CR_FLAG), kFlags, &psp),
        DAT_CONN_QUAL_IN_USE);
  const DAT_CONN_QUAL unused = node.free_qualifier();
  fails(dat_psp_create(node.ia, unused, node.evd(DAT_EVD_DTO_FLAG), kFlags, &psp),
        DAT_INVALID_HANDLE);
  fails(dat_psp_create(node.ia, unused, listener.requests, kFlags, nullptr), DAT_INVALID_PARAMETER);
  fails(dat_psp_create_any(node.ia, nullptr, listener.requests, kFlags, &psp),
        DAT_INVALID_PARAMETER);
}

BOOST_AUTO_TEST_CASE(freeing_a_service_point_frees_its_qualifier_and_spares_its_connections) {
  Pair pair;
  const Endpoint late = pair.left.endpoint();
  ok(late.connect(pair.listener.contact));
  DAT_CR_HANDLE request = pair.listener.next_request();
  ok(dat_psp_free(pair.listener.psp));
  ok(pair.right.endpoint().accept(request));
  late.expect_established();
  expect_delivery(pair.left, pair.a, pair.right, pair.b);

  const Listener again = pair.right.listen_at(pair.listener.contact.qualifier);
  join(pair.left.endpoint(), pair.right.endpoint(), again);
}

BOOST_AUTO_TEST_CASE(an_outgoing_socket_does_not_block_its_qualifier, *needs(Need::soft_device)) {
  const Pair pair;
  const DAT_PORT_QUAL port = pair.a.query().local_port_qual;
  require(port > 1000);
  // A qualifier listens 1000 ports above itself.
  const Listener listener = pair.left.listen_at(port - 1000);
  join(pair.right.endpoint(), pair.left.endpoint(), listener);
}

BOOST_AUTO_TEST_CASE(a_full_dispatcher_holds_requests_back) {
  const Node client;
  const Node server;
  const Listener listener = server.listen(1);
  const Endpoint active = client.dispatchers();
  const Endpoint passive = server.dispatchers();
  constexpr std::size_t kCount = 12;
  for (std::size_t i = 0; i < kCount; ++i) ok(client.sibling(active).connect(listener.contact));
  for (int i = 0; i < 5; ++i) expect_quiet(active.connection);
  for (std::size_t i = 0; i < kCount; ++i) {
    ok(server.sibling(passive).accept(listener.next_request()));
  }
  std::set<DAT_EP_HANDLE> connected;
  for (std::size_t i = 0; i < kCount; ++i) {
    const Event event = expect_event(active.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    connected.insert(event.connection().ep_handle);
  }
  equal(connected.size(), kCount);
  expect_quiet(server.async);
}

BOOST_AUTO_TEST_CASE(the_provider_can_create_the_endpoint) {
  Node client;
  Node server;
  const Listener listener = server.listen(8, DAT_PSP_PROVIDER_FLAG);
  const Endpoint refused = client.endpoint();
  ok(refused.connect(listener.contact));
  DAT_CR_HANDLE request = listener.next_request();
  DAT_CR_PARAM asked{};
  ok(dat_cr_query(request, DAT_CR_FIELD_ALL, &asked));
  ok(dat_cr_reject(request, 0, nullptr));
  fails(dat_ep_free(asked.local_ep_handle), DAT_INVALID_HANDLE);
  expect_event(refused.connection, DAT_CONNECTION_EVENT_PEER_REJECTED);

  const Endpoint active = client.endpoint();
  ok(active.connect(listener.contact));
  request = listener.next_request();
  ok(dat_cr_query(request, DAT_CR_FIELD_ALL, &asked));
  Endpoint passive = server.dispatchers();
  passive.handle = asked.local_ep_handle;
  DAT_EP_PARAM wanted{};
  wanted.pz_handle = server.pz;
  wanted.recv_evd_handle = passive.receives;
  wanted.request_evd_handle = passive.requests;
  wanted.connect_evd_handle = passive.connection;
  ok(dat_ep_modify(passive.handle,
                   DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE |
                       DAT_EP_FIELD_REQUEST_EVD_HANDLE | DAT_EP_FIELD_CONNECT_EVD_HANDLE,
                   &wanted));
  equal(passive.state(), DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING);
  ok(dat_cr_accept(request, nullptr, 0, nullptr));
  active.expect_established();
  passive.expect_established();
  expect_delivery(client, active, server, passive);
}

BOOST_AUTO_TEST_CASE(a_reserved_service_point_serves_one_endpoint_once) {
  Node client;
  Node server;
  const Endpoint passive = server.endpoint();
  const Listener listener{nullptr, server.evd(DAT_EVD_CR_FLAG),
                          server.contact(server.free_qualifier())};
  const DAT_CONN_QUAL qualifier = listener.contact.qualifier;
  DAT_RSP_HANDLE rsp = nullptr;
  ok(dat_rsp_create(server.ia, qualifier, passive.handle, listener.requests, &rsp));
  ok(dat_rsp_free(rsp));
  equal(passive.state(), DAT_EP_STATE_UNCONNECTED);

  ok(dat_rsp_create(server.ia, qualifier, passive.handle, listener.requests, &rsp));
  equal(passive.state(), DAT_EP_STATE_RESERVED);
  DAT_RSP_PARAM parameters{};
  ok(dat_rsp_query(rsp, DAT_RSP_FIELD_ALL, &parameters));
  equal(parameters.ia_handle, server.ia);
  equal(parameters.conn_qual, qualifier);
  equal(parameters.evd_handle, listener.requests);
  equal(parameters.ep_handle, passive.handle);
  fails(dat_rsp_query(rsp, DAT_RSP_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
  DAT_RSP_HANDLE second = nullptr;
  fails(dat_rsp_create(server.ia, qualifier, server.endpoint().handle, listener.requests, &second),
        DAT_CONN_QUAL_IN_USE);
  fails(dat_rsp_create(server.ia, server.free_qualifier(), passive.handle, listener.requests,
                       &second),
        DAT_INVALID_STATE);
  fails(dat_ep_free(passive.handle), DAT_INVALID_STATE);

  const Endpoint active = client.endpoint();
  ok(active.connect(listener.contact));
  DAT_CR_HANDLE request = listener.next_request();
  equal(passive.state(), DAT_EP_STATE_PASSIVE_CONNECTION_PENDING);
  ok(dat_cr_accept(request, nullptr, 0, nullptr));
  active.expect_established();
  passive.expect_established();

  const Endpoint too_late = client.endpoint();
  ok(too_late.connect(listener.contact));
  expect_event(too_late.connection, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
  ok(dat_rsp_free(rsp));
  expect_delivery(client, active, server, passive);
}

BOOST_AUTO_TEST_CASE(a_request_can_be_handed_to_another_service_point) {
  Node client;
  Node server;
  const Listener first = server.listen();
  const Listener second = server.listen();
  const Endpoint active = client.endpoint();
  ok(active.connect(first.contact, "hello"));
  DAT_CR_HANDLE request = first.next_request();
  fails(dat_cr_handoff(request, server.free_qualifier()), DAT_INVALID_PARAMETER);
  ok(dat_cr_handoff(request, second.contact.qualifier));

  const Event event = expect_event(second.requests, DAT_CONNECTION_REQUEST_EVENT);
  equal(event.request().sp_handle.psp_handle, second.psp);
  equal(event.request().conn_qual, second.contact.qualifier);
  check(same_private_data(private_data_of(event.request().cr_handle), "hello"));
  const Endpoint passive = server.endpoint();
  ok(passive.accept(event.request().cr_handle));
  active.expect_established();
  passive.expect_established();
  expect_delivery(client, active, server, passive);
}

BOOST_AUTO_TEST_CASE(a_request_is_not_handed_to_an_endpoint_of_the_other_kind,
                     *needs(Need::datagrams)) {
  Node client;
  Node server;
  const Listener listener = server.listen();
  const DAT_CONN_QUAL qualifier = server.free_qualifier();
  const Endpoint reserved = server.endpoint(ud_attributes());
  DAT_RSP_HANDLE rsp = nullptr;
  ok(dat_rsp_create(server.ia, qualifier, reserved.handle, listener.requests, &rsp));
  const Endpoint active = client.endpoint();
  ok(active.connect(listener.contact));
  DAT_CR_HANDLE request = listener.next_request();
  fails(dat_cr_handoff(request, qualifier), DAT_INVALID_PARAMETER);
  equal(reserved.state(), DAT_EP_STATE_RESERVED);
  ok(server.endpoint().accept(request));
  active.expect_established();
}

BOOST_AUTO_TEST_CASE(a_common_service_point_listens_on_a_port) {
  Node client;
  Node server;
  Contact place = server.contact(0);
  place.address.sin6_port = htons(static_cast<std::uint16_t>(server.free_qualifier() + 1000));
  DAT_COMM comm{place.address.sin6_family, SOCK_STREAM, 0};
  DAT_EVD_HANDLE requests = server.evd(DAT_EVD_CR_FLAG);
  DAT_CSP_HANDLE csp = nullptr;
  ok(dat_csp_create(server.ia, &comm, place.pointer(), requests, &csp));
  DAT_HANDLE_TYPE type{};
  ok(dat_get_handle_type(csp, &type));
  equal(type, DAT_HANDLE_TYPE_CSP);
  DAT_CSP_PARAM parameters{};
  ok(dat_csp_query(csp, DAT_CSP_FIELD_ALL, &parameters));
  equal(parameters.ia_handle, server.ia);
  equal(parameters.evd_handle, requests);
  equal(parameters.comm->domain, comm.domain);
  check(same_host(parameters.address_ptr, place.pointer()));
  equal(reinterpret_cast<sockaddr_in*>(parameters.address_ptr)->sin_port, place.address.sin6_port);

  DAT_CSP_HANDLE second = nullptr;
  fails(dat_csp_create(server.ia, &comm, place.pointer(), requests, &second), DAT_PORT_IN_USE);
  DAT_COMM local_only{AF_UNIX, SOCK_STREAM, 0};
  fails(dat_csp_create(server.ia, &local_only, place.pointer(), requests, &second),
        DAT_COMM_NOT_SUPPORTED);

  const Endpoint active = client.endpoint();
  const Endpoint passive = server.endpoint();
  ok(dat_ep_common_connect(active.handle, place.pointer(), DAT_TIMEOUT_INFINITE, 0, nullptr));
  const Event event = expect_event(requests, DAT_CONNECTION_REQUEST_EVENT);
  equal(event.request().sp_handle.csp_handle, csp);
  ok(passive.accept(event.request().cr_handle));
  active.expect_established();
  passive.expect_established();
  fails(dat_ep_common_connect(active.handle, place.pointer(), DAT_TIMEOUT_INFINITE, 0, nullptr),
        DAT_INVALID_STATE);
  ok(dat_csp_free(csp));
  fails(dat_csp_free(csp), DAT_INVALID_HANDLE);
  expect_delivery(client, active, server, passive);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
