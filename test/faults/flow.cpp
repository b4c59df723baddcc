// Receivers that are slower than their senders, or that leave at once.
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <map>

#include "support/skips.hpp"
#include "support/suite.hpp"
#include "support/xrc.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(flow)

// What all this process's TCP sockets have received.
std::uint64_t tcp_bytes() {
  std::uint64_t total = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    tcp_info info{};
    socklen_t size = sizeof info;
    if (getsockopt(std::stoi(entry.path().filename()), IPPROTO_TCP, TCP_INFO, &info, &size) == 0) {
      total += info.tcpi_bytes_received;
    }
  }
  return total;
}

BOOST_AUTO_TEST_CASE(a_slow_receiver_is_sent_each_byte_about_once, *needs(Need::soft_device)) {
  constexpr unsigned kMessages = 200;
  for (const std::size_t size : {8 * kKiB, 256 * kKiB}) {
    Pair pair(rc_attributes(kMessages));
    const Buffer message = pair.left.patterned(size, 1);
    const Buffer inbox = pair.right.buffer(size);
    const std::uint64_t before = tcp_bytes();
    for (unsigned i = 0; i < kMessages; ++i) ok(pair.a.send(message.all(), i));
    for (unsigned i = 0; i < kMessages; ++i) {
      // A wait that sleeps makes the receiver look past a send that has no receive.
      check(!wait_for(pair.b.receives, 1ms));
      ok(pair.b.receive(inbox.all(), i));
      expect_success(pair.b.receives, i);
      expect_success(pair.a.requests, i);
    }
    check(holds(inbox.bytes(), 1));
    check(tcp_bytes() - before <= kMessages * size * 6 / 5, "too much was sent again");
  }
}

BOOST_AUTO_TEST_CASE(slow_xrc_queues_are_sent_each_byte_about_once, *needs(Need::soft_device)) {
  constexpr unsigned kMessages = 200;
  for (const std::size_t size : {8 * kKiB, 256 * kKiB}) {
    XrcHosts hosts;
    const XrcQueue queues[] = {hosts.domain.queue(), hosts.domain.queue(), hosts.domain.queue()};
    const Endpoint sender = hosts.connect(rc_attributes(kMessages)).far;
    const Buffer message = hosts.client.patterned(size, 1);
    const Buffer inbox = hosts.server.buffer(size);
    // The first queue always has receives, which must not earn credit for the others.
    for (unsigned i = 0; i < 8; ++i) ok(queues[0].post(inbox.all(), 0));
    const std::uint64_t before = tcp_bytes();
    for (unsigned i = 0; i < kMessages; ++i) {
      ok(xrc_send(sender, queues[i % 3].number, message.all(), i));
    }
    for (unsigned i = 0; i < kMessages; ++i) {
      const XrcQueue& queue = queues[i % 3];
      if (i % 3 != 0) check(!wait_for(queue.evd, 1ms));
      ok(queue.post(inbox.all(), 0));
      expect_success(queue.evd, 0);
      expect_success(sender.requests, i);
    }
    check(holds(inbox.bytes(), 1));
    check(tcp_bytes() - before <= kMessages * size * 6 / 5, "too much was sent again");
  }
}

BOOST_AUTO_TEST_CASE(traffic_the_other_way_passes_sends_that_wait_for_credit) {
  Pair pair;
  const Buffer inbox = pair.right.buffer(8);
  for (unsigned i = 0; i < 4; ++i) ok(pair.a.send({}, i));
  for (unsigned i = 0; i < 4; ++i) {
    ok(pair.b.read(inbox.all(), pair.left.patterned(8, i).remote(), 10));
    expect_success(pair.b.requests, 10);
    check(holds(inbox.bytes(), i));
    ok(pair.b.receive({}, i));
    expect_success(pair.b.receives, i);
    expect_success(pair.a.requests, i);
  }
}

bool shares_out_receives() { return traits().soft() || traits().iwarp(); }

BOOST_AUTO_TEST_CASE(senders_that_saturate_a_shared_queue_take_turns,
                     *skip_unless(shares_out_receives, "the adapter picks the sender")) {
  constexpr unsigned kSenders = 16;
  constexpr unsigned kRounds = 20;
  constexpr unsigned kBacklog = 3 * kRounds;
  const Node server;
  const Node client;
  DAT_SRQ_HANDLE queue = server.shared_queue(kSenders);
  const Endpoint evds = server.dispatchers();
  const Endpoint client_evds = client.dispatchers();
  const Listener listener = server.listen();
  std::map<DAT_EP_HANDLE, unsigned> received;
  for (unsigned i = 0; i < kSenders; ++i) {
    const Endpoint near = server.sibling(evds, rc_attributes(), queue);
    const Endpoint far = client.sibling(client_evds, rc_attributes(kBacklog));
    join(far, near, listener);
    received[near.handle] = 0;
    for (unsigned sent = 0; sent < kBacklog; ++sent) ok(far.send({}, 0, kSuppress));
  }
  for (unsigned i = 0; i < kSenders * kRounds; ++i) {
    check(!wait_for(evds.receives, 200us));
    ok(post_shared(queue, {}, i));
    ++received[expect_success(evds.receives, i).dto().ep_handle];
  }
  for (const auto& [endpoint, count] : received) check(count >= kRounds / 2, "a sender starved");
}

BOOST_AUTO_TEST_CASE(senders_that_saturate_an_xrc_queue_take_turns, *needs(Need::soft_device)) {
  constexpr unsigned kSenders = 8;
  constexpr unsigned kRounds = 20;
  constexpr unsigned kBacklog = 3 * kRounds;
  const XrcHosts hosts;
  const XrcQueue scarce = hosts.domain.queue(kSenders);
  const XrcQueue plentiful =
      hosts.domain.queue(kSenders * kBacklog, hosts.server.evd(DAT_EVD_DTO_FLAG, 1024));
  std::map<DAT_EP_HANDLE, unsigned> received;
  for (unsigned i = 0; i < kSenders; ++i) {
    const XrcConnection connection = hosts.connect(rc_attributes(2 * kBacklog));
    received[connection.near.handle] = 0;
    for (unsigned sent = 0; sent < kBacklog; ++sent) {
      ok(plentiful.post({}, 0));
      ok(xrc_send(connection.far, plentiful.number, {}, 0, kSuppress));
      ok(xrc_send(connection.far, scarce.number, {}, 0, kSuppress));
    }
  }
  for (unsigned i = 0; i < kSenders * kRounds; ++i) {
    check(!wait_for(scarce.evd, 200us));
    ok(scarce.post({}, i));
    ++received[expect_success(scarce.evd, i).dto().ep_handle];
  }
  for (const auto& [endpoint, count] : received) check(count >= kRounds / 2, "a sender starved");
}

void play_lone_sender(const Channel& test) {
  const Node node;
  const Endpoint endpoint = node.endpoint();
  ok(endpoint.connect(test.hear<Contact>()));
  endpoint.expect_established();
  ok(endpoint.send({}, 1));
  test.notify();
  expect_success(endpoint.requests, 1);
}
const Role kLoneSender{"lone-sender", play_lone_sender};

BOOST_AUTO_TEST_CASE(a_stopped_sender_keeps_no_receive_from_the_others, *needs(Need::soft_device)) {
  const Node server;
  const Node client;
  DAT_SRQ_HANDLE queue = server.shared_queue();
  const Endpoint evds = server.dispatchers();
  const Listener listener = server.listen();
  const Endpoint stopped = server.sibling(evds, rc_attributes(), queue);
  Peer peer(kLoneSender);
  peer.tell(listener.contact);
  ok(stopped.accept(listener.next_request()));
  stopped.expect_established();
  const Endpoint healthy = client.endpoint();
  join(healthy, server.sibling(evds, rc_attributes(), queue), listener);
  peer.await();
  expect_quiet(evds.receives);
  peer.suspend();

  // On shared memory its message is at hand, and takes the first. On TCP it has been discarded.
  ok(healthy.send({}, 2));
  ok(post_shared(queue, {}, 0));
  const bool at_hand = expect_success(evds.receives, 0).dto().ep_handle == stopped.handle;
  if (!at_hand) peer.resume();
  ok(post_shared(queue, {}, 1));
  expect_success(evds.receives, 1);
  expect_success(healthy.requests, 2);
  peer.resume();
  peer.finish();
}

void play_hasty_receiver(const Channel& test) {
  const Node node;
  const Endpoint endpoint = node.endpoint();
  ok(endpoint.receive({}, 1));
  ok(endpoint.connect(test.hear<Contact>()));
  endpoint.expect_established();
  const bool polls = test.hear<bool>();
  test.notify();
  const Event event = polls ? poll_event(endpoint.receives) : next_event(endpoint.receives);
  _exit(event.dto().status == DAT_DTO_SUCCESS ? 0 : 1);
}
const Role kHastyReceiver{"hasty-receiver", play_hasty_receiver};

BOOST_AUTO_TEST_CASE(a_send_whose_receiver_exits_at_once_succeeds, *needs(Need::soft_device)) {
  const Node node;
  const Listener listener = node.listen();
  for (int round = 0; round < 10; ++round) {
    const Endpoint endpoint = node.endpoint();
    Peer peer(kHastyReceiver);
    peer.tell(listener.contact);
    ok(endpoint.accept(listener.next_request()));
    endpoint.expect_established();
    peer.tell(round % 2 == 0);
    peer.await();
    ok(endpoint.send({}, 1));
    peer.finish();
    expect_success(endpoint.requests, 1);
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
