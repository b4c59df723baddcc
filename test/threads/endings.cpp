// A connection begins and ends under the control lock, while its data moves under a domain's. A
// program must see no gap between the two.
#include <poll.h>

#include "threads/lane.hpp"

namespace dapple::test {
namespace {

// An endpoint whose completions and connection events all come through one EVD.
Endpoint on_one_evd(const Node& node) {
  DAT_EVD_HANDLE evd = node.evd(kTransferEvents | DAT_EVD_CONNECTION_FLAG);
  return node.sibling({nullptr, evd, evd, evd});
}

// Unlike poll_event, it never gives up its processor.
Event spin_for_event(DAT_EVD_HANDLE evd) {
  for (const auto limit = Clock::now() + kPatience; Clock::now() < limit;) {
    if (const auto event = dequeue(evd)) return *event;
  }
  return poll_event(evd);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(endings)

BOOST_AUTO_TEST_CASE(a_requester_hears_of_its_connection_before_the_first_message) {
  const Node left;
  const Node right;
  const Listener listener = right.listen();
  for (int round = 0; round < (traits().soft() ? 50 : 3); ++round) {
    const Endpoint requester = on_one_evd(left);
    const Endpoint acceptor = right.endpoint();
    ok(requester.receive({}, 1));
    ok(requester.connect(listener.contact));
    ok(acceptor.accept(listener.next_request()));
    ok(acceptor.send({}, 2));
    check(spin_for_event(requester.connection).is(DAT_CONNECTION_EVENT_ESTABLISHED));
    equal(spin_for_event(requester.receives).cookie(), 1U);
  }
}

BOOST_AUTO_TEST_CASE(an_idle_graceful_disconnect_is_over_when_it_returns,
                     *needs(Need::soft_device)) {
  const Pair pair;
  ok(pair.a.disconnect(DAT_CLOSE_GRACEFUL_FLAG));
  ok(pair.a.send({}, 7));
  expect_status(pair.a.requests, 7, DAT_DTO_ERR_FLUSHED);
}

BOOST_AUTO_TEST_CASE(the_ending_is_right_behind_the_flushed_work, *needs(Need::soft_device)) {
  const Node left;
  const Node right;
  const Listener listener = right.listen();
  for (int round = 0; round < 20; ++round) {
    const Endpoint near = on_one_evd(left);
    const Endpoint far = right.endpoint();
    join(near, far, listener);
    ok(near.receive({}, 1));
    ok(far.disconnect());
    equal(spin_for_event(near.receives).dto().status, DAT_DTO_ERR_FLUSHED);
    const auto next = dequeue(near.connection);
    check(next && next->ends_connection());
  }
}

BOOST_AUTO_TEST_CASE(a_cno_hears_of_a_failure_in_a_domain_that_it_does_not_watch) {
  Node node;
  Node peer;
  const Listener listener = peer.listen();
  DAT_CNO_HANDLE cno = node.cno();
  DAT_EVD_HANDLE watched = node.evd(kTransferEvents, 16, cno);
  node.sibling({nullptr, watched, watched, node.evd(DAT_EVD_CONNECTION_FLAG)});

  Endpoint evds = node.dispatchers();
  const Endpoint failing = node.sibling(evds);
  join(failing, peer.endpoint(), listener);
  ok(dat_evd_modify_cno(failing.connection, cno));
  ok(failing.read(node.buffer(8).all(), peer.buffer(8, kLocalRights).remote(), 1));

  DAT_EVD_HANDLE triggered = nullptr;
  ok(dat_cno_wait(cno, timeout_of(kPatience), &triggered));
  equal(triggered, failing.connection);
  expect_ending(failing.connection);
}

BOOST_AUTO_TEST_CASE(a_watermark_fires_when_the_queue_is_in_another_domain_than_the_evd) {
  const Node node;
  const Node peer;
  const Endpoint first = node.endpoint();
  DAT_SRQ_HANDLE queue = node.shared_queue();
  const Endpoint near = node.sibling(first, rc_attributes(), queue);
  const Endpoint far = peer.endpoint();
  for (unsigned i = 0; i < 8; ++i) ok(post_shared(queue, {}, i));
  join(far, near, node.listen());
  ok(dat_ep_set_watermark(near.handle, 1, DAT_WATERMARK_INFINITE));
  DAT_CNO_HANDLE cno = nullptr;
  DAT_FD descriptor = -1;
  ok(dat_cno_fd_create(node.ia, &descriptor, &cno));
  ok(dat_evd_modify_cno(node.async, cno));

  for (unsigned i = 0; i < 3; ++i) ok(far.send({}, i));
  pollfd readable{descriptor, POLLIN, 0};
  eventually([&] { return ::poll(&readable, 1, 0) == 1; });
  equal(next_event(node.async).async().reason, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace dapple::test
