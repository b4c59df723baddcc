// Endpoints, and the life of an RC connection.
#include <future>
#include <thread>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(connections)

std::string data_of_size(std::size_t size, std::uint64_t seed) {
  std::vector<std::uint8_t> bytes(size);
  fill(Bytes(bytes), seed);
  return {bytes.begin(), bytes.end()};
}

// A listener, and an endpoint on each side that is yet to connect.
struct Strangers {
  Node left;
  Node right;
  Listener listener = right.listen();
  Endpoint a = left.endpoint();
  Endpoint b = right.endpoint();
  std::size_t most = static_cast<std::size_t>(provider_attributes(left.ia).max_private_data_size);
};

BOOST_AUTO_TEST_CASE(a_new_endpoint_reports_what_it_was_given) {
  const Node node;
  const Endpoint endpoint = node.endpoint();
  const DAT_EP_PARAM parameters = endpoint.query();
  equal(parameters.ia_handle, node.ia);
  equal(parameters.pz_handle, node.pz);
  equal(parameters.ep_state, DAT_EP_STATE_UNCONNECTED);
  equal(parameters.recv_evd_handle, endpoint.receives);
  equal(parameters.request_evd_handle, endpoint.requests);
  equal(parameters.connect_evd_handle, endpoint.connection);
  equal(parameters.srq_handle, nullptr);
  check(parameters.ep_attr.max_recv_dtos >= kDepth && parameters.ep_attr.max_recv_iov >= kSegments);
  check(same_host(parameters.local_ia_address_ptr, node.contact(0).pointer()));
  fails(dat_ep_query(endpoint.handle, DAT_EP_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);

  fails(endpoint.send({}, 1), DAT_INVALID_STATE);
  fails(endpoint.write({}, {}, 1), DAT_INVALID_STATE);
  fails(endpoint.read({}, {}, 1), DAT_INVALID_STATE);
  fails(endpoint.disconnect(), DAT_INVALID_STATE);
}

BOOST_AUTO_TEST_CASE(creation_checks_its_arguments) {
  const Node node;
  const Endpoint evds = node.dispatchers();
  DAT_EP_HANDLE ep = nullptr;
  const auto create = [&](const Endpoint& on, const DAT_EP_ATTR& attributes) {
    return dat_ep_create(node.ia, node.pz, on.receives, on.requests, on.connection, &attributes,
                         &ep);
  };
  fails(create({nullptr, evds.connection, evds.requests, evds.connection}, rc_attributes()),
        DAT_INVALID_HANDLE);
  fails(create({nullptr, evds.receives, evds.requests, evds.receives}, rc_attributes()),
        DAT_INVALID_HANDLE);
  fails(create(evds, rc_attributes(-1)), DAT_INVALID_PARAMETER);
  DAT_EP_ATTR wide = rc_attributes();
  wide.max_request_iov = 1'000'000;
  check(create(evds, wide) != DAT_SUCCESS);
  fails(dat_ep_create(node.ia, node.pz, evds.receives, evds.requests, evds.connection, nullptr,
                      nullptr),
        DAT_INVALID_PARAMETER);
}

BOOST_AUTO_TEST_CASE(private_data_of_every_size_arrives_both_ways) {
  Strangers peers;
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, std::size_t{68}, std::size_t{69},
                                 peers.most - 1, peers.most}) {
    if (size > peers.most) continue;
    const Endpoint a = peers.left.endpoint();
    const Endpoint b = peers.right.endpoint();
    ok(a.connect(peers.listener.contact, data_of_size(size, 1)));
    DAT_CR_HANDLE request = peers.listener.next_request();
    check(same_private_data(private_data_of(request), data_of_size(size, 1)));
    ok(b.accept(request, data_of_size(size, 2)));
    check(same_private_data(a.expect_established().private_data(), data_of_size(size, 2)));
    b.expect_established();
  }
}

BOOST_AUTO_TEST_CASE(too_much_private_data_is_refused_and_harms_nothing) {
  Strangers peers;
  std::string excess = data_of_size(peers.most + 1, 1);
  fails(peers.a.connect(peers.listener.contact, excess), DAT_INVALID_PARAMETER);
  ok(peers.a.connect(peers.listener.contact));
  DAT_CR_HANDLE request = peers.listener.next_request();
  fails(peers.b.accept(request, excess), DAT_INVALID_PARAMETER);
  fails(dat_cr_reject(request, static_cast<DAT_COUNT>(excess.size()), excess.data()),
        DAT_INVALID_PARAMETER);
  fails(dat_cr_accept(request, peers.b.handle, 8, nullptr), DAT_INVALID_PARAMETER);
  ok(peers.b.accept(request));
  peers.a.expect_established();
}

BOOST_AUTO_TEST_CASE(states_and_addresses_follow_the_handshake) {
  Strangers peers;
  Contact server = peers.listener.contact;
  Contact client = peers.left.contact(0);
  ok(peers.a.connect(server));
  const Event event = expect_event(peers.listener.requests, DAT_CONNECTION_REQUEST_EVENT);
  equal(event.request().sp_handle.psp_handle, peers.listener.psp);
  equal(event.request().conn_qual, server.qualifier);
  check(same_host(event.request().local_ia_address_ptr, server.pointer()));
  equal(peers.a.state(), DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
  fails(peers.a.connect(server), DAT_INVALID_STATE);
  fails(peers.a.send({}, 1), DAT_INVALID_STATE);

  DAT_CR_HANDLE request = event.request().cr_handle;
  DAT_CR_PARAM asked{};
  ok(dat_cr_query(request, DAT_CR_FIELD_ALL, &asked));
  check(same_host(asked.remote_ia_address_ptr, client.pointer()));
  equal(asked.local_ep_handle, nullptr);
  fails(dat_cr_query(request, DAT_CR_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
  ok(peers.b.accept(request));
  peers.a.expect_established();
  peers.b.expect_established();
  fails(dat_cr_query(request, DAT_CR_FIELD_ALL, &asked), DAT_INVALID_HANDLE);

  const DAT_EP_PARAM active = peers.a.query();
  const DAT_EP_PARAM passive = peers.b.query();
  equal(active.ep_state, DAT_EP_STATE_CONNECTED);
  equal(passive.ep_state, DAT_EP_STATE_CONNECTED);
  equal(active.remote_port_qual, server.qualifier);
  equal(passive.local_port_qual, server.qualifier);
  equal(passive.remote_port_qual, active.local_port_qual);
  check(same_host(active.remote_ia_address_ptr, server.pointer()));
  check(same_host(passive.remote_ia_address_ptr, client.pointer()));
  fails(dat_ep_reset(peers.a.handle), DAT_INVALID_STATE);

  ok(peers.left.endpoint().connect(server));
  fails(peers.b.accept(peers.listener.next_request()), DAT_INVALID_STATE);
}

BOOST_AUTO_TEST_CASE(a_connect_checks_its_arguments) {
  Strangers peers;
  Contact server = peers.listener.contact;
  const auto connect = [&](DAT_IA_ADDRESS_PTR address, DAT_COUNT size, DAT_QOS qos,
                           DAT_CONNECT_FLAGS flags) {
    return dat_ep_connect(peers.a.handle, address, server.qualifier, DAT_TIMEOUT_INFINITE, size,
                          nullptr, qos, flags);
  };
  constexpr DAT_QOS kPlain = DAT_QOS_BEST_EFFORT;
  sockaddr other_family{AF_UNIX, {}};
  fails(connect(&other_family, 0, kPlain, {}), DAT_INVALID_ADDRESS);
  check(connect(nullptr, 0, kPlain, {}) != DAT_SUCCESS);
  fails(connect(server.pointer(), 4, kPlain, {}), DAT_INVALID_PARAMETER);
  fails(connect(server.pointer(), -1, kPlain, {}), DAT_INVALID_PARAMETER);
  fails(connect(server.pointer(), 0, DAT_QOS_PREMIUM, {}), DAT_MODEL_NOT_SUPPORTED);
  fails(connect(server.pointer(), 0, kPlain, DAT_CONNECT_MULTIPATH_REQUIRED_FLAG),
        DAT_MODEL_NOT_SUPPORTED);
  join(peers.a, peers.b, peers.listener);
}

BOOST_AUTO_TEST_CASE(a_reject_carries_private_data_and_flushes_receives) {
  Strangers peers;
  std::string reason = data_of_size(peers.most, 3);
  ok(peers.a.receive({}, 1));
  ok(peers.a.connect(peers.listener.contact));
  DAT_CR_HANDLE request = peers.listener.next_request();
  ok(dat_cr_reject(request, static_cast<DAT_COUNT>(reason.size()), reason.data()));
  const Event event = expect_event(peers.a.connection, DAT_CONNECTION_EVENT_PEER_REJECTED);
  equal(event.connection().ep_handle, peers.a.handle);
  check(same_private_data(event.private_data(), reason));
  equal(peers.a.state(), DAT_EP_STATE_DISCONNECTED);
  expect_status(peers.a.receives, 1, DAT_DTO_ERR_FLUSHED);
  fails(dat_cr_reject(request, 0, nullptr), DAT_INVALID_HANDLE);

  ok(dat_ep_reset(peers.a.handle));
  join(peers.a, peers.b, peers.listener);
}

BOOST_AUTO_TEST_CASE(a_connect_to_nobody_is_refused) {
  const Node node;
  const Endpoint endpoint = node.endpoint();
  ok(endpoint.connect(node.contact(node.free_qualifier())));
  expect_event(endpoint.connection, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
  equal(endpoint.state(), DAT_EP_STATE_DISCONNECTED);
}

BOOST_AUTO_TEST_CASE(a_client_that_starts_just_before_its_server_gets_through) {
  Strangers peers;
  const Contact server = peers.right.contact(peers.right.free_qualifier());
  ok(peers.a.connect(server));
  std::this_thread::sleep_for(50ms);
  ok(peers.b.accept(peers.right.listen_at(server.qualifier).next_request()));
  peers.a.expect_established();
}

BOOST_AUTO_TEST_CASE(an_unanswered_connect_times_out_and_a_late_accept_fails) {
  Strangers peers;
  const auto start = Clock::now();
  ok(peers.a.connect(peers.listener.contact, {}, timeout_of(500ms)));
  DAT_CR_HANDLE request = peers.listener.next_request();
  expect_event(peers.a.connection, DAT_CONNECTION_EVENT_TIMED_OUT);
  check(Clock::now() - start >= 500ms);
  equal(peers.a.state(), DAT_EP_STATE_DISCONNECTED);

  ok(peers.b.accept(request));
  if (traits().remote_completion()) {
    expect_event(peers.b.connection, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
  } else {
    peers.b.expect_established();
    expect_ending(peers.b.connection);
  }
  expect_quiet(peers.a.connection);
}

BOOST_AUTO_TEST_CASE(a_pending_connect_can_be_abandoned) {
  Strangers peers;
  ok(peers.a.receive({}, 1));
  ok(peers.a.connect(peers.listener.contact));
  DAT_CR_HANDLE request = peers.listener.next_request();
  ok(peers.a.disconnect());
  expect_event(peers.a.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
  expect_status(peers.a.receives, 1, DAT_DTO_ERR_FLUSHED);
  ok(dat_cr_reject(request, 0, nullptr));
  expect_quiet(peers.a.connection);
}

BOOST_AUTO_TEST_CASE(receives_posted_before_connecting_work_and_the_acceptor_may_send_first) {
  Strangers peers;
  const Buffer left = peers.left.buffer(64);
  const Buffer right = peers.right.buffer(64);
  ok(peers.a.receive(left.all(), 1));
  ok(peers.b.receive(right.all(), 2));
  ok(peers.a.connect(peers.listener.contact));
  ok(peers.b.accept(peers.listener.next_request()));
  peers.b.expect_established();
  ok(peers.b.send(peers.right.patterned(64, 1).all(), 3));
  expect_success(peers.a.receives, 1);
  check(holds(left.bytes(), 1));
  peers.a.expect_established();
  expect_quiet(peers.b.receives);
  ok(peers.a.send(left.all(), 4));
  equal(expect_success(peers.b.receives, 2).length(), 64);
  check(holds(right.bytes(), 1));
}

BOOST_AUTO_TEST_CASE(each_side_hears_of_a_disconnect_once) {
  for (int round = 0; round < 6; ++round) {
    const Pair pair;
    const DAT_CLOSE_FLAGS flags = round < 3 ? DAT_CLOSE_ABRUPT_FLAG : DAT_CLOSE_GRACEFUL_FLAG;
    if (round % 3 != 0) ok(pair.a.disconnect(flags));
    if (round % 3 != 1) ok(pair.b.disconnect(flags));
    for (const Endpoint& side : {pair.a, pair.b}) {
      const Event event = expect_event(side.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
      equal(event.connection().ep_handle, side.handle);
      equal(side.state(), DAT_EP_STATE_DISCONNECTED);
      ok(side.disconnect(flags));
      expect_quiet(side.connection);
    }
  }
}

BOOST_AUTO_TEST_CASE(freeing_an_endpoint_disconnects_its_peer) {
  const Pair pair;
  ok(dat_ep_free(pair.a.handle));
  expect_event(pair.b.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
}

BOOST_AUTO_TEST_CASE(a_graceful_disconnect_first_completes_outstanding_requests) {
  Pair pair;
  const Buffer source = pair.left.patterned(256 * kKiB, 1);
  const Buffer target = pair.right.buffer(8 * source.size);
  for (unsigned i = 0; i < 8; ++i) ok(pair.b.receive(target.part(i * source.size, source.size), i));
  for (unsigned i = 0; i < 8; ++i) ok(pair.a.send(source.all(), i));
  ok(pair.a.disconnect(DAT_CLOSE_GRACEFUL_FLAG));
  expect_event(pair.a.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
  for (unsigned i = 0; i < 8; ++i) {
    expect_success(pair.a.requests, i);
    expect_success(pair.b.receives, i);
    check(holds(target.bytes(i * source.size, source.size), 1));
  }
  expect_event(pair.b.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
}

BOOST_AUTO_TEST_CASE(a_graceful_disconnect_waits_until_it_is_made_abrupt,
                     *needs(Need::waiting_sends)) {
  const Pair pair;
  ok(pair.a.send({}, 1));
  ok(pair.a.send({}, 2));
  ok(pair.a.disconnect(DAT_CLOSE_GRACEFUL_FLAG));
  equal(pair.a.state(), DAT_EP_STATE_DISCONNECT_PENDING);
  fails(pair.a.send({}, 3), DAT_INVALID_STATE);
  ok(pair.b.receive({}, 4));
  expect_success(pair.a.requests, 1);
  expect_quiet(pair.a.connection);
  ok(pair.a.disconnect());
  expect_status(pair.a.requests, 2, DAT_DTO_ERR_FLUSHED);
  expect_event(pair.a.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
}

BOOST_AUTO_TEST_CASE(reset_endpoints_connect_again) {
  Pair pair;
  for (int round = 0; round < 3; ++round) {
    ok(pair.a.receive({}, 1));
    ok(pair.b.disconnect());
    for (const Endpoint& side : {pair.a, pair.b}) {
      expect_event(side.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
      fails(side.connect(pair.listener.contact), DAT_INVALID_STATE);
      ok(dat_ep_reset(side.handle));
      equal(side.state(), DAT_EP_STATE_UNCONNECTED);
    }
    expect_status(pair.a.receives, 1, DAT_DTO_ERR_FLUSHED);
    ok(pair.b.receive({}, 2));
    ok(dat_ep_reset(pair.b.handle));  // of an unconnected endpoint: it keeps its receives
    join(pair.a, pair.b, pair.listener);
    ok(pair.a.send({}, 3, kSuppress));
    expect_success(pair.b.receives, 2);
    expect_delivery(pair.right, pair.b, pair.left, pair.a);
  }
}

BOOST_AUTO_TEST_CASE(each_connection_agrees_its_own_read_depth) {
  Node client;
  Node server;
  const Listener listener = server.listen();
  DAT_EP_ATTR attributes = rc_attributes();
  attributes.max_rdma_read_out = 4;
  const Endpoint reader = client.endpoint(attributes);
  for (const DAT_COUNT depth : {1, 4}) {
    attributes.max_rdma_read_in = depth;
    join(reader, server.endpoint(attributes), listener);
    // Soft-iWARP raises an acceptor's depth to what its requester asks for.
    const bool raised = traits().rdma_cm() && traits().iwarp();
    equal(reader.query().ep_attr.max_rdma_read_out, raised ? 4 : depth);
    ok(reader.disconnect());
    expect_event(reader.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    ok(dat_ep_reset(reader.handle));
  }
}

void play_slow_requester(const Channel& test) {
  const Node node;
  const Endpoint endpoint = node.endpoint();
  ok(endpoint.receive({}, 1));
  ok(endpoint.connect(test.hear<Contact>()));
  endpoint.expect_established();
  expect_success(endpoint.receives, 1);
  test.await();
}
const Role kSlowRequester{"slow requester", play_slow_requester};

// An accept that the requester, being stopped, has not confirmed.
struct UnconfirmedAccept {
  UnconfirmedAccept() {
    requester.tell(listener.contact);
    DAT_CR_HANDLE request = listener.next_request();
    requester.suspend();
    ok(acceptor.accept(request));
    equal(acceptor.state(), DAT_EP_STATE_COMPLETION_PENDING);
  }

  Node node;
  Listener listener = node.listen();
  Endpoint acceptor = node.endpoint();
  Peer requester{kSlowRequester};
};

BOOST_FIXTURE_TEST_CASE(an_acceptor_may_send_before_it_is_established, UnconfirmedAccept,
                        *needs(Need::remote_completion)) {
  ok(acceptor.send({}, 1));
  ok(acceptor.disconnect(DAT_CLOSE_GRACEFUL_FLAG));
  requester.resume();
  acceptor.expect_established();
  expect_success(acceptor.requests, 1);
  expect_event(acceptor.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
  requester.notify();
  requester.finish();
}

BOOST_FIXTURE_TEST_CASE(early_sends_are_bounded_and_a_failed_accept_flushes_them, UnconfirmedAccept,
                        *needs(Need::remote_completion)) {
  for (unsigned i = 0; i < kDepth; ++i) ok(acceptor.send({}, i));
  fails(acceptor.send({}, kDepth), DAT_INSUFFICIENT_RESOURCES);
  requester.kill();
  expect_event(acceptor.connection, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
  for (unsigned i = 0; i < kDepth; ++i) expect_status(acceptor.requests, i, DAT_DTO_ERR_FLUSHED);
}

// On verbs the adapter checks the key, and each driver has its own status for that.
BOOST_FIXTURE_TEST_CASE(an_early_send_never_reads_memory_that_was_freed, UnconfirmedAccept,
                        *needs(Need::soft_device)) {
  const Buffer source = node.patterned(8, 1);
  ok(acceptor.send(source.all(), 1));
  ok(dat_lmr_free(source.lmr));
  requester.resume();
  expect_status(acceptor.requests, 1, DAT_DTO_ERR_LOCAL_PROTECTION);
}

BOOST_AUTO_TEST_CASE(after_a_burst_of_connections_events_come_with_no_wait) {
  constexpr int kBurst = 24;
  const Node client;
  const Node server;
  const Listener listener = server.listen();
  const Endpoint actives = client.dispatchers();
  const Endpoint passives = server.dispatchers();
  std::vector<Endpoint> connected;
  for (int burst = 0; burst < 3; ++burst) {
    for (int i = 0; i < kBurst; ++i) {
      connected.push_back(client.sibling(actives, rc_attributes(1)));
      ok(connected.back().connect(listener.contact));
    }
    auto accepts = std::async(std::launch::async, [&] {
      for (int i = 0; i < kBurst; ++i) {
        ok(server.sibling(passives, rc_attributes(1)).accept(listener.next_request()));
      }
      for (int i = 0; i < kBurst; ++i)
        expect_event(passives.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    });
    for (int i = 0; i < kBurst; ++i)
      expect_event(actives.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    accepts.get();
  }
  const Endpoint late = client.endpoint();
  ok(late.connect(listener.contact));
  ok(server.endpoint().accept(poll_event(listener.requests).request().cr_handle));
  check(poll_event(late.connection).is(DAT_CONNECTION_EVENT_ESTABLISHED));
  ok(connected.front().disconnect());
  check(poll_event(passives.connection).is(DAT_CONNECTION_EVENT_DISCONNECTED));
}

BOOST_AUTO_TEST_CASE(a_duplicate_connect_reaches_the_same_listener) {
  Pair pair;
  const Endpoint a = pair.left.endpoint();
  const Endpoint b = pair.right.endpoint();
  const auto duplicate = [&](const Endpoint& of) {
    return dat_ep_dup_connect(a.handle, of.handle, DAT_TIMEOUT_INFINITE, 0, nullptr,
                              DAT_QOS_BEST_EFFORT);
  };
  fails(duplicate(pair.left.endpoint()), DAT_INVALID_STATE);
  fails(dat_ep_dup_connect(b.handle, pair.b.handle, DAT_TIMEOUT_INFINITE, 0, nullptr,
                           DAT_QOS_BEST_EFFORT),
        DAT_INVALID_PARAMETER);
  ok(duplicate(pair.a));
  ok(b.accept(pair.listener.next_request()));
  a.expect_established();
  b.expect_established();
  expect_delivery(pair.left, a, pair.right, b);
}

BOOST_AUTO_TEST_CASE(an_unconnected_endpoint_can_be_modified) {
  Strangers peers;
  const Endpoint before = peers.a;
  DAT_EP_PARAM wanted{};
  wanted.pz_handle = peers.left.pz = peers.left.zone();
  wanted.recv_evd_handle = peers.a.receives = peers.left.evd(DAT_EVD_DTO_FLAG);
  wanted.connect_evd_handle = peers.a.connection = peers.left.evd(DAT_EVD_CONNECTION_FLAG);
  wanted.ep_attr.max_recv_dtos = 200;
  ok(dat_ep_modify(peers.a.handle,
                   DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE |
                       DAT_EP_FIELD_CONNECT_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS,
                   &wanted));
  equal(peers.a.query().pz_handle, wanted.pz_handle);
  equal(peers.a.query().request_evd_handle, before.requests);
  ok(dat_evd_free(before.receives));
  fails(dat_ep_modify(peers.a.handle, DAT_EP_FIELD_IA_HANDLE, &wanted), DAT_INVALID_PARAMETER);
  fails(dat_ep_modify(peers.a.handle, DAT_EP_FIELD_PZ_HANDLE, nullptr), DAT_INVALID_PARAMETER);

  join(peers.a, peers.b, peers.listener);
  expect_delivery(peers.right, peers.b, peers.left, peers.a);
  for (unsigned i = 0; i < 200; ++i) ok(peers.a.receive({}, i));
  fails(dat_ep_modify(peers.a.handle, DAT_EP_FIELD_PZ_HANDLE, &wanted), DAT_INVALID_STATE);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
