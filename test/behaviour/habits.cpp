// What MPI libraries and stock's programs do, whether or not DAT allows it.
#include <cstring>
#include <memory>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(habits)

BOOST_AUTO_TEST_CASE(addresses_are_cut_to_their_size_and_their_port_is_overwritten) {
  Node client;
  Node server;
  const Listener listener = server.listen();
  Contact contact = listener.contact;
  contact.address.sin6_port = 0xabcd;
  // Exactly as long as the address, so that AddressSanitizer sees any read past it.
  const std::size_t size = contact.address.sin6_family == AF_INET ? 16 : sizeof contact.address;
  std::vector<char> carried(size);
  std::memcpy(carried.data(), &contact.address, size);
  const Endpoint active = client.endpoint();
  ok(dat_ep_connect(active.handle, reinterpret_cast<sockaddr*>(carried.data()), contact.qualifier,
                    DAT_TIMEOUT_INFINITE, 0, nullptr, DAT_QOS_BEST_EFFORT,
                    DAT_CONNECT_DEFAULT_FLAG));
  carried = std::vector<char>();
  ok(server.endpoint().accept(listener.next_request()));
  active.expect_established();
}

BOOST_AUTO_TEST_CASE(qualifiers_are_made_from_large_process_ids) {
  const Node node;
  for (const DAT_CONN_QUAL high : {0x1'0000ULL, 0x3f'0000ULL, 0x1234'5678'0000ULL}) {
    const Listener listener = node.listen_at(high + node.free_qualifier());
    const Endpoint active = node.endpoint();
    ok(active.connect(listener.contact));
    const Event event = expect_event(listener.requests, DAT_CONNECTION_REQUEST_EVENT);
    equal(event.request().conn_qual, listener.contact.qualifier);
    ok(node.endpoint().accept(event.request().cr_handle));
    active.expect_established();
  }
}

BOOST_AUTO_TEST_CASE(attributes_and_outputs_are_null) {
  Node node;
  ok(dat_ia_query(node.ia, nullptr, 0, nullptr, 0, nullptr));
  Endpoint first = node.dispatchers();
  ok(dat_ep_create(node.ia, node.pz, first.receives, first.requests, first.connection, nullptr,
                   &first.handle));
  const DAT_EP_ATTR defaults = first.query().ep_attr;
  check(defaults.max_request_dtos >= 16 && defaults.max_recv_dtos >= 16);
  check(defaults.max_request_iov >= kSegments && defaults.max_recv_iov >= kSegments);
  check(defaults.max_rdma_read_in >= 4 && defaults.max_rdma_read_out >= 4);
  const Endpoint second = node.endpoint(defaults);
  join(first, second, node.listen());
  ok(dat_ep_get_status(first.handle, nullptr, nullptr, nullptr));
  DAT_LMR_HANDLE lmr = nullptr;
  ok(create_lmr(node.ia, node.pz, node.memory(64).data(), 64, &lmr));

  ok(second.receive({}, 1));
  ok(first.send({}, 2));
  Event event;
  ok(dat_evd_wait(second.receives, timeout_of(kPatience), 1, &event, nullptr));
  equal(event.cookie(), 1);
}

BOOST_AUTO_TEST_CASE(queues_are_fifty_thousand_long) {
  Node node;
  const Endpoint evds = node.dispatchers(50'000);
  const DAT_COUNT depth = std::min(50'000, traits().adapter.max_dto_per_ep);
  check(depth == 50'000 || !traits().soft());
  const Endpoint deep = node.sibling(evds, rc_attributes(depth));
  const Endpoint other = node.endpoint();
  join(deep, other, node.listen(50'000));
  expect_delivery(node, other, node, deep);
  const auto granted = static_cast<unsigned>(deep.query().ep_attr.max_recv_dtos);
  check(granted >= static_cast<unsigned>(depth));
  for (unsigned i = 0; i < granted; ++i) ok(deep.receive({}, i));
  ok(deep.disconnect());
  expect_ending(deep.connection);
  for (unsigned i = 0; i < granted; ++i) require(dequeue(deep.receives).value().cookie() == i);
}

BOOST_AUTO_TEST_CASE(limits_are_declared_as_zero_and_then_exceeded) {
  DAT_EP_ATTR attributes = rc_attributes();
  attributes.max_rdma_read_iov = attributes.max_rdma_write_iov = 0;
  attributes.max_message_size = 0;
  attributes.max_rdma_size = 1024;
  Pair pair(attributes);
  const Buffer source = pair.left.patterned(100'000, 1);
  const Buffer target = pair.right.buffer(source.size);
  const Buffer copy = pair.left.buffer(source.size);
  ok(pair.a.write({source.segment(0, 10), source.segment(10, 99'990)}, target.remote(), 1));
  ok(pair.a.read({copy.segment(0, 10), copy.segment(10, 99'990)}, target.remote(), 2));
  expect_success(pair.a.requests, 1);
  expect_success(pair.a.requests, 2);
  check(holds(copy.bytes(), 1));
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
}

BOOST_AUTO_TEST_CASE(the_unsignalled_and_suppress_flags_are_mixed) {
  constexpr unsigned kUnsignalled = DAT_COMPLETION_UNSIGNALLED_FLAG;
  for (const DAT_COMPLETION_FLAGS declared :
       {DAT_COMPLETION_DEFAULT_FLAG, DAT_COMPLETION_UNSIGNALLED_FLAG,
        DAT_COMPLETION_SUPPRESS_FLAG}) {
    DAT_EP_ATTR attributes = rc_attributes();
    attributes.request_completion_flags = declared;
    const Pair pair(attributes);
    for (unsigned i = 0; i < 4; ++i) ok(pair.b.receive({}, i));
    ok(pair.a.send({}, 0, kSuppress));
    ok(pair.a.send({}, 1, kSuppress | kUnsignalled));
    ok(pair.a.send({}, 2, kUnsignalled));
    ok(pair.a.send({}, 3));
    for (unsigned i = 0; i < 4; ++i) expect_success(pair.b.receives, i);
    equal(poll_event(pair.a.requests).cookie(), 2);
    equal(poll_event(pair.a.requests).cookie(), 3);
  }
}

BOOST_AUTO_TEST_CASE(events_are_only_ever_dequeued) {
  Node client;
  Node server;
  const Listener listener = server.listen();
  const Endpoint a = client.endpoint();
  const Endpoint b = server.endpoint();
  ok(a.connect(listener.contact));
  ok(b.accept(poll_event(listener.requests).request().cr_handle));
  for (const Endpoint& side : {a, b}) {
    equal(poll_event(side.connection).number(), DAT_CONNECTION_EVENT_ESTABLISHED);
  }
  const Buffer source = client.patterned(256 * kKiB, 1);
  const Buffer target = server.buffer(source.size);
  ok(b.receive(target.all(), 1));
  ok(a.send(source.all(), 2));
  equal(poll_event(a.requests).cookie(), 2);
  equal(poll_event(b.receives).cookie(), 1);
  check(holds(target.bytes(), 1));
  ok(a.disconnect());
  for (const Endpoint& side : {a, b}) {
    equal(poll_event(side.connection).number(), DAT_CONNECTION_EVENT_DISCONNECTED);
  }
}

BOOST_AUTO_TEST_CASE(a_request_is_answered_from_its_own_private_data) {
  const Node node;
  const Listener listener = node.listen();
  const Endpoint active = node.endpoint();
  ok(active.connect(listener.contact, "ping"));
  DAT_CR_HANDLE request = listener.next_request();
  DAT_CR_PARAM asked{};
  ok(dat_cr_query(request, static_cast<DAT_CR_PARAM_MASK>(DAT_CSP_FIELD_ALL), &asked));
  static_cast<char*>(asked.private_data)[1] = 'o';
  ok(dat_cr_accept(request, node.endpoint().handle, 4, asked.private_data));
  check(same_private_data(active.expect_established().private_data(), "pong"));
}

BOOST_AUTO_TEST_CASE(sends_come_from_memory_registered_for_local_write_only) {
  Pair pair;
  const Buffer source = pair.left.buffer(4096, DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
  ok(pair.b.receive(pair.right.buffer(4096).all(), 1));
  ok(pair.a.send(source.all(), 2));
  equal(expect_success(pair.b.receives, 1).length(), 4096);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
