// The requester, against scripted listeners.
#include <thread>

#include "fixture.hpp"

namespace dapple::cm::test {
BOOST_AUTO_TEST_SUITE(active_tests)

struct Scripted {
  explicit Scripted(const Limits& limits = {}, const Options& options = {loopback()})
      : client(limits, options) {}

  // The listener's end, with the request read.
  RawSocket connect(const std::string& data = "", Timeout timeout = std::nullopt) {
    client.connect(qp, qualifier, data, timeout);
    RawSocket peer = listener.accept();
    request = peer.receive(148);
    return peer;
  }

  RecordingQueuePair qp;
  Node client;
  Qualifier qualifier = free_qualifier();
  RawSocket listener = RawSocket::listening(port_of(qualifier));
  std::string request;
};

BOOST_FIXTURE_TEST_CASE(a_stock_accept_may_be_split_at_any_byte, Scripted) {
  const std::string reply = stock_message(kAccept, "welcome");
  for (std::size_t cut = 1; cut < reply.size(); ++cut) {
    const RawSocket peer = connect();
    peer.send(reply.substr(0, cut));
    BOOST_TEST(client.stays_quiet(1ms));
    peer.send(reply.substr(cut));
    const Event event = client.established();
    BOOST_TEST(event.data == "welcome");
    // The farewell can follow the ready message only if that was sent before the sink heard.
    client.close(event.connection);
    BOOST_TEST(peer.receive_all() == kStockReady + kDisconnectBytes);
  }
}

BOOST_FIXTURE_TEST_CASE(a_listener_that_dies_at_any_byte_is_a_refusal, Scripted) {
  const std::string reply = stock_message(kAccept, "welcome");
  for (std::size_t cut = 0; cut < reply.size(); ++cut) {
    connect().send(reply.substr(0, cut));
    client.ended(Ending::refused);
  }
  BOOST_TEST(!contains(qp.steps, "rtr"));
}

BOOST_FIXTURE_TEST_CASE(bytes_after_an_accept_are_a_disconnect, Scripted) {
  const RawSocket peer = connect();
  peer.send(stock_message(kAccept) + kDisconnectBytes);
  client.established();
  client.ended(Ending::disconnected);
}

BOOST_FIXTURE_TEST_CASE(stock_closing_on_long_private_data_is_explained, Scripted) {
  connect(pattern(69)).close();
  BOOST_TEST(request.substr(16, 2) == from_hex("0045"));
  client.ended(Ending::refused);
  BOOST_TEST(contains(client.logged(Topic::warning), "at most 68 bytes"));
}

BOOST_AUTO_TEST_CASE(stock_closing_on_a_soft_request_is_explained) {
  Scripted soft({}, {loopback(), DeviceKind::soft});
  soft.connect().close();
  BOOST_TEST(soft.request.substr(16, 2) == from_hex("0045"));
  soft.client.ended(Ending::refused);
  BOOST_TEST(contains(soft.client.logged(Topic::warning), "cannot talk to a soft device"));
}

BOOST_FIXTURE_TEST_CASE(another_programs_port_is_tried_only_once, Scripted) {
  connect().send("220 mail ready\r\n");
  client.ended(Ending::refused);
  BOOST_TEST(!listener.is_readable());
}

BOOST_FIXTURE_TEST_CASE(the_timeout_ends_an_unanswered_request, Scripted) {
  const auto start = std::chrono::steady_clock::now();
  const RawSocket peer = connect("", 200ms);
  BOOST_TEST(!client.ended(Ending::timed_out).ended.answered);
  BOOST_TEST((std::chrono::steady_clock::now() - start >= 200ms));
  BOOST_TEST(peer.receive_all() == "");
}

BOOST_FIXTURE_TEST_CASE(a_short_timeout_overtakes_a_long_one, Scripted) {
  const RawSocket first = connect("", std::chrono::microseconds::max());
  const RawSocket second = connect("", 1h);
  const ConnectionId hasty = client.connect(qp, qualifier, "", 20ms);
  BOOST_TEST(client.ended(Ending::timed_out).connection == hasty);
  BOOST_TEST(client.stays_quiet());
}

BOOST_FIXTURE_TEST_CASE(a_reply_that_has_arrived_beats_the_timeout, Scripted) {
  const RawSocket peer = client.call([this](Manager& cm) {
    cm.connect(qp, loopback(), {qualifier}, {}, 50ms);
    RawSocket socket = listener.accept();
    // The deadline passes while the manager is kept waiting, so it must look before it gives up.
    std::this_thread::sleep_for(200ms);
    socket.send(stock_message(kAccept));
    return socket;
  });
  client.established();
  BOOST_TEST(client.stays_quiet());
}

BOOST_AUTO_TEST_CASE(half_a_reply_has_a_deadline_even_with_no_timeout) {
  Scripted scripted({.message_time = 50ms});
  const RawSocket peer = scripted.connect();
  BOOST_TEST(scripted.client.stays_quiet(150ms));
  peer.send(stock_message(kAccept).substr(0, 100));
  scripted.client.ended(Ending::timed_out);
}

BOOST_AUTO_TEST_CASE(a_host_that_does_not_answer_is_unreachable, *needs_socket_filters()) {
  Scripted scripted({.connect_time = 200ms});
  BOOST_REQUIRE(scripted.listener.fall_silent());
  for (const Timeout timeout : {Timeout(20ms), Timeout()}) {
    scripted.client.connect(scripted.qp, scripted.qualifier, "", timeout);
    scripted.client.ended(Ending::unreachable);
  }
}

BOOST_FIXTURE_TEST_CASE(a_slow_tcp_connect_completes_on_the_managers_thread, Scripted,
                        *needs_socket_filters()) {
  BOOST_REQUIRE(listener.fall_silent());
  client.connect(qp, qualifier, "late");
  const int unused = 0;
  ::setsockopt(listener.descriptor(), SOL_SOCKET, SO_DETACH_FILTER, &unused, sizeof unused);
  const RawSocket peer = listener.accept();
  BOOST_TEST(peer.receive(152).substr(148) == "late");
  peer.send(stock_message(kAccept));
  client.established();
}

BOOST_AUTO_TEST_CASE(a_host_that_dies_before_it_replies_is_unreachable, *needs_socket_filters()) {
  Scripted scripted({}, {.local_address = loopback(), .peer_timeout = 1s});
  const RawSocket peer = scripted.connect();
  BOOST_REQUIRE(peer.fall_silent());
  scripted.client.ended(Ending::unreachable);
}

BOOST_FIXTURE_TEST_CASE(a_bad_address_is_an_error, Scripted) {
  client.peer = {};
  BOOST_TEST(error_of([&] { client.connect(qp, qualifier); }) == EAFNOSUPPORT);
}

BOOST_FIXTURE_TEST_CASE(no_route_is_an_event, Scripted, *needs_own_network()) {
  // In this program's own namespace there is only loopback, so no packet can leave.
  client.peer = address_of("203.0.113.1");
  client.connect(qp, qualifier);
  client.ended(Ending::unreachable);
  BOOST_TEST(contains(client.logged(Topic::warning), "203.0.113.1"));
}

BOOST_AUTO_TEST_CASE(a_client_may_start_before_its_server) {
  Pair pair({.retry_time = kPatience});
  // On the first, the port is closed. On the second, another qualifier has it open.
  for (const Qualifier late : {free_qualifier(), pair.qualifier + 65536}) {
    pair.client.connect(pair.client_qp, late, "early");
    BOOST_TEST(pair.client.stays_quiet(150ms));
    const ListenerId listener = pair.server.listen(late);
    const Event request = pair.server.request();
    BOOST_TEST((request.data == "early" && request.request.listener == listener));
  }
}

BOOST_AUTO_TEST_CASE(retries_end_after_a_second_or_at_the_timeout) {
  RecordingQueuePair qp;
  Node client;
  const auto start = std::chrono::steady_clock::now();
  client.connect(qp, free_qualifier());
  BOOST_TEST(!client.ended(Ending::refused).ended.answered);
  BOOST_TEST((std::chrono::steady_clock::now() - start >= 1s));
  BOOST_TEST(contains(client.logged(Topic::warning), "nobody listens"));

  Node persistent({.retry_time = 1h});
  for (const Timeout timeout : {Timeout(0us), Timeout(50ms)}) {
    persistent.connect(qp, free_qualifier(), "", timeout);
    persistent.ended(Ending::refused);
  }
}

BOOST_FIXTURE_TEST_CASE(outgoing_sockets_come_from_the_adapters_address, Pair) {
  Node other({}, {address_of("127.0.0.9")});
  for (const char* peer : {"127.0.0.1", "::ffff:127.0.0.1"}) {
    other.peer = address_of(peer);
    other.connect(client_qp, qualifier);
    BOOST_TEST(to_string(server.request().request.remote_address) == "127.0.0.9");
  }
  Node other_family({}, {address_of("::1")});
  other_family.connect(client_qp, qualifier);
  BOOST_TEST(to_string(server.request().request.remote_address) == "127.0.0.1");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::cm::test
