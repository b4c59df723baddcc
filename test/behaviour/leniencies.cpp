// Where stock departs from the standard, and programs have come to rely on it.
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(leniencies)

DAT_LMR_TRIPLET unregistered(Bytes bytes, DAT_LMR_CONTEXT key = 0) {
  return {reinterpret_cast<std::uintptr_t>(bytes.data()), static_cast<DAT_SEG_LENGTH>(bytes.size()),
          key};
}

BOOST_AUTO_TEST_CASE(a_remote_length_of_zero_leaves_the_length_to_the_local_segments) {
  Pair pair;
  const Buffer source = pair.left.patterned(5000, 1);
  const Buffer copy = pair.left.buffer(5000);
  const Buffer target = pair.right.buffer(5001);
  // The second write finds its region in the endpoint's cache, and so takes another path.
  for (const unsigned cookie : {1U, 2U}) {
    clear(target.bytes());
    ok(pair.a.write(source.all(), target.remote(0, 0), cookie));
    equal(expect_success(pair.a.requests, cookie).length(), 5000);
    await_placement(pair.left, pair.a, target);
    check(holds(target.bytes(0, 5000), 1) && untouched(target.bytes(5000, 1)));
  }
  ok(pair.a.read({copy.segment(0, 10), copy.segment(10, 4990)}, target.remote(0, 0), 3));
  equal(expect_success(pair.a.requests, 3).length(), 5000);
  check(holds(copy.bytes(), 1));
}

BOOST_AUTO_TEST_CASE(an_atomic_needs_no_remote_length, *needs(Need::atomics)) {
  Pair pair;
  const Buffer result = pair.left.buffer(8);
  const Buffer target = pair.right.buffer(8);
  target.word() = 40;
  ok(pair.a.fetch_add(result.segment(0, 8), target.remote(0, 0), 2, 1));
  expect_success(pair.a.requests, 1);
  equal(result.word(), 40);
  equal(target.word(), 42);
}

BOOST_AUTO_TEST_CASE(a_read_from_a_longer_remote_triplet_fills_its_segments) {
  Pair pair;
  const Buffer local = pair.left.buffer(200);
  const Buffer remote = pair.right.buffer(4096);
  fill(remote.bytes(0, 100), 1);
  fill(remote.bytes(100, 100), 2);
  ok(pair.a.read(local.part(0, 100), remote.remote(), 1));
  equal(expect_success(pair.a.requests, 1).length(), 100);
  check(holds(local.bytes(0, 100), 1) && untouched(local.bytes(100, 100)));
}

BOOST_AUTO_TEST_CASE(a_short_send_or_write_needs_no_registration) {
  Pair pair;
  const std::size_t most = traits().number(DAPPLE_ATTR_MAX_INJECT);
  const Buffer target = pair.right.buffer(most);
  const Bytes memory = pair.left.memory(most + 1);
  const Bytes fitting = memory.first(most);
  const DAT_LMR_CONTEXT other_key = pair.left.buffer(8).local_key;
  const std::vector<Segments> lists{
      {unregistered(fitting)},
      {unregistered(fitting.first(7), other_key), unregistered(fitting.subspan(7), 12345)}};
  std::uint64_t seed = 0;
  const auto expect_copied = [&](const std::function<DAT_RETURN()>& post, Where where = {}) {
    fill(fitting, ++seed);
    ok(post(), where);
    clear(fitting);
    equal(expect_success(pair.a.requests, seed, where).length(), most, where);
    eventually([&] { return holds(target.bytes(), seed); }, where);
  };
  for (const Segments& list : lists) {
    for (const unsigned flags : {0U, unsigned{DAT_COMPLETION_BARRIER_FENCE_FLAG}}) {
      ok(pair.b.receive(target.all(), 0));
      expect_copied([&] { return pair.a.send(list, seed, flags); });
      equal(expect_success(pair.b.receives, 0).length(), most);
      expect_copied([&] { return pair.a.write(list, target.remote(), seed, flags); });
      if (!traits().immediate_data()) continue;
      ok(pair.b.receive({}, 0));
      expect_copied([&] { return pair.a.write_immediate(list, target.remote(), 7, seed, flags); });
      expect_success(pair.b.receives, 0);
    }
  }
  fails(pair.a.send({unregistered(memory)}, 1), DAT_PRIVILEGES_VIOLATION);
  fails(pair.a.write({unregistered(memory)}, target.remote(0, 0), 1), DAT_PRIVILEGES_VIOLATION);
  fails(pair.a.read({unregistered(fitting)}, target.remote(), 1), DAT_PRIVILEGES_VIOLATION);
}

BOOST_AUTO_TEST_CASE(unregistered_bytes_wait_in_order_for_a_late_receive,
                     *needs(Need::waiting_sends)) {
  Pair pair;
  const Bytes memory = pair.left.memory(32);
  const Buffer inbox = pair.right.buffer(32);
  const Buffer target = pair.right.buffer(32);
  fill(memory, 1);
  ok(pair.a.send({unregistered(memory)}, 1));
  fill(memory, 2);
  ok(pair.a.write({unregistered(memory)}, target.remote(), 2));
  clear(memory);
  ok(pair.b.receive(inbox.all(), 3));
  expect_success(pair.b.receives, 3);
  expect_success(pair.a.requests, 1);
  expect_success(pair.a.requests, 2);
  check(holds(inbox.bytes(), 1) && holds(target.bytes(), 2));

  ok(pair.a.send({unregistered(memory)}, 4));
  ok(pair.a.disconnect());
  expect_status(pair.a.requests, 4, DAT_DTO_ERR_FLUSHED);
}

BOOST_AUTO_TEST_CASE(a_short_send_from_memory_that_is_not_mapped_is_an_error) {
  const Pair pair;
  fails(pair.a.send({{0, 8, 0}}, 1), DAT_PRIVILEGES_VIOLATION);
  fails(pair.a.send({{UINT64_MAX - 3, 8, 0}}, 1), DAT_PRIVILEGES_VIOLATION);
  expect_quiet(pair.a.requests);
}

BOOST_AUTO_TEST_CASE(a_short_datagram_needs_no_registration, *needs(Need::datagrams)) {
  Node node;
  const Endpoint sender = node.endpoint(ud_attributes());
  const Endpoint receiver = node.endpoint(ud_attributes());
  const DAT_IB_ADDR_HANDLE peer = sender.import_address(receiver.export_address());
  const Bytes memory = node.memory(64);
  const Buffer inbox = node.buffer(40 + 64);
  ok(receiver.receive(inbox.all(), 1));
  fill(memory, 1);
  ok(sender.send_to(peer, {unregistered(memory)}, 2));
  clear(memory);
  expect_success(sender.requests, 2);
  expect_success(receiver.receives, 1);
  check(holds(inbox.bytes(40, 64), 1));
}

BOOST_AUTO_TEST_CASE(the_unsignalled_flag_counts_only_on_an_endpoint_made_for_it) {
  for (const bool declared : {false, true}) {
    DAT_EP_ATTR attributes = rc_attributes();
    if (declared) attributes.request_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG;
    const Pair pair(attributes);
    DAT_CNO_HANDLE cno = pair.left.cno();
    ok(dat_evd_modify_cno(pair.a.requests, cno));
    ok(pair.b.receive({}, 1));
    ok(pair.a.send({}, 2, DAT_COMPLETION_UNSIGNALLED_FLAG));
    expect_success(pair.b.receives, 1);
    DAT_EVD_HANDLE ready = nullptr;
    dat_cno_wait(cno, declared ? timeout_of(50ms) : timeout_of(kPatience), &ready);
    equal(ready, declared ? nullptr : pair.a.requests);
    equal(poll_event(pair.a.requests).cookie(), 2);
  }
}

BOOST_AUTO_TEST_CASE(a_qualifier_in_use_gives_the_bare_code) {
  const Node node;
  const Listener listener = node.listen();
  const DAT_CONN_QUAL taken = listener.contact.qualifier;
  DAT_HANDLE point = nullptr;
  equal(dat_psp_create(node.ia, taken, listener.requests, DAT_PSP_CONSUMER_FLAG, &point),
        DAT_CONN_QUAL_IN_USE);
  equal(dat_rsp_create(node.ia, taken, node.endpoint().handle, listener.requests, &point),
        DAT_CONN_QUAL_IN_USE);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
