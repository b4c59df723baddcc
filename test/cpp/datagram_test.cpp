#include <array>
#include <dapple/datagram.hpp>
#include <deque>
#include <sstream>
#include <unordered_set>

#include "support.hpp"

namespace dapple::test {

struct Sockets : TwoAdapters {
  std::string receive_text(DatagramSocket& socket) {
    std::string text(socket.mtu(), '\0');
    last = socket.receive(asio::buffer(text));
    text.resize(last.size);
    return text;
  }

  DatagramSocket alice{near};
  DatagramSocket bob{far};
  Peer to_bob = alice.peers().insert(bob.address());
  Peer to_alice = bob.peers().insert(alice.address());
  Datagram last;
};

inline asio::const_buffer payload(std::string_view text) { return {text.data(), text.size()}; }

// For a test that frees its qualifier and wants it back: listen(0) elsewhere would take a low one.
inline Endpoint listen_out_of_the_way(DatagramSocket& socket) {
  const auto first = static_cast<Qualifier>(20'000 + ::getpid() % 10'000);
  for (Qualifier qualifier = first;; ++qualifier) {
    try {
      return socket.listen(qualifier);
    } catch (const boost::system::system_error&) {
      if (qualifier == first + 100) throw;
    }
  }
}

template <class Value>
std::string printed(const Value& value) {
  return (std::ostringstream() << value).str();
}

BOOST_AUTO_TEST_CASE(datagram_sockets_open_only_where_the_adapter_has_them) {
  asio::io_context io;
  const Adapter adapter(io);
  if (adapter.attribute(DAT_IB_ATTR_UD) == "TRUE") {
    BOOST_TEST(DatagramSocket(adapter).is_open());
    BOOST_CHECK_THROW(DatagramSocket(adapter, 0), boost::system::system_error);
  } else {
    BOOST_CHECK_EXCEPTION(DatagramSocket{adapter}, boost::system::system_error,
                          [](const auto& e) { return e.code() == errc::operation_not_supported; });
  }
}

BOOST_FIXTURE_TEST_SUITE(datagram, Sockets, *boost::unit_test::precondition(Needs{DAT_IB_ATTR_UD}))

BOOST_AUTO_TEST_CASE(a_receive_gives_the_payload_the_sender_and_the_immediate) {
  for (const std::optional<std::uint32_t> immediate :
       {std::optional<std::uint32_t>(), {0U}, {0xfedc'ba98U}}) {
    for (const std::string_view text : {"", "hello"}) {
      BOOST_TEST(alice.send_to(payload(text), to_bob, immediate) == text.size());
      BOOST_TEST(alice.inject(payload(text), to_bob, immediate));
      for (int copy = 0; copy < 2; ++copy) {
        BOOST_TEST(receive_text(bob) == text);
        BOOST_TEST((last.sender == to_alice && last.immediate == immediate));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(gathers_and_scatters) {
  Outcome sent;
  Outcome<Datagram> received;
  std::string head(4, '.');
  std::string tail(6, '.');
  bob.async_receive(std::array{asio::buffer(head), asio::buffer(tail)}, received.handler());
  run_briefly();
  alice.async_send_to(std::array{payload("ab"), payload(""), payload("cdefg")}, to_bob, 5,
                      sent.handler());
  BOOST_TEST(sent.calls == 0);
  run();
  BOOST_TEST(sent.value == 7U);
  BOOST_TEST(received.value.size == 7U);
  BOOST_TEST((received.value.immediate == 5U));
  BOOST_TEST(head + tail == "abcdefg...");
}

BOOST_AUTO_TEST_CASE(sizes_are_checked_at_both_ends) {
  const std::string full = text_of(random_bytes(alice.mtu()));
  error_code error;
  alice.send_to(payload(full + "x"), to_bob, error);
  CHECK_ERROR(error, asio::error::message_size);
  BOOST_TEST(!alice.inject(payload(std::string(alice.max_inject() + 1, 'x')), to_bob, error));
  CHECK_ERROR(error, asio::error::message_size);

  alice.send_to(payload(full), to_bob);
  BOOST_TEST((receive_text(bob) == full));
  alice.send_to(payload("too long"), to_bob);
  std::string start(3, '.');
  BOOST_TEST(bob.receive(asio::buffer(start), error).size == 3U);
  CHECK_ERROR(error, asio::error::message_size);
  BOOST_TEST(start == "too");
  BOOST_TEST(printed(bob.drops()) == "too_long=1");
  BOOST_TEST(printed(alice.drops()) == "none");
  BOOST_TEST((alice.path_payload(to_bob) >= 512 && alice.path_payload(to_bob) <= alice.mtu()));
}

BOOST_AUTO_TEST_CASE(the_table_looks_up_and_removes) {
  BOOST_TEST((alice.peers().lookup(to_bob) == bob.address()));
  BOOST_TEST((alice.peers().insert(bob.address()) == to_bob));
  BOOST_TEST(alice.peers().size() == 1U);
  alice.send_to(payload("before"), to_bob);
  BOOST_TEST(alice.peers().remove(to_bob));
  BOOST_TEST(!alice.peers().remove(to_bob));
  BOOST_TEST(!alice.peers().lookup(to_bob).has_value());
  error_code error;
  alice.send_to(payload("after"), to_bob, error);
  CHECK_ERROR(error, Errc::unknown_peer);
  BOOST_TEST(!alice.inject(payload("after"), Peer(), error));
  CHECK_ERROR(error, Errc::unknown_peer);
  BOOST_TEST(receive_text(bob) == "before");

  bob.send_to(payload("from a stranger"), to_alice);
  BOOST_TEST(receive_text(alice) == "from a stranger");
  BOOST_TEST((last.sender == to_bob && !alice.peers().contains(last.sender)));
  alice.peers().insert(DatagramAddress{}, error);
  BOOST_TEST(error.failed());
  BOOST_TEST(alice.peers().size() == 0U);
}

BOOST_AUTO_TEST_CASE(a_handshake_fills_both_tables) {
  DatagramSocket carol(near);
  const Endpoint where = bob.listen();
  const Endpoint nobody = Listener(far).local_endpoint();
  const Listener reliable(far);
  Outcome<Datagram> received;
  std::array<Outcome<Peer>, 3> inserted;
  char text[8];
  bob.async_receive(asio::buffer(text), received.handler());
  carol.peers().async_insert(nobody, inserted[0].handler());
  carol.peers().async_insert(reliable.local_endpoint(), inserted[1].handler());
  carol.peers().async_insert({where.address().to_string(), where.qualifier()},
                             inserted[2].handler());
  run_until([&] { return std::ranges::all_of(inserted, &Outcome<Peer>::calls); });
  CHECK_ERROR(inserted[0].error, asio::error::connection_refused);
  CHECK_ERROR(inserted[1].error, asio::error::connection_refused);
  BOOST_REQUIRE(inserted[2].value == to_bob);
  BOOST_TEST((carol.peers().lookup(to_bob) == bob.address()));

  carol.send_to(payload("ping"), to_bob);
  run();
  BOOST_TEST((bob.peers().lookup(received.value.sender) == carol.address()));
  bob.send_to(payload("pong"), received.value.sender);
  BOOST_TEST(receive_text(carol) == "pong");
}

BOOST_AUTO_TEST_CASE(any_sender_can_be_answered_and_kept) {
  DatagramSocket stranger(near);
  stranger.send_to(payload("hello"), stranger.peers().insert(bob.address()));
  BOOST_TEST(receive_text(bob) == "hello");
  const Peer sender = last.sender;
  bob.send_to(payload("plain"), sender);
  bob.send_to(payload("marked"), sender, 7);
  BOOST_TEST(bob.inject(payload("injected"), sender));
  BOOST_TEST(bob.path_payload(sender) == bob.path_payload(to_alice));
  BOOST_TEST(!bob.peers().contains(sender));
  BOOST_TEST((bob.peers().insert(sender) == sender && bob.peers().contains(sender)));
  bob.send_to(payload("kept"), sender);
  for (const std::string_view text : {"plain", "marked", "injected", "kept"}) {
    BOOST_TEST(receive_text(stranger) == text);
    BOOST_TEST(last.immediate.has_value() == (text == "marked"));
  }
  error_code error;
  bob.peers().insert(Peer(), error);
  CHECK_ERROR(error, Errc::unknown_peer);
}

// The silent seeds' adapter is never polled, so their handshakes would take 30 s each.
BOOST_AUTO_TEST_CASE(inserts_run_at_once_and_a_cancelled_one_enters_nobody) {
  const Adapter silent(io);
  DatagramSocket seed(silent);
  DatagramSocket carol(near);
  const Endpoint stuck = seed.listen();
  std::array<Outcome<Peer>, 5> waiting;
  Outcome<Peer> live;
  Outcome<Peer> joined;
  for (auto& one : waiting) carol.peers().async_insert(stuck, one.handler());
  carol.peers().async_insert(bob.listen(), live.handler());
  bob.peers().async_wait_for_join(joined.handler());
  run_until([&] { return live.calls == 1 && joined.calls == 1; });
  BOOST_TEST(live.value == to_bob);
  BOOST_TEST((bob.peers().lookup(joined.value) == carol.address()));
  BOOST_TEST(std::ranges::none_of(waiting, &Outcome<Peer>::calls));

  error_code error;
  carol.peers().insert(stuck, 5ms, error);
  CHECK_ERROR(error, asio::error::timed_out);
  waiting[0].signal.emit(asio::cancellation_type::total);
  run_until([&] { return waiting[0].calls == 1; });
  BOOST_TEST(waiting[1].calls == 0);
  carol.cancel();
  run();
  for (const auto& one : waiting) CHECK_ERROR(one.error, asio::error::operation_aborted);

  // Now it answers, and only a later request is still there.
  alice.peers().async_insert(stuck, live.handler());
  seed.peers().async_wait_for_join(joined.handler());
  run();
  BOOST_TEST(joined.value == to_alice);
  await([&] { return seed.peers().list() == std::vector{to_alice}; });
  BOOST_TEST((carol.peers().list() == std::vector{to_bob}));
}

BOOST_AUTO_TEST_CASE(peers_are_listed_printed_and_limited) {
  BOOST_TEST((bob.peers().host(to_alice) == near.address()));
  BOOST_TEST(!bob.peers().host(to_bob).has_value());
  BOOST_TEST(printed(Peer({{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}, 17})) ==
             "fe80::1/17");
  BOOST_TEST(printed(Endpoint("::1", 7000)) == "[::1]:7000");
  error_code error;
  bob.peers().wait_for_join(error);
  CHECK_ERROR(error, Errc::not_listening);

  bob.peers().set_limit(1);
  DatagramSocket carol(near);
  Outcome<Peer> inserted;
  carol.peers().async_insert(bob.listen(), inserted.handler());
  Outcome<Datagram> received;
  bob.async_receive(asio::mutable_buffer(), received.handler());
  run_until([&] { return inserted.calls == 1; });
  carol.send_to(payload(""), inserted.value);
  run();
  bob.send_to(payload("answered all the same"), received.value.sender);
  BOOST_TEST(receive_text(carol) == "answered all the same");
  bob.peers().wait_for_join(20ms, error);
  CHECK_ERROR(error, asio::error::timed_out);
  BOOST_TEST((bob.peers().list() == std::vector{to_alice}));
}

BOOST_AUTO_TEST_CASE(a_socket_that_only_injects_admits_subscribers) {
  DatagramSocket subscriber(near);
  Outcome<Peer> inserted;
  subscriber.peers().async_insert(bob.listen(), inserted.handler());
  await([&] {
    (void)bob.inject(payload("news"), to_alice);
    io.poll();
    return inserted.calls == 1;
  });
  BOOST_TEST(inserted.value == to_bob);
}

BOOST_AUTO_TEST_CASE(sends_to_an_endpoint_follow_the_socket_that_listens_there) {
  const Endpoint where = listen_out_of_the_way(bob);
  BOOST_TEST(bob.tcp_port() == where.qualifier() + 1000);
  DatagramSocket client(near);
  const auto reaches = [&](DatagramSocket& server) {
    Outcome<Datagram> received;
    std::deque<Outcome<>> sent;
    server.async_receive(asio::mutable_buffer(), received.handler());
    await([&] {
      client.async_send_to(payload(""), where, sent.emplace_back().handler());
      run_briefly();
      return received.calls == 1;
    });
    run();
    BOOST_TEST(std::ranges::none_of(sent, [](const auto& one) { return one.error.failed(); }));
    BOOST_REQUIRE(client.peers().size() == 1U);
    BOOST_TEST((client.peers().lookup(client.peers().list()[0]) == server.address()));
  };
  reaches(bob);
  bob.close();
  DatagramSocket successor(far);
  successor.listen(where.qualifier());
  reaches(successor);

  successor.close();
  DatagramSocket late(near);
  BOOST_TEST(late.send_to(payload("lost"), where) == 4U);
  BOOST_TEST((late.drops().unreachable == 1U));
}

BOOST_AUTO_TEST_CASE(a_group_reaches_its_members_until_they_leave,
                     *boost::unit_test::precondition(Needs{DAPPLE_ATTR_UD_MULTICAST})) {
  const Group group("239.78.0." + std::to_string(::getpid() % 256));
  DatagramSocket carol(far);
  bob.join(group);
  carol.join(group);
  error_code error;
  bob.join(group, error);
  CHECK_ERROR(error, Errc::already_member);
  alice.leave(group, error);
  CHECK_ERROR(error, Errc::not_member);
  alice.join(Group("127.0.0.1"), error);
  CHECK_ERROR(error, errc::address_not_available);

  const std::array<OutgoingDatagram, 2> news{{{payload("one"), group}, {payload("two"), group}}};
  BOOST_TEST(alice.send_many(news) == 2U);
  for (DatagramSocket* member : {&bob, &carol}) {
    BOOST_TEST(receive_text(*member) == "one");
    BOOST_TEST(receive_text(*member) == "two");
    BOOST_TEST(last.sender == to_alice);
  }
  bob.leave(group);
  alice.send_to(payload("three"), group);
  BOOST_TEST(receive_text(carol) == "three");
  bob.receive(asio::mutable_buffer(), 20ms, error);
  CHECK_ERROR(error, asio::error::timed_out);
}

BOOST_AUTO_TEST_CASE(batches_keep_their_order_and_stop_at_a_failure) {
  std::array<std::uint32_t, 100> numbers{};
  std::vector<OutgoingDatagram> out;
  for (std::uint32_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = i;
    out.push_back({asio::buffer(&numbers[i], sizeof i), to_bob, i});
  }
  out.push_back({payload("to nobody"), Peer()});
  out.push_back({payload("never sent"), to_bob});
  std::array<std::uint32_t, 70> values{};
  std::array<IncomingDatagram, 70> in;
  for (std::size_t i = 0; i < in.size(); ++i) in[i].buffer = asio::buffer(&values[i], 4);

  for (int round = 0; round < 4; ++round) {  // more than the socket has slots
    Outcome sent;
    alice.async_send_many(out, sent.handler());
    run();
    CHECK_ERROR(sent.error, Errc::unknown_peer);
    BOOST_REQUIRE(sent.value == numbers.size());
    for (std::uint32_t next = 0; next < numbers.size();) {
      const std::size_t count = bob.receive_many(in, 60s);
      for (std::size_t i = 0; i < count; ++i, ++next) {
        BOOST_REQUIRE(values[i] == next && in[i].immediate == next && in[i].size == 4 &&
                      in[i].sender == to_alice && !in[i].truncated);
      }
    }
  }
  Outcome received;
  bob.async_receive_many(in, received.handler());
  alice.send_to(payload("longer"), to_bob);
  run();
  BOOST_TEST((received.value == 1U && in[0].truncated && in[0].size == 4U));
}

BOOST_AUTO_TEST_CASE(a_batch_for_a_silent_endpoint_holds_up_no_other_send) {
  const Adapter silent(io);
  DatagramSocket seed(silent);
  const std::array<OutgoingDatagram, 1> out{{{payload("stuck"), seed.listen()}}};
  Outcome batch;
  Outcome single;
  alice.async_send_many(out, batch.handler());
  alice.async_send_to(payload("passes"), to_bob, single.handler());
  run_until([&] { return single.calls + batch.calls != 0; });
  BOOST_TEST((single.calls == 1 && batch.calls == 0));
  alice.cancel();
  run();
  BOOST_TEST(receive_text(bob) == "passes");
}

BOOST_AUTO_TEST_CASE(sparse_datagrams_wake_a_socket_however_it_waited_before) {
  for (std::uint32_t i = 0; i < 60; ++i) {
    Outcome<Datagram> received;
    bob.async_receive(asio::mutable_buffer(), received.handler());
    io.restart();
    io.run_for(1ms);
    error_code error;
    if (i % 5 == 0) DatagramSocket(far, 1).receive(asio::mutable_buffer(), 200us, error);
    alice.send_to(payload(""), to_bob, i);
    run();
    BOOST_REQUIRE(received.value.immediate == i);
  }
}

BOOST_AUTO_TEST_CASE(a_cancelled_receive_loses_no_datagram) {
  char text[8];
  std::array<Outcome<Datagram>, 3> received;
  for (auto& one : received) bob.async_receive(asio::buffer(text), one.handler());
  received[0].signal.emit(asio::cancellation_type::total);
  alice.send_to(payload("kept"), to_bob);
  run_until([&] { return received[1].calls == 1; });
  bob.cancel();
  run();
  CHECK_ERROR(received[0].error, asio::error::operation_aborted);
  BOOST_TEST(received[1].value.size == 4U);
  CHECK_ERROR(received[2].error, asio::error::operation_aborted);

  bob.close();
  error_code error;
  BOOST_TEST(!bob.try_receive(asio::buffer(text), error).has_value());
  CHECK_ERROR(error, asio::error::bad_descriptor);
}

BOOST_AUTO_TEST_CASE(polling_keeps_up_through_many_turns_of_the_slots) {
  std::uint32_t value = 0;
  BOOST_TEST(!bob.try_receive(asio::buffer(&value, sizeof value)).has_value());
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  for (std::uint32_t first = 0; first < 1000; first += 100) {
    for (std::uint32_t i = first; i < first + 100; ++i) {
      const asio::const_buffer message(&i, sizeof i);
      if (i % 2 == 0 || !alice.inject(message, to_bob)) alice.send_to(message, to_bob);
    }
    for (std::uint32_t i = first; i < first + 100; ++i) {
      while (!bob.try_receive(asio::buffer(&value, sizeof value))) {
        if (std::chrono::steady_clock::now() > deadline) BOOST_FAIL("datagram " << i << " is lost");
      }
      BOOST_REQUIRE_EQUAL(value, i);
    }
  }
}

BOOST_AUTO_TEST_CASE(one_socket_serves_ten_thousand_peers) {
  const std::size_t count = setting("DAPPLE_TEST_PEERS", 10'000);
  std::vector<DatagramSocket> clients;
  std::vector<Peer> peers;
  for (std::size_t i = 0; i < count; ++i) {
    clients.emplace_back(near, 1).peers().insert(bob.address());
    peers.push_back(bob.peers().insert(clients.back().address()));
  }
  BOOST_TEST(bob.peers().size() == count + 1);
  BOOST_TEST(std::unordered_set<Peer>(peers.begin(), peers.end()).size() == count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::string name = std::to_string(i);
    clients[i].send_to(payload(name), to_bob);
    const std::string request = receive_text(bob);
    BOOST_REQUIRE(last.sender == peers[i]);
    bob.send_to(payload(request), last.sender);
    BOOST_REQUIRE_EQUAL(receive_text(clients[i]), name);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace dapple::test
