// XRC shared receive queues. Both ends of a connection are in this process, which the profile of
// XRC needs.
#include "support/xrc.hpp"

#include <cstdlib>
#include <map>
#include <set>

#include "support/skips.hpp"
#include "support/suite.hpp"

namespace dapple::test {

bool under_xrc_profile() {
  const char* profiles = std::getenv("DAPPLE_TEST_PROFILE");
  return profiles != nullptr && std::string_view(profiles).starts_with("xrc");
}

BOOST_AUTO_TEST_CASE(xrc_domains_exist_where_the_attribute_says_so) {
  const Node node;
  DAPPLE_XRC_DOMAIN_HANDLE domain = nullptr;
  const DAT_RETURN result = dapple_xrc_domain_create(node.pz, &domain);
  // Otherwise the other cases would all be skipped, and nobody would notice.
  if (adapter_under_test().find("cm=rdma") != std::string::npos) {
    check(!traits().has(DAPPLE_ATTR_XRC));
  } else if (traits().soft() || under_xrc_profile()) {
    check(traits().has(DAPPLE_ATTR_XRC));
  }
  if (traits().named.at(DAPPLE_ATTR_XRC) == "TRUE") {
    equal(result, DAT_SUCCESS);
  } else {
    fails(result, DAT_MODEL_NOT_SUPPORTED);
  }
}

BOOST_AUTO_TEST_SUITE(xrc, *needs(Need::xrc))

struct Hosts : XrcHosts {
  // Posts a receive, sends to it, and checks both completions and the data.
  void deliver(const XrcConnection& connection, const XrcQueue& queue, Where where = {}) const {
    clear(inbox.bytes());
    ok(queue.post(inbox.all(), 71), where);
    ok(xrc_send(connection.far, queue.number, message.all(), 72), where);
    equal(expect_success(queue.evd, 71, where).dto().ep_handle, connection.near.handle, where);
    expect_success(connection.far.requests, 72, where);
    check(holds(inbox.bytes(), 1), "wrong data", where);
  }
  void expect_refusal(const XrcConnection& connection, DAT_UINT32 number, Where where = {}) const {
    ok(xrc_send(connection.far, number, message.all(), 73), where);
    expect_status(connection.far.requests, 73, DAT_DTO_ERR_REMOTE_RESPONDER, where);
    expect_event(connection.far.connection, DAT_CONNECTION_EVENT_BROKEN, where);
    expect_ending(connection.near.connection, where);
  }

  Buffer message = client.patterned(50, 1);
  Buffer inbox = server.buffer(50);
};

BOOST_FIXTURE_TEST_CASE(one_connection_feeds_a_queue_for_each_size, Hosts) {
  const std::size_t sizes[] = {0, 1, 200, 5000, 40 * kKiB, 300 * kKiB};
  const Buffer source = client.patterned(300 * kKiB, 2);
  std::vector<std::pair<XrcQueue, Buffer>> classes;
  std::set<DAT_UINT32> numbers;
  // Before there is any connection.
  for (const std::size_t size : sizes) {
    const auto& [queue, target] = classes.emplace_back(domain.queue(), server.buffer(size + 1));
    ok(queue.post(target.all(), size));
    check(numbers.insert(queue.number).second && queue.number <= DAPPLE_XRC_MAX_SRQ_NUMBER);
  }
  const XrcConnection connection = connect();
  for (const auto& [queue, target] : classes) {
    const std::size_t size = target.size - 1;
    ok(xrc_send(connection.far, queue.number,
                {source.segment(0, size / 3), source.segment(size / 3, size - size / 3)}, size));
  }
  for (const auto& [queue, target] : classes) {
    const std::size_t size = target.size - 1;
    const Event event = expect_success(queue.evd, size);
    equal(event.number(), DAT_DTO_COMPLETION_EVENT);
    equal(event.operation(), DAT_DTO_RECEIVE);
    equal(event.dto().ep_handle, connection.near.handle);
    equal(event.length(), size);
    check(holds(target.bytes(0, size), 2) && untouched(target.bytes(size, 1)));
    equal(expect_success(connection.far.requests, size).operation(), DAT_DTO_SEND);
    check(!dequeue(queue.evd));
  }
}

BOOST_FIXTURE_TEST_CASE(a_completion_says_which_connection_it_came_by, Hosts) {
  const XrcConnection connections[] = {connect(), connect(), connect()};
  // A queue that is younger than a connection serves it too.
  const XrcQueue queues[] = {domain.queue(), domain.queue()};
  for (unsigned i = 0; i < 12; ++i) deliver(connections[i % 3], queues[i % 2]);
}

BOOST_FIXTURE_TEST_CASE(the_acceptor_sends_too_with_immediate_data_or_from_the_stack, Hosts) {
  const XrcQueue queue = client_domain.queue();
  const Buffer target = client.buffer(16);
  const XrcConnection connection = connect();
  std::array<std::uint8_t, 16> unregistered{};
  fill(unregistered, 3);
  const DAT_UINT32 immediate = 0x01020304;
  ok(xrc_send(connection.near, queue.number,
              {{reinterpret_cast<std::uintptr_t>(unregistered.data()), 16, 0}}, 1, 0, &immediate));
  clear(unregistered);
  ok(queue.post(target.all(), 2));
  const Event event = expect_success(queue.evd, 2);
  equal(event.dto().ep_handle, connection.far.handle);
  equal(event.operation(), DAT_IB_DTO_RECV_MSG_IMMED);
  equal(event.extension().val.immed.data, immediate);
  check(holds(target.bytes(), 3));
  expect_success(connection.near.requests, 1);
}

BOOST_FIXTURE_TEST_CASE(writes_reads_and_atomics_need_no_queue, Hosts) {
  const XrcConnection connection = connect();
  const Endpoint& far = connection.far;
  const Buffer copy = client.buffer(50);
  ok(far.write(message.all(), inbox.remote(), 1, kSuppress));
  ok(far.read(copy.all(), inbox.remote(), 2));
  expect_success(far.requests, 2);
  check(holds(copy.bytes(), 1));
  inbox.word() = 40;
  ok(far.fetch_add(copy.segment(0, 8), inbox.remote(0, 8), 2, 3));
  expect_success(far.requests, 3);
  equal(copy.word(), 40);
  equal(inbox.word(), 42);

  const Buffer foreign = server.register_memory(server.memory(50), kAllRights, server.zone());
  ok(far.write(message.all(), foreign.remote(), 4));
  expect_status(far.requests, 4, DAT_DTO_ERR_REMOTE_ACCESS);
  check(untouched(foreign.bytes()));
}

BOOST_FIXTURE_TEST_CASE(a_wrong_number_fails_the_send_and_touches_nothing, Hosts) {
  const XrcQueue own = domain.queue();
  const XrcQueue foreign = XrcDomain(server).queue();
  const XrcQueue freed = domain.queue();
  ok(dat_srq_free(freed.handle));
  const Buffer bait = server.buffer(50);
  ok(own.post(bait.all(), 1));
  ok(foreign.post(bait.all(), 2));
  const XrcConnection bystander = connect();
  // On verbs, the two before it are the queues that Dapple keeps for itself in each domain.
  const auto before = [&](DAT_UINT32 steps) {
    return (own.number - steps) & DAPPLE_XRC_MAX_SRQ_NUMBER;
  };
  for (const DAT_UINT32 number :
       {foreign.number, freed.number, DAPPLE_XRC_MAX_SRQ_NUMBER, before(1), before(2)}) {
    const XrcConnection connection = connect();
    expect_refusal(connection, number);
    ok(xrc_send(connection.far, own.number, message.all(), 3));
    expect_status(connection.far.requests, 3, DAT_DTO_ERR_FLUSHED);
  }
  for (const XrcQueue& queue : {own, foreign}) {
    equal(queue.query().available_dto_count, 1);
    check(!dequeue(queue.evd));
  }
  check(untouched(bait.bytes()));
  deliver(bystander, domain.queue());
}

BOOST_FIXTURE_TEST_CASE(sends_on_either_side_of_a_wrong_one_succeed_and_are_flushed, Hosts) {
  const XrcQueue queue = domain.queue();
  const XrcConnection connection = connect();
  ok(xrc_send(connection.far, queue.number, {}, 1));
  ok(xrc_send(connection.far, DAPPLE_XRC_MAX_SRQ_NUMBER, {}, 2));
  ok(xrc_send(connection.far, queue.number, {}, 3, kSuppress));
  expect_quiet(queue.evd);
  for (unsigned i = 0; i < 3; ++i) ok(queue.post({}, i));
  expect_success(connection.far.requests, 1);
  expect_status(connection.far.requests, 2, DAT_DTO_ERR_REMOTE_RESPONDER);
  expect_status(connection.far.requests, 3, DAT_DTO_ERR_FLUSHED);
  expect_success(queue.evd, 0);
  equal(queue.query().available_dto_count, 2);
}

BOOST_FIXTURE_TEST_CASE(a_long_message_fails_its_receive_and_only_its_connection, Hosts) {
  const XrcQueue queue = domain.queue();
  const XrcConnection connection = connect();
  const XrcConnection bystander = connect();
  ok(queue.post(inbox.part(0, 10), 1));
  expect_refusal(connection, queue.number);
  equal(expect_status(queue.evd, 1, DAT_DTO_ERR_LOCAL_LENGTH).dto().ep_handle,
        connection.near.handle);
  check(untouched(inbox.bytes(10, 40)));
  deliver(bystander, queue);
}

BOOST_FIXTURE_TEST_CASE(an_empty_queue_holds_up_only_the_connections_that_wait_for_it, Hosts) {
  const XrcQueue empty = domain.queue();
  const XrcQueue full = domain.queue();
  const XrcConnection waiting[] = {connect(), connect()};
  for (const XrcConnection& connection : waiting) {
    ok(xrc_send(connection.far, empty.number, {}, 1));
    ok(xrc_send(connection.far, full.number, {}, 2));
  }
  expect_quiet(empty.evd);
  deliver(connect(), full);
  std::set<DAT_EP_HANDLE> served;
  for (unsigned i = 0; i < 2; ++i) {
    ok(full.post({}, i));
    expect_quiet(full.evd);
    ok(empty.post({}, i));
    DAT_EP_HANDLE ep = expect_success(empty.evd, i).dto().ep_handle;
    equal(expect_success(full.evd, i).dto().ep_handle, ep);
    served.insert(ep);
  }
  equal(served.size(), 2);
}

BOOST_FIXTURE_TEST_CASE(streams_keep_their_order_through_queues_that_keep_running_dry, Hosts) {
  constexpr DAT_UINT32 kMessages = 60;
  DAT_EVD_HANDLE evd = server.evd(DAT_EVD_DTO_FLAG);
  const XrcQueue queues[] = {domain.queue(2, evd), domain.queue(1, evd), domain.queue(2, evd)};
  const auto queue_of = [](DAT_UINT32 index) { return (index + index / 4) % 3; };
  std::map<DAT_EP_HANDLE, DAT_UINT32> next;
  for (const XrcConnection& connection : {connect(), connect()}) {
    next[connection.near.handle] = 0;
    for (DAT_UINT32 i = 0; i < kMessages; ++i) {
      ok(xrc_send(connection.far, queues[queue_of(i)].number, message.all(), i, kSuppress, &i));
    }
  }
  expect_quiet(evd);
  for (const unsigned queue : {0, 0, 1, 2, 2}) ok(queues[queue].post(inbox.all(), queue));
  for (unsigned i = 0; i < 2 * kMessages; ++i) {
    const Event event = next_event(evd);
    equal(event.dto().status, DAT_DTO_SUCCESS);
    const DAT_UINT32 index = next.at(event.dto().ep_handle)++;
    equal(event.extension().val.immed.data, index);
    equal(event.cookie(), queue_of(index));
    ok(queues[queue_of(index)].post(inbox.all(), event.cookie()));
  }
}

BOOST_FIXTURE_TEST_CASE(a_queue_and_its_receives_outlive_every_connection, Hosts) {
  const XrcQueue queue = domain.queue();
  for (unsigned i = 0; i < 8; ++i) ok(queue.post({}, i));
  for (unsigned round = 0; round < 4; ++round) {
    const XrcConnection connection = connect();
    ok(xrc_send(connection.far, queue.number, {}, 1, kSuppress));
    if (round == 0) ok(connection.far.disconnect(DAT_CLOSE_GRACEFUL_FLAG));
    expect_success(queue.evd, round);
    if (round == 1) ok(connection.near.disconnect());
    if (round == 2) ok(dat_ep_free(connection.far.handle));
    if (round != 3) {
      expect_event(connection.near.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
      const Event retired = expect_event(server.async, DAT_ASYNC_ERROR_EP_BROKEN);
      equal(retired.async().dat_handle, connection.near.handle);
    }
    ok(dat_ep_free(connection.near.handle));
  }
  expect_quiet(queue.evd);
  equal(queue.query().available_dto_count, 4);
}

BOOST_FIXTURE_TEST_CASE(a_disconnect_flushes_waiting_sends_and_a_reset_starts_again, Hosts) {
  const XrcQueue queue = domain.queue();
  const XrcConnection connection = connect();
  for (unsigned i = 0; i < 3; ++i) ok(xrc_send(connection.far, queue.number, {}, i));
  ok(connection.near.disconnect());
  for (unsigned i = 0; i < 3; ++i) expect_status(connection.far.requests, i, DAT_DTO_ERR_FLUSHED);
  for (const Endpoint& end : {connection.near, connection.far}) {
    expect_event(end.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    ok(dat_ep_reset(end.handle));
  }
  join(connection.far, connection.near, listener);
  deliver(connection, queue);
}

BOOST_FIXTURE_TEST_CASE(freeing_a_queue_fails_only_the_sends_that_wait_for_it, Hosts) {
  const XrcQueue kept = domain.queue();
  const XrcConnection bystander = connect();
  for (const bool in_use : {false, true}) {
    const XrcQueue doomed = domain.queue();
    const XrcConnection connection = connect();
    deliver(bystander, doomed);
    if (in_use) deliver(connection, doomed);
    ok(xrc_send(connection.far, doomed.number, message.all(), 1));
    expect_quiet(doomed.evd);
    ok(dat_srq_free(doomed.handle));
    ok(dat_evd_free(doomed.evd));
    expect_status(connection.far.requests, 1, DAT_DTO_ERR_REMOTE_RESPONDER);
    deliver(bystander, kept);
  }
}

BOOST_FIXTURE_TEST_CASE(a_buffer_in_mid_message_comes_back_when_its_endpoint_or_queue_is_freed,
                        Hosts, *needs(Need::soft_device)) {
  const Buffer large = client.patterned(2 * kMiB, 1);
  for (const bool frees_queue : {false, true}) {
    const XrcQueue queue = domain.queue();
    const Buffer target = server.buffer(large.size);
    for (unsigned i = 0; i < 4; ++i) ok(queue.post(target.all(), i));
    const XrcConnection connection = connect();
    for (unsigned i = 0; i < 5; ++i) ok(xrc_send(connection.far, queue.number, large.all(), i));
    eventually([&] { return peek(target.data[0]) != 0; });
    ok(frees_queue ? dat_srq_free(queue.handle) : dat_ep_free(connection.near.handle));
    expect_ending(connection.far.connection);
    int returned = 0;
    while (const auto event = dequeue(queue.evd)) {
      equal(event->cookie(), returned++);
      check(event->dto().status == DAT_DTO_SUCCESS || event->dto().status == DAT_DTO_ERR_FLUSHED);
    }
    check(returned != 0);
    if (!frees_queue) equal(returned + queue.query().available_dto_count, 4);
  }
}

BOOST_FIXTURE_TEST_CASE(queues_on_one_evd_keep_their_own_counts, Hosts) {
  const XrcQueue one = domain.queue(4);
  const XrcQueue other = domain.queue(4, one.evd);
  const XrcConnection connection = connect();
  for (unsigned i = 0; i < 4; ++i) ok(one.post({}, i));
  fails(one.post({}, 4), DAT_INSUFFICIENT_RESOURCES);
  ok(other.post({}, 10));
  for (const XrcQueue& queue : {one, one, other}) {
    ok(xrc_send(connection.far, queue.number, {}, 1));
    expect_success(connection.far.requests, 1);
  }
  eventually([&] { return other.query().available_dto_count == 0; });
  equal(one.query().pz_handle, server.pz);
  equal(one.query().available_dto_count, 2);
  equal(one.query().outstanding_dto_count, 4);
  equal(other.query().outstanding_dto_count, 1);
  for (const unsigned cookie : {0, 1, 10}) expect_success(one.evd, cookie);
  equal(one.query().outstanding_dto_count, 2);
  equal(other.query().outstanding_dto_count, 0);
}

BOOST_FIXTURE_TEST_CASE(a_resize_keeps_the_number_and_the_receives, Hosts) {
  constexpr unsigned kDeep = 1100;
  const XrcQueue queue = domain.queue(2);
  ok(queue.post({}, 0));
  ok(dat_srq_resize(queue.handle, kDeep));
  for (unsigned i = 1; i < kDeep; ++i) ok(queue.post({}, i));
  const XrcConnection connection = connect();
  for (unsigned i = 0; i < 3; ++i) {
    ok(xrc_send(connection.far, queue.number, {}, i));
    expect_success(queue.evd, i);
  }
  equal(queue.query().available_dto_count, kDeep - 3);
}

BOOST_FIXTURE_TEST_CASE(each_queue_has_its_own_low_watermark, Hosts) {
  const XrcQueue queues[] = {domain.queue(), domain.queue()};
  const XrcConnection connection = connect();
  for (const XrcQueue& queue : queues) {
    for (unsigned i = 0; i < 4; ++i) ok(queue.post({}, i));
    ok(dat_srq_set_lw(queue.handle, 3));
  }
  for (const XrcQueue& queue : queues) {
    ok(xrc_send(connection.far, queue.number, {}, 1));
    expect_success(connection.far.requests, 1);
    expect_quiet(server.async);
    for (int i = 0; i < 2; ++i) ok(xrc_send(connection.far, queue.number, {}, 2, kSuppress));
    const Event event = next_event(server.async);
    equal(event.async().dat_handle, queue.handle);
    equal(event.async().reason, DAT_SRQ_LOW_WATERMARK_EVENT);
  }
  expect_quiet(server.async);
}

BOOST_FIXTURE_TEST_CASE(high_watermarks_count_what_a_connection_holds_of_all_queues, Hosts) {
  const XrcQueue older = domain.queue();
  const XrcConnection connection = connect();
  const XrcConnection bystander = connect();
  ok(dat_ep_set_watermark(connection.near.handle, 2, 3));
  const XrcQueue younger = domain.queue();
  const auto send = [](const XrcConnection& by, const XrcQueue& to) {
    ok(to.post({}, 0));
    ok(xrc_send(by.far, to.number, {}, 1, kSuppress));
  };
  send(bystander, older);
  send(connection, older);
  send(connection, younger);
  expect_quiet(server.async);
  send(connection, younger);
  const Event warning = next_event(server.async);
  equal(warning.async().dat_handle, connection.near.handle);
  equal(warning.async().reason, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
  equal(connection.near.state(), DAT_EP_STATE_CONNECTED);
  send(connection, older);
  expect_event(connection.near.connection, DAT_CONNECTION_EVENT_BROKEN);
  equal(bystander.near.state(), DAT_EP_STATE_CONNECTED);
}

BOOST_FIXTURE_TEST_CASE(only_an_xrc_endpoint_accepts_an_xrc_request, Hosts) {
  // The provider cannot know the domain, so it makes no endpoint for XRC.
  const Listener making = server.listen(8, DAT_PSP_PROVIDER_FLAG);
  const XrcConnection connection{domain.endpoint(), client_domain.endpoint()};
  ok(connection.far.connect(making.contact, "hello"));
  const Event request = expect_event(making.requests, DAT_CONNECTION_REQUEST_EVENT);
  check(dapple_xrc_is_request(&request) == DAT_TRUE);
  DAT_CR_PARAM parameters{};
  ok(dat_cr_query(request.request().cr_handle, DAT_CR_FIELD_ALL, &parameters));
  equal(parameters.local_ep_handle, nullptr);
  equal(parameters.private_data_size, 5);
  fails(server.endpoint().accept(request.request().cr_handle), DAT_INVALID_PARAMETER);
  ok(connection.near.accept(request.request().cr_handle));
  connection.far.expect_established();
  connection.near.expect_established();
  deliver(connection, domain.queue());

  ok(client.endpoint().connect(listener.contact));
  const Event plain = expect_event(listener.requests, DAT_CONNECTION_REQUEST_EVENT);
  check(dapple_xrc_is_request(&plain) == DAT_FALSE);
  fails(domain.endpoint().accept(plain.request().cr_handle), DAT_INVALID_PARAMETER);
}

void play_listener_without_xrc(const Channel& test) {
  const Node node;
  const Listener listener = node.listen();
  test.tell(listener.contact);
  test.await();
  check(!dequeue(listener.requests));
}
const Role kListenerWithoutXrc{"listener-without-xrc", play_listener_without_xrc};

BOOST_AUTO_TEST_CASE(an_adapter_without_xrc_refuses_before_its_program_hears,
                     *skip_unless(under_xrc_profile, "every soft adapter has XRC")) {
  const Node node;
  const Endpoint endpoint = XrcDomain(node).endpoint();
  Peer peer(kListenerWithoutXrc, {"DAPPLE_TEST_PROFILE="});
  ok(endpoint.connect(peer.hear<Contact>()));
  expect_event(endpoint.connection, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
  peer.notify();
  peer.finish();
}

BOOST_FIXTURE_TEST_CASE(posts_check_their_arguments, Hosts) {
  const XrcQueue queue = domain.queue();
  fails(xrc_send(client_domain.endpoint(), queue.number, {}, 1), DAT_INVALID_STATE);
  fails(xrc_send(client.endpoint(), queue.number, {}, 1), DAT_INVALID_HANDLE);
  const XrcConnection connection = connect();
  const Endpoint& far = connection.far;
  // These leave the region in every cache that might let a send through.
  deliver(connection, queue);
  ok(far.write(message.all(), inbox.remote(), 1));
  expect_success(far.requests, 1);

  fails(far.send(message.all(), 1), DAT_MODEL_NOT_SUPPORTED);
  fails(far.send_immediate(message.all(), 5, 1), DAT_MODEL_NOT_SUPPORTED);
  fails(far.write_immediate(message.all(), inbox.remote(), 5, 1), DAT_MODEL_NOT_SUPPORTED);
  fails(dapple_inject(far.handle, "x", 1, nullptr, nullptr), DAT_MODEL_NOT_SUPPORTED);
  fails(xrc_send(far, queue.number, {}, 1, DAT_COMPLETION_BARRIER_FENCE_FLAG),
        DAT_MODEL_NOT_SUPPORTED);
  fails(far.receive({}, 1), DAT_INVALID_STATE);
  // An adapter would drop the top bits, and find the queue.
  fails(xrc_send(far, queue.number + DAPPLE_XRC_MAX_SRQ_NUMBER + 1, {}, 1), DAT_INVALID_PARAMETER);
  fails(xrc_send(far, queue.number, Segments(kSegments + 1, message.segment(0, 1)), 1),
        DAT_INVALID_PARAMETER);
  const Buffer foreign = server.register_memory(server.memory(8), kAllRights, server.zone());
  fails(queue.post(foreign.all(), 1), DAT_PROTECTION_VIOLATION);
  deliver(connection, queue);
}

BOOST_AUTO_TEST_CASE(objects_check_their_arguments_and_hold_what_they_use) {
  Node node;
  DAPPLE_XRC_DOMAIN_HANDLE none = nullptr;
  fails(dapple_xrc_domain_create(node.async, &none), DAT_INVALID_HANDLE);
  fails(dapple_xrc_domain_create(node.pz, nullptr), DAT_INVALID_PARAMETER);
  const XrcDomain domain(node);
  DAT_HANDLE_TYPE type{};
  ok(dat_get_handle_type(domain.handle, &type));
  equal(type, DAT_HANDLE_TYPE_EXTENSION_BASE);
  fails(dat_pz_free(node.pz), DAT_INVALID_STATE);

  const XrcQueue queue = domain.queue();
  XrcQueue other;
  const auto create = [&](DAT_EVD_HANDLE evd, const DAT_SRQ_ATTR& attributes) {
    return dapple_xrc_srq_create(domain.handle, evd, &attributes, &other.handle, &other.number);
  };
  fails(create(nullptr, {1, 1, 0}), DAT_INVALID_HANDLE);
  fails(create(node.async, {1, 1, 0}), DAT_INVALID_HANDLE);
  fails(create(Node().evd(DAT_EVD_DTO_FLAG), {1, 1, 0}), DAT_INVALID_HANDLE);
  fails(create(queue.evd, {0, 1, 0}), DAT_INVALID_PARAMETER);
  DAT_EP_HANDLE ep = nullptr;
  fails(dat_ep_create_with_srq(node.ia, node.pz, queue.evd, nullptr, nullptr, queue.handle, nullptr,
                               &ep),
        DAT_INVALID_HANDLE);
  const DAT_EP_ATTR datagrams = ud_attributes();
  fails(dapple_xrc_ep_create(domain.handle, nullptr, nullptr, &datagrams, &ep),
        DAT_INVALID_PARAMETER);

  ok(dapple_xrc_ep_create(domain.handle, nullptr, nullptr, nullptr, &ep));
  DAT_EP_PARAM change{};
  change.pz_handle = node.zone();
  change.recv_evd_handle = queue.evd;
  change.ep_attr.max_request_dtos = 100;
  fails(dat_ep_modify(ep, DAT_EP_FIELD_PZ_HANDLE, &change), DAT_INVALID_PARAMETER);
  fails(dat_ep_modify(ep, DAT_EP_FIELD_RECV_EVD_HANDLE, &change), DAT_INVALID_PARAMETER);
  ok(dat_ep_modify(ep, DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, &change));
  ok(dat_pz_free(change.pz_handle));

  fails(dat_evd_free(queue.evd), DAT_INVALID_STATE);
  ok(dat_srq_free(queue.handle));
  fails(dapple_xrc_domain_free(domain.handle), DAT_INVALID_STATE);
  ok(dat_ep_free(ep));
  ok(dapple_xrc_domain_free(domain.handle));
  fails(dapple_xrc_domain_free(domain.handle), DAT_INVALID_HANDLE);
  ok(dat_evd_free(queue.evd));
  ok(dat_pz_free(node.pz));
  ok(node.close(DAT_CLOSE_GRACEFUL_FLAG));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
