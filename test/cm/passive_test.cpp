// The acceptor, against scripted requesters.
#include <sys/resource.h>
#include <unistd.h>

#include <ctime>
#include <random>
#include <thread>

#include "fixture.hpp"

namespace dapple::cm::test {
BOOST_AUTO_TEST_SUITE(passive_tests)

struct Listening : Pair {
  using Pair::Pair;

  [[nodiscard]] RawSocket sending(const std::string& data) const {
    RawSocket peer = RawSocket::connected(port_of(qualifier));
    peer.send(data);
    return peer;
  }
  // Makes the sink take only as many requests as there is room for.
  void limit_room() {
    server.admit_with([this](const Request&) {
      ++offers;
      if (room == 0) return Admission::later;
      --room;
      return Admission::taken;
    });
  }
  void add_room(int count) {
    server.call([&](Manager& cm) {
      room += count;
      cm.resume(listener);
    });
  }
  bool was_offered() {
    return eventually([this] { return server.call([this](Manager&) { return offers > 0; }); });
  }

  int room = 0;
  int offers = 0;
};

BOOST_FIXTURE_TEST_CASE(request_and_ready_may_be_split_at_any_byte, Listening) {
  const std::string request = dapple_message(kRequest, qualifier, "hello");
  const std::string ready = from_hex("000a 0005 01020304");
  for (std::size_t cut = 1; cut < request.size(); ++cut) {
    const RawSocket peer = sending(request.substr(0, cut));
    BOOST_TEST(server.stays_quiet(1ms));
    peer.send(request.substr(cut));
    const Event event = server.request();
    BOOST_TEST(event.data == "hello");
    server.accept(event.connection, server_qp);
    BOOST_TEST(peer.receive(148).substr(0, 4) == from_hex("000a 0002"));
    peer.send(ready.substr(0, cut % 8));
    BOOST_TEST(server.stays_quiet(1ms));
    peer.send(ready.substr(cut % 8));
    server.established();
    BOOST_TEST(std::exchange(server_qp.word_received, 0) == 0x01020304U);
    server.close(event.connection);
  }
}

BOOST_FIXTURE_TEST_CASE(stocks_second_attempt_connects_from_its_real_address, Listening) {
  const RawSocket peer = sending(stock_message(kRequest, "ABCD").insert(148, "AB"));
  const Event event = server.request();
  BOOST_TEST(event.data == "ABCD");
  BOOST_TEST(event.request.max_reply_data == 68U);
  BOOST_TEST(to_string(event.request.remote_address) == "127.0.0.1");
  BOOST_TEST(event.request.remote_address.port() == peer.local_port());
  server.accept(event.connection, server_qp, "ok");
  BOOST_TEST(peer.receive(150).substr(148) == "ok");
  peer.send(kStockReady);
  BOOST_TEST(server.established().established.path.stock_peer);
}

BOOST_FIXTURE_TEST_CASE(strays_are_dropped_quietly, Listening) {
  std::mt19937 random(1);
  for (std::size_t size = 4; size < 600; size += 7) {
    std::string garbage(size, '\0');
    for (char& byte : garbage) byte = static_cast<char>(random());
    BOOST_TEST(sending(garbage).receive_all() == "");
  }
  const std::string request = stock_message(kRequest, "never whole");
  for (std::size_t cut = 0; cut < request.size(); ++cut) sending(request.substr(0, cut)).close();
  establish();
  BOOST_TEST(server.logged(Topic::error) + server.logged(Topic::warning) == "");
  BOOST_TEST(contains(server.logged(Topic::cm), "not a DAT connection request"));
}

BOOST_FIXTURE_TEST_CASE(unusable_requests_are_refused_unseen, Listening) {
  for (const std::string& request :
       {stock_message(kRequest, "", 5), stock_message(kRequest, pattern(69)),
        patched(dapple_message(kRequest, qualifier), 16, "ffff"),
        patched(dapple_message(kRequest, qualifier), 18, "02")}) {
    const std::string reply = sending(request).receive_all();
    BOOST_REQUIRE(reply.size() == 148U);
    BOOST_TEST(reply[3] == kProviderReject);
  }
  BOOST_TEST(server.stays_quiet());
  BOOST_TEST(contains(server.logged(Topic::warning), "below 6"));
  BOOST_TEST(contains(server.logged(Topic::error), "connection from 127.0.0.1 port"));
  BOOST_TEST(contains(server.logged(Topic::error), "use the same kind on both sides"));
}

BOOST_AUTO_TEST_CASE(a_request_has_a_deadline_that_dribbling_does_not_extend) {
  Listening listening({.message_time = 100ms});
  const std::string request = stock_message(kRequest);
  BOOST_TEST(listening.sending(request.substr(0, 20)).receive_all() == "");
  const RawSocket peer = listening.sending("");
  for (std::size_t at = 0; at + 1 < request.size() && !peer.is_readable(50ms); ++at) {
    ::send(peer.descriptor(), &request[at], 1, MSG_NOSIGNAL);
  }
  BOOST_TEST(peer.is_readable());
  // The kernel hands over a socket that never speaks after some seconds.
  BOOST_TEST(listening.sending("").receive_all() == "");
}

BOOST_AUTO_TEST_CASE(the_consumer_has_no_deadline_but_ready_has) {
  Listening listening({.message_time = 50ms, .queue_time = 50ms, .ready_time = 50ms});
  const RawSocket peer = listening.sending(stock_message(kRequest));
  const ConnectionId request = listening.server.request().connection;
  BOOST_TEST(listening.server.stays_quiet(300ms));
  listening.server.accept(request, listening.server_qp);
  listening.server.ended(Ending::accept_failed);
  BOOST_TEST(peer.receive_all().size() == 148U);
}

BOOST_AUTO_TEST_CASE(a_thousand_idle_sockets_lock_nobody_out) {
  Listening listening({.message_time = 1h});
  const std::size_t before = open_descriptors();
  std::vector<RawSocket> strays;
  strays.reserve(1000);
  for (int count = 0; count < 1000; ++count) strays.push_back(listening.sending(""));
  listening.establish();
  for (const RawSocket& stray : strays) ::send(stray.descriptor(), "", 1, MSG_NOSIGNAL);
  listening.establish();
  BOOST_TEST(open_descriptors() <= before + strays.size() + 4 + Limits{}.max_unread);
  BOOST_TEST(strays.front().is_readable());
  BOOST_TEST(!strays.back().is_readable());
  BOOST_TEST(listening.server.logged(Topic::warning) == "");
}

BOOST_FIXTURE_TEST_CASE(requests_wait_for_room_in_arrival_order, Listening) {
  limit_room();
  std::vector<RawSocket> peers;
  for (const char* name : {"a", "gone", "b", "c"}) {
    peers.push_back(sending(stock_message(kRequest, name)));
  }
  BOOST_REQUIRE(was_offered());
  peers[1].close();
  BOOST_REQUIRE(eventually([&] { return contains(server.logged(Topic::cm), "left"); }));
  // Room that the manager has not been told of must not let a newcomer jump the queue.
  server.call([this](Manager&) { room = 1; });
  peers.push_back(sending(stock_message(kRequest, "d")));
  BOOST_TEST(server.stays_quiet());
  add_room(1);
  BOOST_TEST(server.request().data == "a");
  BOOST_TEST(server.request().data == "b");
  BOOST_TEST(server.stays_quiet());
  add_room(2);
  BOOST_TEST(server.request().data == "c");
  BOOST_TEST(server.request().data == "d");
}

BOOST_AUTO_TEST_CASE(waiting_for_room_is_bounded_in_number_and_time) {
  Listening bounded({.max_queued = 5});
  bounded.limit_room();
  const std::size_t before = open_descriptors();
  std::vector<RawSocket> peers;
  peers.reserve(40);
  for (int count = 0; count < 40; ++count)
    peers.push_back(bounded.sending(stock_message(kRequest)));
  BOOST_TEST(eventually([&] { return open_descriptors() >= before + 45; }));
  BOOST_TEST(bounded.server.stays_quiet(200ms));
  BOOST_TEST(open_descriptors() == before + 45);
  bounded.add_room(40);
  for (int count = 0; count < 40; ++count) bounded.server.request();

  Listening timed({.queue_time = 50ms});
  timed.limit_room();
  timed.client.connect(timed.client_qp, timed.qualifier);
  timed.client.ended(Ending::refused);
  BOOST_TEST(contains(timed.client.logged(Topic::warning), "EVD stayed full"));
  BOOST_TEST(timed.server.stays_quiet());
}

BOOST_FIXTURE_TEST_CASE(a_refused_request_gets_a_provider_reject, Listening) {
  server.admit_with([](const Request&) { return Admission::refused; });
  BOOST_TEST(sending(stock_message(kRequest)).receive_all() == stock_message(kProviderReject));
  BOOST_TEST(server.stays_quiet());
}

BOOST_FIXTURE_TEST_CASE(stopping_frees_the_port_and_spares_taken_requests, Listening) {
  const Ids connected = establish();
  client.connect(client_qp, qualifier);
  const ConnectionId taken = server.request().connection;
  limit_room();
  const RawSocket queued = sending(stock_message(kRequest));
  BOOST_REQUIRE(was_offered());

  server.call([this](Manager& cm) {
    cm.stop_listening(listener);
    cm.stop_listening(listener);
    cm.resume(listener);
  });
  BOOST_CHECK_NO_THROW(client.listen(qualifier));
  BOOST_TEST(queued.receive_all() == stock_message(kProviderReject));
  server.accept(taken, server_qp);
  client.established();
  server.established();
  server.close(connected.server);
  BOOST_TEST(client.ended(Ending::disconnected).connection == connected.client);
}

// Five accepted requests and one connection. Readiness comes in the order of the packets, so the
// disconnect is sent first here: catch_up must still find the ready messages behind it.
BOOST_FIXTURE_TEST_CASE(ready_messages_are_reported_before_a_disconnect, Listening) {
  std::vector<RawSocket> peers;
  for (int count = 0; count < 6; ++count) {
    peers.push_back(sending(stock_message(kRequest)));
    server.accept(server.request().connection, server_qp);
  }
  peers[0].send(kStockReady);
  server.established();
  server.call([&](Manager&) {
    peers[0].send(kDisconnectBytes);
    std::this_thread::sleep_for(50ms);
    for (std::size_t at = 1; at < peers.size(); ++at) peers[at].send(kStockReady);
  });
  for (int count = 1; count < 6; ++count) server.established();
  server.ended(Ending::disconnected);
}

BOOST_AUTO_TEST_SUITE_END()

// Apart, because the sanitizers need descriptors of their own.
BOOST_AUTO_TEST_SUITE(exhaustion_tests)

BOOST_FIXTURE_TEST_CASE(running_out_of_descriptors_is_named_once_and_does_not_spin, Pair) {
  establish();
  struct NoDescriptors {
    NoDescriptors() {
      ::getrlimit(RLIMIT_NOFILE, &usual);
      const rlimit none{0, usual.rlim_max};
      ::setrlimit(RLIMIT_NOFILE, &none);
    }
    ~NoDescriptors() { ::setrlimit(RLIMIT_NOFILE, &usual); }
    rlimit usual{};
  };
  const RawSocket peer = RawSocket::connected(port_of(qualifier));
  {
    const NoDescriptors none;
    const std::clock_t cpu_before = std::clock();
    ::send(peer.descriptor(), stock_message(kRequest).data(), 148, MSG_NOSIGNAL);
    std::this_thread::sleep_for(1s);
    BOOST_TEST(std::clock() - cpu_before < CLOCKS_PER_SEC / 10);
  }
  server.request();
  const std::string errors = server.logged(Topic::error);
  BOOST_TEST(contains(errors, "ulimit -n"));
  BOOST_TEST(std::count(errors.begin(), errors.end(), '\n') == 1);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::cm::test
