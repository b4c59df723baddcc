// Shared receive queues.
#include <set>

#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(shared_queues, *needs(Need::shared_queues))

constexpr std::size_t kSlot = 128;

// A queue whose receives are posted before any endpoint exists.
struct Server {
  explicit Server(DAT_COUNT depth = 16, unsigned posted = 16) : queue(node.shared_queue(depth)) {
    for (unsigned i = 0; i < posted; ++i) ok(post(i));
  }

  [[nodiscard]] DAT_RETURN post(unsigned slot) const {
    return post_shared(queue, slots.part(slot * kSlot, kSlot), slot);
  }

  struct Connection {
    Endpoint near;
    Endpoint far;
  };
  [[nodiscard]] Connection connect() const {
    const Connection ends{node.sibling(evds, rc_attributes(), queue), client.endpoint()};
    join(ends.far, ends.near, listener);
    return ends;
  }

  // Gives the slot that the message landed in.
  unsigned deliver(const Connection& connection, Where where = {}) const {
    ok(connection.far.send(message.all(), 1), where);
    const Event event = expect_event(evds.receives, DAT_DTO_COMPLETION_EVENT, where);
    equal(event.dto().status, DAT_DTO_SUCCESS, where);
    equal(event.dto().ep_handle, connection.near.handle, where);
    equal(event.length(), message.size, where);
    check(holds(slots.bytes(event.cookie() * kSlot, message.size), 1), "wrong data", where);
    clear(slots.bytes(event.cookie() * kSlot, kSlot));
    expect_success(connection.far.requests, 1, where);
    return static_cast<unsigned>(event.cookie());
  }

  [[nodiscard]] DAT_SRQ_PARAM query() const {
    DAT_SRQ_PARAM parameters{};
    ok(dat_srq_query(queue, DAT_SRQ_FIELD_ALL, &parameters));
    return parameters;
  }

  Node node;
  Node client;
  DAT_SRQ_HANDLE queue;
  Buffer slots = node.buffer(256 * kSlot);
  Buffer message = client.patterned(50, 1);
  Endpoint evds = node.dispatchers();
  Listener listener = node.listen();
};

BOOST_AUTO_TEST_CASE(a_query_gives_true_values) {
  const Server server(16, 10);
  const DAT_SRQ_PARAM parameters = server.query();
  equal(parameters.ia_handle, server.node.ia);
  equal(parameters.pz_handle, server.node.pz);
  equal(parameters.srq_state, DAT_SRQ_STATE_OPERATIONAL);
  check(parameters.max_recv_dtos >= 16 && parameters.max_recv_iov >= kSegments);
  equal(parameters.low_watermark, DAT_SRQ_LW_DEFAULT);
  equal(parameters.available_dto_count, 10);
  equal(parameters.outstanding_dto_count, 10);

  const auto connection = server.connect();
  equal(connection.near.query().srq_handle, server.queue);
  server.deliver(connection);
  equal(server.query().available_dto_count, 9);
  equal(server.query().outstanding_dto_count, 9);
  DAT_COUNT allocated = -1;
  ok(dat_ep_recv_query(connection.near.handle, &allocated, nullptr));
  equal(allocated, 0);
}

BOOST_AUTO_TEST_CASE(an_empty_segment_takes_no_data) {
  const Server server(16, 0);
  const Buffer& slots = server.slots;
  ok(post_shared(server.queue, {slots.segment(0, 0), slots.segment(3 * kSlot, kSlot)}, 3));
  equal(server.deliver(server.connect()), 3U);
}

BOOST_AUTO_TEST_CASE(calls_check_their_arguments) {
  Server server;
  Node& node = server.node;
  DAT_SRQ_HANDLE queue = nullptr;
  DAT_SRQ_ATTR attributes{0, 1, 0};
  fails(dat_srq_create(node.ia, node.pz, &attributes, &queue), DAT_INVALID_PARAMETER);
  fails(dat_srq_create(node.ia, node.pz, nullptr, &queue), DAT_INVALID_PARAMETER);
  fails(dat_srq_query(server.queue, DAT_SRQ_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
  fails(dat_srq_set_lw(server.queue, 100'000), DAT_INVALID_PARAMETER);
  fails(dat_srq_resize(server.queue, -1), DAT_INVALID_PARAMETER);

  queue = node.shared_queue();
  const Buffer foreign = node.register_memory(node.memory(8), kAllRights, node.zone());
  fails(post_shared(queue, foreign.all(), 1), DAT_PROTECTION_VIOLATION);
  fails(post_shared(queue, server.slots.part(1, server.slots.size), 1), DAT_INVALID_PARAMETER);
  fails(post_shared(queue, node.buffer(8, DAT_MEM_PRIV_LOCAL_READ_FLAG).all(), 1),
        DAT_PRIVILEGES_VIOLATION);
  const Endpoint endpoint = node.endpoint(rc_attributes(), queue);
  check(endpoint.receive({}, 1) != DAT_SUCCESS);
  fails(dat_srq_free(queue), DAT_INVALID_STATE);
  ok(dat_ep_free(endpoint.handle));
  ok(dat_srq_free(queue));
}

BOOST_AUTO_TEST_CASE(connections_share_an_exactly_full_queue) {
  const Server server(4, 0);
  const auto depth = static_cast<unsigned>(server.query().max_recv_dtos);
  for (unsigned i = 0; i < depth; ++i) ok(server.post(i));
  fails(server.post(depth), DAT_INSUFFICIENT_RESOURCES);
  const Server::Connection connections[] = {server.connect(), server.connect(), server.connect()};
  for (unsigned i = 0; i < 30; ++i) ok(server.post(server.deliver(connections[i % 3])));
}

BOOST_AUTO_TEST_CASE(senders_wait_for_an_empty_queue_to_be_refilled, *needs(Need::waiting_sends)) {
  const Server server(16, 0);
  const Server::Connection connections[] = {server.connect(), server.connect(), server.connect()};
  for (const auto& connection : connections) ok(connection.far.send(server.message.all(), 1));
  expect_quiet(server.evds.receives);
  std::set<DAT_EP_HANDLE> served;
  for (unsigned i = 0; i < 3; ++i) {
    ok(server.post(i));
    served.insert(expect_success(server.evds.receives, i).dto().ep_handle);
  }
  equal(served.size(), 3);
}

BOOST_AUTO_TEST_CASE(retiring_endpoints_loses_no_buffer) {
  const Server server;
  std::set<unsigned> used;
  for (int round = 0; round < 6; ++round) {
    const auto connection = server.connect();
    used.insert(server.deliver(connection));
    if (round % 3 != 2) {
      ok((round % 3 == 0 ? connection.near : connection.far).disconnect());
      expect_event(server.evds.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
      // Stock's programs wait for this before they free an endpoint that has an SRQ.
      const Event retired = expect_event(server.node.async, DAT_ASYNC_ERROR_EP_BROKEN);
      equal(retired.async().dat_handle, connection.near.handle);
    }
    ok(dat_ep_free(connection.near.handle));
  }
  expect_quiet(server.evds.receives);
  equal(server.query().available_dto_count, 10);
  const auto last = server.connect();
  for (int i = 0; i < 10; ++i) used.insert(server.deliver(last));
  equal(used.size(), 16);
}

BOOST_AUTO_TEST_CASE(a_buffer_in_mid_message_comes_back_when_its_endpoint_is_freed) {
  Server server(16, 0);
  const Buffer large = server.client.patterned(2 * kMiB, 1);
  const Buffer inbox = server.node.buffer(large.size);
  for (unsigned i = 0; i < 4; ++i) ok(post_shared(server.queue, inbox.all(), i));
  const auto connection = server.connect();
  for (unsigned i = 0; i < 4; ++i) ok(connection.far.send(large.all(), i));
  eventually([&] { return peek(inbox.data[0]) != 0; });
  ok(dat_ep_free(connection.near.handle));
  int returned = 0;
  while (wait_for(server.evds.receives, 50ms)) ++returned;
  equal(returned + server.query().available_dto_count, 4);
}

BOOST_AUTO_TEST_CASE(a_resize_keeps_posted_receives) {
  const Server server;
  const auto connection = server.connect();
  fails(dat_srq_resize(server.queue, 4), DAT_INVALID_STATE);
  ok(dat_srq_resize(server.queue, 100));
  check(server.query().max_recv_dtos >= 100);
  for (unsigned i = 16; i < 100; ++i) ok(server.post(i));
  std::set<unsigned> used;
  for (int i = 0; i < 100; ++i) used.insert(server.deliver(connection));
  equal(used.size(), 100);
}

BOOST_AUTO_TEST_CASE(the_low_watermark_fires_once_for_each_setting) {
  const Server server;
  const auto connection = server.connect();
  const auto expect_low = [&](Where where = {}) {
    const Event event = next_event(server.node.async, where);
    equal(event.async().dat_handle, server.queue, where);
    equal(event.async().reason, DAT_SRQ_LOW_WATERMARK_EVENT, where);
  };
  for (const DAT_COUNT mark : {14, 10}) {
    ok(dat_srq_set_lw(server.queue, mark));
    equal(server.query().low_watermark, mark);
    while (server.query().available_dto_count > mark) server.deliver(connection);
    expect_quiet(server.node.async);
    server.deliver(connection);
    expect_low();
    server.deliver(connection);
    expect_quiet(server.node.async);
  }
  ok(dat_srq_set_lw(server.queue, 12));
  expect_low();
}

BOOST_AUTO_TEST_CASE(high_watermarks_warn_and_then_break) {
  const Server server;
  const auto connection = server.connect();
  DAT_EP_HANDLE ep = connection.near.handle;
  fails(dat_ep_set_watermark(ep, -5, DAT_WATERMARK_INFINITE), DAT_INVALID_PARAMETER);
  ok(dat_ep_set_watermark(ep, 8, DAT_WATERMARK_INFINITE));
  equal(connection.near.query().ep_attr.srq_soft_hw, 8);
  server.deliver(connection);
  expect_quiet(server.node.async);

  // Without an SRQ, every posted receive counts as the endpoint's.
  const Pair pair;
  for (unsigned i = 0; i < 3; ++i) ok(pair.a.receive({}, i));
  ok(dat_ep_set_watermark(pair.a.handle, 2, DAT_WATERMARK_INFINITE));
  const Event warning = next_event(pair.left.async);
  equal(warning.async().dat_handle, pair.a.handle);
  equal(warning.async().reason, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
  ok(dat_ep_set_watermark(pair.a.handle, DAT_WATERMARK_INFINITE, 2));
  expect_event(pair.a.connection, DAT_CONNECTION_EVENT_BROKEN);
}

BOOST_AUTO_TEST_CASE(immediate_data_arrives_through_the_queue, *needs(Need::immediate_data)) {
  Server server;
  const auto connection = server.connect();
  const Buffer target = server.node.buffer(50);
  ok(connection.far.write_immediate(server.message.all(), target.remote(), 11, 1));
  ok(connection.far.send_immediate(server.message.all(), 12, 2));
  for (const unsigned value : {11U, 12U}) {
    const Event event = expect_success(server.evds.receives, value - 11);
    equal(event.length(), 50);
    equal(event.extension().val.immed.data, value);
  }
  check(holds(target.bytes(), 1) && holds(server.slots.bytes(kSlot, 50), 1));
  equal(server.query().available_dto_count, 14);
}

BOOST_AUTO_TEST_CASE(datagram_endpoints_share_a_queue_that_outlives_them, *needs(Need::datagrams)) {
  const Server server;
  const Endpoint sender = server.client.endpoint(ud_attributes());
  for (unsigned i = 0; i < 3; ++i) {
    const Endpoint receiver = server.node.sibling(server.evds, ud_attributes(), server.queue);
    ok(sender.send_to(sender.import_address(receiver.export_address()), server.message.all(), i));
    const Event event = expect_success(server.evds.receives, i);
    equal(event.dto().ep_handle, receiver.handle);
    equal(event.length(), DAPPLE_UD_HEADER_SIZE + 50);
    check(holds(server.slots.bytes(i * kSlot + DAPPLE_UD_HEADER_SIZE, 50), 1));
    equal(dapple_ud_sender(&event).qpn, receiver.import_address(sender.export_address()).qpn);
    ok(dat_ep_free(receiver.handle));
  }
  equal(server.query().available_dto_count, 13);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
