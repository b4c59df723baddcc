// The faults of real adapters' drivers. Each suite runs under the profile of the same name.
#include <sys/mman.h>

#include "support/suite.hpp"
#include "verbs/driver.hpp"
#include "verbs/guest.hpp"

namespace dapple::test {

// Two connections that share one queue on the right.
struct TwoOnOneQueue {
  TwoOnOneQueue() {
    const Listener listener = right.listen();
    join(first_sender, first, listener);
    join(second_sender, second, listener);
  }

  void expect_message(const Endpoint& sender, const Endpoint& receiver, Where where = {}) {
    const Buffer inbox = right.buffer(64);
    ok(post_shared(queue, inbox.all(), 1), where);
    ok(sender.send(left.patterned(64, 5).all(), 2), where);
    expect_success(receiver.receives, 1, where);
    expect_success(sender.requests, 2, where);
    check(holds(inbox.bytes(), 5), "the message was damaged", where);
  }

  Node left;
  Node right;
  DAT_SRQ_HANDLE queue = right.shared_queue();
  Endpoint first_sender = left.endpoint();
  Endpoint second_sender = left.endpoint();
  Endpoint first = right.endpoint(rc_attributes(), queue);
  Endpoint second = right.endpoint(rc_attributes(), queue);
};

// The provider says when it has waited in vain.
void expect_no_wait_for_flush(const std::function<void()>& action, Where where = {}) {
  const std::string text = diagnostics_of(action);
  check(text.find("did not flush") == std::string::npos, text, where);
}

BOOST_AUTO_TEST_SUITE(irdma)

BOOST_AUTO_TEST_CASE(small_sends_and_writes_arrive_whole_from_any_number_of_segments) {
  Pair pair;
  const Buffer source = pair.left.patterned(48, 1);
  for (const Segments& pieces : {source.all(), Segments{source.segment(0, 8), source.segment(8, 8),
                                                        source.segment(16, 32)}}) {
    const Buffer inbox = pair.right.buffer(source.size);
    const Buffer target = pair.right.buffer(source.size);
    // On iWARP the write brings news of the receive, without which the send would not be inline.
    ok(pair.b.receive(inbox.all(), 1));
    ok(pair.a.write(pieces, target.remote(), 2));
    expect_success(pair.a.requests, 2);
    check(holds(target.bytes(), 1));

    ok(pair.a.send(pieces, 3));
    equal(expect_success(pair.b.receives, 1).length(), source.size);
    expect_success(pair.a.requests, 3);
    check(holds(inbox.bytes(), 1));
  }
}

BOOST_AUTO_TEST_CASE(an_operation_with_no_segment_shows_the_driver_none) {
  Pair pair;
  DAT_LMR_TRIPLET unused = pair.left.patterned(512, 2).segment(0, 512);
  const Buffer target = pair.right.buffer(512);
  DAT_RMR_TRIPLET remote = target.remote(0, 0);
  for (DAT_LMR_TRIPLET* list : {&unused, static_cast<DAT_LMR_TRIPLET*>(nullptr)}) {
    // A fenced request is never inline on RoCE.
    for (const auto flags : {DAT_COMPLETION_DEFAULT_FLAG, DAT_COMPLETION_BARRIER_FENCE_FLAG}) {
      ok(dat_ep_post_rdma_write(pair.a.handle, 0, list, as_cookie(1), &remote, flags));
      expect_success(pair.a.requests, 1);
      ok(dat_ep_post_rdma_read(pair.a.handle, 0, list, as_cookie(2), &remote, flags));
      expect_success(pair.a.requests, 2);
    }
  }
  check(untouched(target.bytes()));

  // The second receive takes the slot of the first.
  for (const Segments& inbox : {Segments{target.segment(0, 8), target.segment(8, 8)}, Segments{}}) {
    ok(pair.b.receive(inbox, 3));
    ok(pair.a.send({}, 4));
    equal(expect_success(pair.b.receives, 3).length(), 0);
    expect_success(pair.a.requests, 4);
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(efa)

BOOST_AUTO_TEST_CASE(auto_passes_over_a_device_with_no_rc) {
  const auto node = open_node("auto");
  check(attribute(*node, "DAT_IB_DEVICE_NAME") == "siw0");
  expect_traffic(*node, *node);
}

BOOST_AUTO_TEST_CASE(naming_one_is_refused_with_the_cause) { expect_refusal("rxe0 1", {"no RC"}); }

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(qedr)

BOOST_FIXTURE_TEST_CASE(an_empty_shared_queue_breaks_no_connection, TwoOnOneQueue) {
  for (int round = 0; round < 3; ++round) {
    expect_message(first_sender, first);
    expect_quiet(right.async);
    expect_message(second_sender, second);
  }
}

BOOST_FIXTURE_TEST_CASE(a_disconnect_awaits_no_last_wqe_event, TwoOnOneQueue) {
  expect_no_wait_for_flush([&] {
    ok(first.disconnect());
    expect_event(first.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
  });
  expect_message(second_sender, second);
}

BOOST_AUTO_TEST_CASE(a_failed_connect_awaits_no_flush) {
  Node node;
  const Endpoint endpoint = node.endpoint();
  const Listener listener = node.listen();
  ok(endpoint.receive(node.buffer(8).all(), 1));
  expect_no_wait_for_flush([&] {
    ok(endpoint.connect(listener.contact));
    ok(dat_cr_reject(listener.next_request(), 0, nullptr));
    expect_event(endpoint.connection, DAT_CONNECTION_EVENT_PEER_REJECTED);
    expect_status(endpoint.receives, 1, DAT_DTO_ERR_FLUSHED);
  });
}

BOOST_AUTO_TEST_CASE(datagrams_are_not_promised) {
  check(!traits().has(DAT_IB_ATTR_UD));
  const Node node;
  const Endpoint like = node.dispatchers();
  const DAT_EP_ATTR attributes = ud_attributes();
  DAT_EP_HANDLE handle = nullptr;
  fails(dat_ep_create(node.ia, node.pz, like.receives, like.requests, like.connection, &attributes,
                      &handle),
        DAT_MODEL_NOT_SUPPORTED);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(bnxt_re)

BOOST_AUTO_TEST_CASE(windows_are_not_promised) {
  equal(traits().adapter.max_rmrs, 0);
  const Node node;
  DAT_RMR_HANDLE window = nullptr;
  fails(dat_rmr_create(node.pz, &window), DAT_MODEL_NOT_SUPPORTED);
}

BOOST_FIXTURE_TEST_CASE(the_fault_of_one_connection_on_a_shared_queue_spares_the_rest,
                        TwoOnOneQueue) {
  expect_no_wait_for_flush([&] {
    ok(post_shared(queue, right.buffer(8).all(), 1));
    ok(first_sender.send(left.buffer(64).all(), 2));
    expect_ending(first_sender.connection);
    expect_ending(first.connection);
  });
  expect_message(second_sender, second);
  while (const auto event = dequeue(right.async)) check(event->is(DAT_ASYNC_ERROR_EP_BROKEN));
}

BOOST_AUTO_TEST_CASE(an_evd_grows_without_a_resize) {
  Pair pair;
  const Endpoint deep = pair.left.sibling(pair.a, rc_attributes(2000));
  const Endpoint other = pair.right.endpoint();
  join(deep, other, pair.listener);
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
  expect_delivery(pair.left, deep, pair.right, other);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(cxgb4)

BOOST_AUTO_TEST_CASE(a_receive_posted_just_after_the_connection_failed_is_flushed) {
  DAT_EP_ATTR attributes = rc_attributes();
  attributes.max_recv_iov = attributes.max_request_iov = 1;
  attributes.max_rdma_read_iov = attributes.max_rdma_write_iov = 1;
  Pair pair(attributes);
  ibv_qp& queue_pair = newest_queue_pair();
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
  before_next_receive(*queue_pair.context, [&] {
    ibv_qp_attr change{};
    change.qp_state = IBV_QPS_ERR;
    return ibv_modify_qp(&queue_pair, &change, IBV_QP_STATE);
  });
  ok(pair.b.receive(pair.right.buffer(8).all(), 1));
  expect_status(pair.b.receives, 1, DAT_DTO_ERR_FLUSHED);
  expect_ending(pair.b.connection);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(mlx4)

BOOST_AUTO_TEST_CASE(no_path_gives_the_driver_an_empty_segment) {
  Pair pair;
  const Buffer inbox = pair.right.buffer(64);
  // The first post checks the region in full. Later ones take the short path if the lock is free.
  constexpr unsigned kCount = 16;
  for (unsigned i = 0; i < kCount; ++i) ok(pair.b.receive(inbox.part(0, i == 0 ? 64 : 0), i));
  for (unsigned i = 0; i < kCount; ++i) {
    ok(pair.a.send({}, i));
    equal(expect_success(pair.b.receives, i).length(), 0);
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(mthca)

BOOST_AUTO_TEST_CASE(suppressed_requests_drain_without_an_empty_write) {
  Pair pair;
  const Buffer source = pair.left.patterned(8, 3);
  const Buffer target = pair.right.buffer(8);
  for (int i = 0; i < 3; ++i) ok(pair.a.write(source.all(), target.remote(), 1, kSuppress));
  ok(pair.a.disconnect(DAT_CLOSE_GRACEFUL_FLAG));
  expect_event(pair.a.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
  expect_quiet(pair.a.requests);
  check(holds(target.bytes(), 3));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(infiniband)

BOOST_AUTO_TEST_CASE(auto_prefers_it_to_ethernet) {
  check(attribute(*open_node("auto"), DAPPLE_ATTR_TRANSPORT) == "infiniband");
}

BOOST_AUTO_TEST_CASE(a_datagram_names_its_sender_with_or_without_a_grh) {
  for (const char* global : {"0", "1"}) {
    const Setting routing("DAPL_GLOBAL_ROUTING", global);
    expect_named_datagram(*open_node("rxe0 1"), *open_node("rxe0 1"));
  }
}

// The guest has no IPoIB, so a VLAN of rxe0's interface stands in for a child, with its own sysfs.
struct IpoibChild {
  IpoibChild() {
    shell(
        "ip link add link roce0 name ib0.child type vlan id 9; ip link set ib0.child up;"
        "ip address add 203.0.113.33/32 dev ib0.child;"
        "mount -t tmpfs none /sys/class/net/ib0.child/");
    eventually([] {
      return std::system("grep -qs cb00:7121 /sys/class/infiniband/rxe0/ports/1/gids/?") == 0;
    });
  }
  IpoibChild(const IpoibChild&) = delete;
  ~IpoibChild() {
    check(std::system("umount /sys/class/net/ib0.child/; ip link delete ib0.child") == 0);
  }

  static void put_in(const std::string& partition) {
    shell("echo " + partition + " >/sys/class/net/ib0.child/pkey");
  }
};

int pkey_index_on(const std::string& device) {
  const auto node = open_node(device);
  expect_traffic(*node, *node);
  ibv_qp_attr state{};
  ibv_qp_init_attr unused{};
  require(ibv_query_qp(&newest_queue_pair(), &state, IBV_QP_PKEY_INDEX, &unused) == 0);
  return state.pkey_index;
}

// The port's table is 0xffff, 0x8002, 0x8001.
BOOST_FIXTURE_TEST_CASE(an_ipoib_child_gives_its_partition, IpoibChild) {
  put_in("0x8001");
  equal(pkey_index_on("ib0.child 0"), 2);
  equal(pkey_index_on("203.0.113.33 0"), 2);
  equal(pkey_index_on("rxe0 1 netdev=ib0.child"), 0);
  {
    const Setting other("DAPL_IB_PKEY", "0x8002");
    equal(pkey_index_on("ib0.child 0"), 1);
  }
  put_in("0x8007");
  expect_refusal("ib0.child 0", {"ib0.child's partition 0x8007", "P_Key table"});
}

const Role kBeyondTheRouter("beyond the router", [](const Channel& test) {
  Node node;
  const Endpoint connected = node.endpoint();
  ok(connected.connect(test.hear<Contact>()));
  connected.expect_established();
  const Segments message = node.patterned(64, 4).all();
  ok(connected.send(message, 1));
  expect_success(connected.requests, 1);

  const Endpoint datagrams = node.endpoint(ud_attributes());
  test.tell(datagrams.export_address());
  ok(datagrams.send_to(datagrams.import_address(test.hear<DAPPLE_UD_ADDRESS>()), message, 2));
  test.await();
});

BOOST_AUTO_TEST_CASE(another_subnet_is_reached_through_the_router) {
  const Setting router("DAPL_IB_ROUTER_LID", "0x99");
  const auto node = open_node("rxe0 1");
  Peer peer(kBeyondTheRouter, {"DAPPLE_TEST_SUBNET=1"});
  const Listener listener = node->listen();
  const Endpoint connected = node->endpoint();
  const Buffer inbox = node->buffer(128);
  ok(connected.receive(inbox.all(), 1));
  peer.tell(listener.contact);
  ok(connected.accept(listener.next_request()));
  expect_success(connected.receives, 1);
  check(holds(inbox.bytes(0, 64), 4));

  const Endpoint datagrams = node->endpoint(ud_attributes());
  const DAT_IB_ADDR_HANDLE far = datagrams.import_address(peer.hear<DAPPLE_UD_ADDRESS>());
  ok(datagrams.receive(inbox.all(), 2));
  peer.tell(datagrams.export_address());
  expect_sender(expect_success(datagrams.receives, 2), datagrams, far);
  peer.notify();
  peer.finish();
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(old_kernel)

BOOST_AUTO_TEST_CASE(parts_of_huge_pages_can_be_registered_and_give_no_more_than_was_asked) {
  constexpr std::size_t kSize = 4 * kMiB;
  shell("echo 2 >/proc/sys/vm/nr_hugepages");
  void* const pages = mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
  require(pages != MAP_FAILED, "the guest has no huge pages");
  const std::shared_ptr<void> release(pages, [](void* start) {
    munmap(start, kSize);
    shell("echo 0 >/proc/sys/vm/nr_hugepages");
  });
  const Bytes all(static_cast<std::uint8_t*>(pages), kSize);

  Pair pair;
  const Buffer source = pair.left.patterned(16 * kKiB, 6);
  const Buffer across = pair.right.register_memory(all.subspan(2 * kMiB - 8200, source.size));
  ok(pair.a.write(source.all(), across.remote(), 1));
  expect_success(pair.a.requests, 1);
  check(holds(across.bytes(), 6));

  DAT_RMR_TRIPLET before = across.remote(0, 8);
  before.virtual_address -= 8;
  ok(pair.a.write(source.part(0, 8), before, 2));
  expect_status(pair.a.requests, 2, DAT_DTO_ERR_REMOTE_ACCESS);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
