// Replies, groups, batches and counts of loss, on every device that has them.
#include <deque>
#include <map>

#include "support/datagrams.hpp"
#include "support/skips.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(datagram_services)

auto with_replies() {
  return skip_unless([] { return traits().has(DAPPLE_ATTR_UD_REPLY); },
                     "the adapter cannot answer a sender");
}

auto with_groups() {
  return skip_unless(
      [] {
        return traits().has(DAPPLE_ATTR_UD_MULTICAST) &&
               adapter_under_test().find("netdev=::1") == std::string::npos;
      },
      "the adapter has no multicast, or is on IPv6 loopback, where Linux routes none");
}

DAPPLE_UD_SEND send_of(const DAT_LMR_TRIPLET& source, const DAT_IB_ADDR_HANDLE* to,
                       std::uint64_t cookie) {
  return {&source, 1, DAT_COMPLETION_DEFAULT_FLAG, to, nullptr, nullptr, as_cookie(cookie)};
}

BOOST_AUTO_TEST_CASE(strangers_are_answered_in_any_order_after_their_buffers_are_reused,
                     *with_replies()) {
  const Station server(1);
  const std::array<Station, 3> clients;
  std::vector<DAPPLE_UD_ID> senders;
  for (const Station& client : clients) {
    client.send(client.handle_of(server), senders.size());
    senders.push_back(server.expect(senders.size()).sender);
  }
  for (const std::uint64_t round : {100U, 200U}) {
    for (const std::size_t i : {2U, 0U, 1U}) ok(server.reply(senders[i], round + i));
    for (std::size_t i = 0; i < clients.size(); ++i) {
      // An answer can be answered.
      ok(clients[i].reply(clients[i].expect(round + i).sender, i));
      server.expect(i);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_sender_gives_a_handle_like_any_other, *with_replies()) {
  const Station server;
  const Station client;
  client.send(client.handle_of(server), 1);
  const DAPPLE_UD_ID sender = server.expect(1).sender;
  DAT_IB_ADDR_HANDLE handle{};
  ok(dapple_ud_sender_address(server.endpoint.handle, &sender, &handle));
  DAPPLE_UD_ID named{};
  ok(dapple_ud_peer_id(server.endpoint.handle, &handle, &named));
  check(std::memcmp(&named, &sender, sizeof named) == 0);
  server.send(handle, 2);
  client.expect(2);
  ok(dat_ib_ud_ah_free(server.endpoint.handle, &handle));
  ok(server.reply(sender, 3));
  client.expect(3);
}

BOOST_AUTO_TEST_CASE(a_reply_to_nobody_fails_and_gives_no_event, *with_replies()) {
  const Station server;
  DAPPLE_UD_ID nobody{};
  nobody.qpn = 77;
  fails(server.reply(nobody, 1), DAT_INVALID_ADDRESS);
  DAT_IB_ADDR_HANDLE handle{};
  fails(dapple_ud_sender_address(server.endpoint.handle, &nobody, &handle), DAT_INVALID_ADDRESS);
  fails(dapple_ud_sender_address(server.endpoint.handle, nullptr, &handle), DAT_INVALID_PARAMETER);
  const auto reply = [](const Endpoint& from, const DAPPLE_UD_ID* to) {
    return dapple_ud_post_reply(from.handle, 0, nullptr, to, {}, DAT_COMPLETION_DEFAULT_FLAG);
  };
  fails(reply(server.endpoint, nullptr), DAT_INVALID_PARAMETER);
  fails(reply(server.node.endpoint(), &nobody), DAT_INVALID_HANDLE);
  expect_quiet(server.endpoint.requests);
}

// The soft device has 32 numbers for each place, so some must come back, and each with a new key.
BOOST_AUTO_TEST_CASE(a_client_that_has_an_earlier_ones_number_is_answered, *with_replies()) {
  const Station server;
  const Station clients(0);
  const DAT_IB_ADDR_HANDLE to_server = clients.handle_of(server);
  std::map<DAT_UINT32, DAT_IB_ADDR_HANDLE> kept;
  for (std::uint64_t i = 0; i < 33; ++i) {
    const Endpoint client = clients.node.sibling(clients.endpoint, ud_attributes(2));
    ok(client.send_to(to_server, {clients.segment(i)}, i));
    expect_success(client.requests, i);
    const DAPPLE_UD_ID sender = server.expect(i).sender;
    const auto [handle, is_new] = kept.try_emplace(sender.qpn);
    if (is_new) ok(dapple_ud_sender_address(server.endpoint.handle, &sender, &handle->second));
    for (const bool by_handle : {false, true}) {
      ok(client.receive(clients.inbox.part(0, Station::kSlot), i));
      if (by_handle) {
        server.send(handle->second, i);
      } else {
        ok(server.reply(sender, i));
      }
      expect_success(client.receives, i);
    }
    ok(dat_ep_free(client.handle));
  }
}

BOOST_AUTO_TEST_CASE(more_clients_than_kept_handles_are_all_answered, *with_replies()) {
  const Station server;
  const Station clients(0);
  const DAT_IB_ADDR_HANDLE to_server = clients.handle_of(server);
  std::vector<std::pair<Endpoint, DAPPLE_UD_ID>> heard;
  for (std::uint64_t i = 0; i < 260; ++i) {
    const Endpoint client = clients.node.sibling(clients.endpoint, ud_attributes(1));
    ok(client.send_to(to_server, {clients.segment(i)}, i));
    expect_success(client.requests, i);
    heard.emplace_back(client, server.expect(i).sender);
  }
  // They come round again, some after their handles have gone.
  for (std::uint64_t i = 0; i < 2 * heard.size(); ++i) {
    const auto& [client, sender] = heard[i % heard.size()];
    ok(client.receive(clients.inbox.part(0, Station::kSlot), i));
    ok(server.reply(sender, i));
    equal(expect_success(client.receives, i).dto().ep_handle, client.handle);
    equal(clients.inbox.word(DAPPLE_UD_HEADER_SIZE / 8), i);
  }
}

BOOST_AUTO_TEST_CASE(each_member_gets_one_copy_until_it_leaves, *with_groups()) {
  const GroupAddress group = own_group(1);
  const Station publisher;
  const Station first;
  const Station second;
  const Station outsider;
  first.join(group);
  second.join(group);
  outsider.join(own_group(2));
  const DAT_IB_ADDR_HANDLE to_group = publisher.handle_of(group);
  for (std::uint64_t i = 0; i < 8; ++i) publisher.send(to_group, i);
  for (std::uint64_t i = 0; i < 8; ++i) first.expect(i);
  for (std::uint64_t i = 0; i < 7; ++i) second.expect(i);
  const DAPPLE_UD_ID sender = second.expect(7).sender;
  ok(second.reply(sender, 50));
  publisher.expect(50);

  ok(dapple_ud_leave(first.endpoint.handle, group.pointer()));
  publisher.join(group);
  publisher.send(to_group, 8);
  second.expect(8);
  publisher.expect(8);
  for (const Station* station : {&publisher, &first, &second, &outsider}) {
    expect_quiet(station->endpoint.receives);
  }
  first.join(group);
  publisher.send(to_group, 9);
  first.expect(9);
}

BOOST_AUTO_TEST_CASE(members_on_one_adapter_come_and_go_independently, *with_groups()) {
  const GroupAddress group = own_group(3);
  const Station publisher;
  const Station member;
  // One that posts nothing, and one that is freed without leaving.
  const Endpoint idle = member.node.endpoint(ud_attributes());
  const Endpoint freed = member.node.endpoint(ud_attributes());
  ok(dapple_ud_join(freed.handle, group.pointer()));
  ok(dapple_ud_join(idle.handle, group.pointer()));
  member.join(group);
  ok(freed.receive(member.inbox.part(100 * Station::kSlot, Station::kSlot), 1));
  const DAT_IB_ADDR_HANDLE to_group = publisher.handle_of(group);
  publisher.send(to_group, 1);
  member.expect(1);
  equal(expect_success(freed.receives, 1).length(), DAPPLE_UD_HEADER_SIZE + 8);
  ok(dat_ep_free(freed.handle));
  publisher.send(to_group, 2);
  member.expect(2);
}

BOOST_AUTO_TEST_CASE(bad_groups_and_memberships_are_refused, *with_groups()) {
  const Station station;
  DAT_EP_HANDLE ep = station.endpoint.handle;
  const GroupAddress group = own_group(4);
  const GroupAddress host("127.0.0.1");
  const sockaddr nonsense{AF_UNIX, {}};
  DAT_IB_ADDR_HANDLE handle{};
  fails(dapple_ud_join(ep, host.pointer()), DAT_INVALID_ADDRESS);
  fails(dapple_ud_join(ep, &nonsense), DAT_INVALID_ADDRESS);
  fails(dapple_ud_group_address(ep, host.pointer(), &handle), DAT_INVALID_ADDRESS);
  fails(dapple_ud_join(ep, nullptr), DAT_INVALID_PARAMETER);
  fails(dapple_ud_join(station.node.endpoint().handle, group.pointer()), DAT_INVALID_HANDLE);
  fails(dapple_ud_leave(ep, group.pointer()), DAT_INVALID_STATE);
  station.join(group);
  fails(dapple_ud_join(ep, group.pointer()), DAT_INVALID_STATE);
  ok(dapple_ud_leave(ep, group.pointer()));
  fails(dapple_ud_leave(ep, group.pointer()), DAT_INVALID_STATE);
}

BOOST_AUTO_TEST_CASE(a_batch_keeps_its_order_lengths_and_destinations, *needs(Need::datagrams)) {
  constexpr std::size_t kCount = 150;
  const Station sender;
  const std::array<Station, 2> receivers{Station(kCount), Station(kCount)};
  const std::array handles{sender.handle_of(receivers[0]), sender.handle_of(receivers[1])};
  const auto target = [](std::size_t i) { return i >= 100 && i % 3 == 0 ? 1U : 0U; };
  const auto length = [](std::size_t i) { return i % 40 == 39 ? 16U : 8U; };
  const DAT_UINT32 immediate = 0xfeed;
  std::deque<DAT_LMR_TRIPLET> sources;
  std::vector<DAPPLE_UD_SEND> sends;
  for (std::size_t i = 0; i < kCount; ++i) {
    sources.push_back(sender.numbers.segment(i * 8, length(i)));
    sends.push_back(send_of(sources.back(), &handles[target(i)], i));
  }
  sends[5].immediate = &immediate;
  sends[6].flags = DAT_COMPLETION_SUPPRESS_FLAG;
  DAT_COUNT posted = 0;
  ok(dapple_ud_post_sends(sender.endpoint.handle, sends.data(), kCount, &posted));
  equal(posted, kCount);
  for (std::size_t i = 0; i < kCount; ++i) {
    if (i != 6) expect_success(sender.endpoint.requests, i);
    const Event event = receivers[target(i)].expect(i).event;
    equal(event.length(), DAPPLE_UD_HEADER_SIZE + length(i));
    equal(event.operation(), i == 5 ? DAT_IB_DTO_RECV_UD_IMMED : DAT_IB_DTO_RECV_UD);
    if (i == 5) equal(event.extension().val.immed.data, immediate);
  }
}

BOOST_AUTO_TEST_CASE(a_batch_stops_at_its_first_bad_entry, *needs(Need::datagrams)) {
  Station sender;
  const Station receiver;
  const DAT_IB_ADDR_HANDLE to = sender.handle_of(receiver);
  const DAT_LMR_TRIPLET good = sender.segment(1);
  const DAT_LMR_TRIPLET too_long = sender.node.buffer(traits().mtu() + 1).all()[0];
  const std::array<std::uint64_t, 2> words{7, 8};
  const DAT_LMR_TRIPLET seven{reinterpret_cast<std::uintptr_t>(&words[0]), 8, 0};
  const DAT_LMR_TRIPLET eight{reinterpret_cast<std::uintptr_t>(&words[1]), 8, 0};
  const std::array sends{send_of(good, &to, 0), send_of(seven, &to, 1), send_of(eight, &to, 2),
                         send_of(too_long, &to, 3), send_of(good, &to, 4)};
  DAT_EP_HANDLE ep = sender.endpoint.handle;
  DAT_COUNT posted = 0;
  fails(dapple_ud_post_sends(ep, sends.data(), 5, &posted), DAT_LENGTH_ERROR);
  equal(posted, 3);
  for (const std::uint64_t cookie : {0U, 1U, 2U}) expect_success(sender.endpoint.requests, cookie);
  for (const std::uint64_t number : {1U, 7U, 8U}) receiver.expect(number);
  expect_quiet(receiver.endpoint.receives);

  ok(dapple_ud_post_sends(ep, nullptr, 0, nullptr));
  fails(dapple_ud_post_sends(ep, nullptr, 1, &posted), DAT_INVALID_PARAMETER);
  fails(dapple_ud_post_sends(ep, sends.data(), -1, &posted), DAT_INVALID_PARAMETER);
  const DAPPLE_UD_SEND nowhere = send_of(good, nullptr, 0);
  fails(dapple_ud_post_sends(ep, &nowhere, 1, &posted), DAT_INVALID_PARAMETER);
  equal(posted, 0);
}

BOOST_AUTO_TEST_CASE(receives_events_and_replies_go_in_batches_too, *with_replies()) {
  constexpr std::size_t kCount = 12;
  const Station server(0);
  const std::array<Station, 2> clients;
  std::deque<DAT_LMR_TRIPLET> segments;
  std::vector<DAPPLE_UD_RECV> receives;
  for (std::size_t i = 0; i <= kCount; ++i) {
    segments.push_back(server.inbox.segment(i * Station::kSlot, Station::kSlot));
    receives.push_back({&segments.back(), 1, as_cookie(i)});
  }
  segments.back().segment_length += 1 << 20;
  DAT_COUNT count = 0;
  fails(dapple_ud_post_recvs(server.endpoint.handle, receives.data(), kCount + 1, &count),
        DAT_INVALID_PARAMETER);
  equal(count, kCount);

  std::array<Event, 5> events;
  const auto dequeue_many = [&] {
    return dapple_evd_dequeue_many(server.endpoint.receives, events.data(), 5, &count);
  };
  fails(dequeue_many(), DAT_QUEUE_EMPTY);
  equal(count, 0);
  for (std::size_t i = 0; i < kCount; ++i) {
    clients[i % 2].send(clients[i % 2].handle_of(server), i);
  }
  std::deque<DAPPLE_UD_ID> senders;
  std::vector<DAPPLE_UD_SEND> replies;
  eventually([&] {
    if (dequeue_many() != DAT_SUCCESS) return false;
    require(count >= 1 && count <= 5);
    for (const Event& event : std::span(events).first(static_cast<std::size_t>(count))) {
      equal(event.cookie(), replies.size());
      const Station::Arrival arrival = server.take(event);
      segments.push_back(server.segment(arrival.number + 100));
      replies.push_back(send_of(segments.back(), nullptr, arrival.number));
      replies.back().sender = &senders.emplace_back(arrival.sender);
    }
    return replies.size() == kCount;
  });
  ok(dapple_ud_post_sends(server.endpoint.handle, replies.data(), kCount, &count));
  for (std::size_t i = 0; i < kCount; ++i) clients[i % 2].expect(i + 100);
}

BOOST_AUTO_TEST_CASE(many_events_come_in_one_call) {
  const Node node;
  DAT_EVD_HANDLE evd = node.evd(DAT_EVD_SOFTWARE_FLAG);
  std::array<Event, 4> events;
  for (Event& event : events) {
    event.event_number = DAT_SOFTWARE_EVENT;
    event.event_data.software_event_data.pointer = &event;
    ok(dat_evd_post_se(evd, &event));
  }
  std::array<Event, 3> taken;
  DAT_COUNT count = 0;
  fails(dapple_evd_dequeue_many(evd, taken.data(), 0, &count), DAT_INVALID_PARAMETER);
  fails(dapple_evd_dequeue_many(evd, nullptr, 3, &count), DAT_INVALID_PARAMETER);
  fails(dapple_evd_dequeue_many(evd, taken.data(), 3, nullptr), DAT_INVALID_PARAMETER);
  fails(dapple_evd_dequeue_many(node.pz, taken.data(), 3, &count), DAT_INVALID_HANDLE);
  ok(dapple_evd_dequeue_many(evd, taken.data(), 3, &count));
  equal(count, 3);
  equal(taken[2].event_data.software_event_data.pointer, &events[2]);
  ok(dapple_evd_dequeue_many(evd, taken.data(), 3, &count));
  equal(count, 1);
  equal(taken[0].event_data.software_event_data.pointer, &events[3]);
}

BOOST_AUTO_TEST_CASE(the_end_of_a_burst_leaves_with_no_further_call, *needs(Need::datagrams)) {
  constexpr std::uint64_t kCount = 100;
  const Station sender;
  const Station receiver(kCount);
  const DAT_IB_ADDR_HANDLE to = sender.handle_of(receiver);
  const auto burst = [&] {
    for (std::uint64_t i = 0; i < kCount; ++i) {
      ok(sender.endpoint.send_to(to, {sender.segment(i)}, i));
    }
  };
  burst();
  for (std::uint64_t i = 0; i < kCount; ++i) receiver.expect(i);
  for (std::uint64_t i = 0; i < kCount; ++i) expect_success(sender.endpoint.requests, i);
  burst();
  ok(dat_ep_free(sender.endpoint.handle));
  for (std::uint64_t i = 0; i < kCount; ++i) receiver.expect(i);
}

BOOST_AUTO_TEST_CASE(a_datagram_that_is_too_long_is_counted,
                     *skip_unless([] { return traits().soft() || traits().iwarp(); },
                                  "Soft-RoCE drops it in silence, unless the receive is shared")) {
  const Station sender;
  const Station receiver(0);
  ok(receiver.endpoint.receive(receiver.inbox.part(0, DAPPLE_UD_HEADER_SIZE + 4), 1));
  equal(drops_of(receiver.endpoint).too_long, 0);
  sender.send(sender.handle_of(receiver), 1);
  expect_status(receiver.endpoint.receives, 1, DAT_DTO_ERR_LOCAL_LENGTH);
  equal(drops_of(receiver.endpoint).too_long, 1);
  equal(drops_of(sender.endpoint).too_long, 0);
  equal(drops_of(sender.endpoint).reserved[0], DAPPLE_NOT_COUNTED);
  fails(dapple_ud_query_drops(sender.endpoint.handle, nullptr), DAT_INVALID_PARAMETER);
}

BOOST_AUTO_TEST_CASE(a_datagram_of_the_paths_size_arrives, *needs(Need::datagrams)) {
  Station sender;
  Station receiver(0);
  DAT_IB_ADDR_HANDLE to = sender.handle_of(receiver);
  DAT_COUNT bytes = 0;
  ok(dapple_ud_path_payload(sender.endpoint.handle, &to, &bytes));
  const auto size = static_cast<std::size_t>(bytes);
  require(size >= 256 && size <= traits().mtu());
  // Loopback has room for anything.
  if (traits().soft()) equal(size, traits().mtu());
  const Buffer inbox = receiver.node.buffer(DAPPLE_UD_HEADER_SIZE + size);
  ok(receiver.endpoint.receive(inbox.all(), 1));
  ok(sender.endpoint.send_to(to, sender.node.patterned(size, 5).all(), 2));
  expect_success(receiver.endpoint.receives, 1);
  check(holds(inbox.bytes(DAPPLE_UD_HEADER_SIZE, size), 5));
  ok(dat_ib_ud_ah_free(sender.endpoint.handle, &to));
  fails(dapple_ud_path_payload(sender.endpoint.handle, &to, &bytes), DAT_INVALID_HANDLE);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
