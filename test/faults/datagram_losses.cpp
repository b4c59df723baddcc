// What the soft device counts of lost datagrams, and what strangers on its UDP port cost.
#include "faults/udp_client.hpp"
#include "support/datagrams.hpp"
#include "support/suite.hpp"
#include "verbs/diagnostics.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(datagram_losses, *needs(Need::soft_device))

bool on_shared_memory() { return adapter_under_test().find("link=tcp") == std::string::npos; }

BOOST_AUTO_TEST_CASE(each_endpoint_counts_its_own_missing_receives) {
  const Station sender;
  const Station receiver(0);
  const Endpoint other = receiver.node.endpoint(ud_attributes());
  const DAT_IB_ADDR_HANDLE to = sender.handle_of(receiver);
  for (std::uint64_t i = 0; i < 20; ++i) sender.send(to, i);
  eventually([&] { return drops_of(receiver.endpoint).no_receive == 20; });
  equal(drops_of(other).no_receive, 0);
  receiver.post(0);
  sender.send(to, 99);
  receiver.expect(99);
  const DAPPLE_UD_DROPS drops = drops_of(receiver.endpoint);
  equal(drops.no_receive, 20);
  equal(drops.too_long + drops.wrong_key + drops.inbox_full + drops.socket_full + drops.stray +
            drops.unauthenticated + drops.peer_full + drops.unreachable + drops.send_error,
        0);
}

BOOST_AUTO_TEST_CASE(wrong_keys_and_strays_are_counted_and_cannot_be_answered) {
  const Station server;
  const UdpClient client(server.endpoint);
  std::string wrong_key = client.datagram(1, 1);
  wrong_key[8] = static_cast<char>(wrong_key[8] ^ 1);
  std::string wrong_number = client.datagram(2, 2);
  wrong_number[6] = static_cast<char>(wrong_number[6] ^ 0x80);
  for (const std::string& bytes :
       {wrong_key, wrong_number, std::string(), client.datagram(3, 3) + "x"}) {
    client.send(bytes);
  }
  client.send(client.datagram(4, 4));
  DAPPLE_UD_ID sender = server.expect(4).sender;
  equal(drops_of(server.endpoint).wrong_key, 1);
  equal(drops_of(server.endpoint).stray, 3);
  equal(drops_of(server.node.endpoint(ud_attributes())).stray, 0);
  sender.qpn = 1;
  fails(server.reply(sender, 5), DAT_INVALID_ADDRESS);
}

BOOST_AUTO_TEST_CASE(a_sender_that_gives_no_key_is_heard_but_not_answered) {
  const Station server;
  const UdpClient client(server.endpoint);
  client.send(client.datagram(1, 7, 0));
  const DAPPLE_UD_ID sender = server.expect(7).sender;
  const std::string text = diagnostics_of([&] {
    for (int i = 0; i < 3; ++i) fails(server.reply(sender, 8), DAT_INVALID_ADDRESS);
  });
  expect_words(text, {"an earlier Dapple"});
  equal(std::ranges::count(text, '\n'), 1);
}

BOOST_AUTO_TEST_CASE(replies_follow_a_sender_whose_port_changes) {
  const Station server;
  const std::array<UdpClient, 2> clients{UdpClient(server.endpoint), UdpClient(server.endpoint)};
  for (const UdpClient& client : clients) {
    client.send(client.datagram(1, 10));
    ok(server.reply(server.expect(10).sender, 11));
    equal(client.receive(1), 11);
  }
}

BOOST_AUTO_TEST_CASE(replies_over_udp_keep_nothing, *needs(Need::plain_build)) {
  const Station server;
  const UdpClient client(server.endpoint);
  const auto serve = [&](std::uint32_t qpn) {
    client.send(client.datagram(qpn, 1));
    ok(server.reply(server.expect(1).sender, 2));
    equal(client.receive(qpn), 2);
  };
  serve(1);
  const std::size_t heap = heap_bytes();
  for (std::uint32_t qpn = 2; qpn < 300; ++qpn) serve(qpn);
  check(heap_bytes() < heap + 32 * kKiB, "the replies made handles");
}

BOOST_AUTO_TEST_CASE(strangers_cost_a_bounded_amount, *needs(Need::plain_build)) {
  const Station server;
  const UdpClient client(server.endpoint);
  std::vector<DAPPLE_UD_ID> senders;
  senders.reserve(10'000);
  const auto serve = [&](std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      const auto qpn = static_cast<std::uint32_t>(senders.size() + 1);
      client.send(client.datagram(qpn, 1));
      senders.push_back(server.take(poll_event(server.endpoint.receives)).sender);
      ok(server.reply(senders.back(), 2));
      equal(client.receive(qpn), 2);
    }
  };
  serve(500);
  DAT_IB_ADDR_HANDLE first{};
  ok(dapple_ud_sender_address(server.endpoint.handle, senders.data(), &first));
  const std::size_t heap = heap_bytes();
  const std::size_t descriptors = open_descriptors();
  serve(9'500);
  check(heap_bytes() < heap + 64 * kKiB, "the heap grew");
  equal(open_descriptors(), descriptors);

  fails(server.reply(senders[0], 3), DAT_INVALID_ADDRESS);
  server.send(first, 4);
  equal(client.receive(1), 4);
  const DAPPLE_UD_ID& oldest = senders[senders.size() - 4096];
  ok(server.reply(oldest, 5));
  equal(client.receive(oldest.qpn), 5);
}

// Posts no receive, and reports its losses when asked.
void play_deaf_receiver(const Channel& test) {
  const Station station(0);
  test.tell(station.endpoint.export_address());
  while (test.hear<bool>()) test.tell(drops_of(station.endpoint));
}
const Role kDeafReceiver{"deaf receiver", play_deaf_receiver};

BOOST_AUTO_TEST_CASE(all_that_a_stopped_receiver_loses_is_counted) {
  constexpr std::uint64_t kCount = 6000;
  Peer peer(kDeafReceiver);
  Station sender;
  const DAT_IB_ADDR_HANDLE to = sender.endpoint.import_address(peer.hear<DAPPLE_UD_ADDRESS>());
  const Buffer source = sender.node.buffer(4000);
  peer.suspend();
  for (std::uint64_t i = 0; i < kCount; ++i) {
    ok(sender.endpoint.send_to(to, source.all(), i));
    expect_success(sender.endpoint.requests, i);
  }
  peer.resume();
  DAPPLE_UD_DROPS drops{};
  eventually([&] {
    peer.tell(true);
    drops = peer.hear<DAPPLE_UD_DROPS>();
    return drops.no_receive + drops.inbox_full + drops.socket_full == kCount;
  });
  check((on_shared_memory() ? drops.inbox_full : drops.socket_full) != 0);
  equal(on_shared_memory() ? drops.socket_full : drops.inbox_full, 0);
  equal(drops_of(sender.endpoint).peer_full, drops.inbox_full);
  peer.tell(false);
  peer.finish();
}

BOOST_AUTO_TEST_CASE(sends_to_a_dead_peer_are_counted_and_harm_no_other) {
  Peer peer(kDeafReceiver);
  const Station sender;
  const Station living;
  const DAT_IB_ADDR_HANDLE to_dead = sender.endpoint.import_address(peer.hear<DAPPLE_UD_ADDRESS>());
  const DAT_IB_ADDR_HANDLE to_living = sender.handle_of(living);
  peer.kill();
  eventually([&] {
    sender.send(to_dead, 1);
    sender.send(to_living, 2);
    living.expect(2);
    return drops_of(sender.endpoint).unreachable >= 10;
  });
  equal(drops_of(sender.endpoint).send_error, 0);
}

BOOST_AUTO_TEST_CASE(once_a_death_is_known_every_send_is_counted) {
  Peer peer(kDeafReceiver);
  const Station sender;
  const DAT_IB_ADDR_HANDLE to_dead = sender.endpoint.import_address(peer.hear<DAPPLE_UD_ADDRESS>());
  peer.kill();
  // Few are sent, so that the count does not move merely because the dead inbox has filled.
  eventually([&] {
    check(!wait_for(sender.endpoint.receives, 20ms));
    sender.send(to_dead, 1);
    return drops_of(sender.endpoint).unreachable != 0;
  });
  const std::uint64_t before = drops_of(sender.endpoint).unreachable;
  for (std::uint64_t i = 0; i < 10; ++i) sender.send(to_dead, i);
  eventually([&] { return drops_of(sender.endpoint).unreachable >= before + 10; });
}

// Each refusal fails the socket's next send, whoever that is for.
BOOST_AUTO_TEST_CASE(refusals_within_a_batch_lose_nothing_else) {
  Peer peer(kDeafReceiver);
  const Station sender;
  const Station living(64);
  const std::array handles{sender.endpoint.import_address(peer.hear<DAPPLE_UD_ADDRESS>()),
                           sender.handle_of(living)};
  peer.kill();
  std::array<DAT_LMR_TRIPLET, 100> sources{};
  std::vector<DAPPLE_UD_SEND> sends;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    sources[i] = sender.segment(i);
    sends.push_back(
        {&sources[i], 1, DAT_COMPLETION_SUPPRESS_FLAG, &handles[i % 2], nullptr, nullptr, {}});
  }
  ok(dapple_ud_post_sends(sender.endpoint.handle, sends.data(), sources.size(), nullptr));
  for (std::size_t i = 1; i < sources.size(); i += 2) living.expect(i);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
