// Whole connections between two managers, and their endings.
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "fixture.hpp"

namespace dapple::cm::test {
BOOST_AUTO_TEST_SUITE(driver_tests)

void connect_and_disconnect_on(const char* host) {
  RecordingQueuePair server_qp(1);
  RecordingQueuePair client_qp(2);
  Node server({}, {address_of(host)});
  Node client({}, {address_of(host)});
  const Qualifier qualifier = free_qualifier();
  const ListenerId listener = server.listen(qualifier);

  client.peer = address_of(host).with_port(1);
  const ConnectionId outgoing = client.connect(client_qp, qualifier, pattern(256));
  const Event request = server.request();
  BOOST_TEST(request.data == pattern(256));
  BOOST_TEST(request.request.listener == listener);
  BOOST_TEST(request.request.max_reply_data == 256U);
  BOOST_TEST(to_string(request.request.remote_address) == host);
  server.accept(request.connection, server_qp, pattern(255));

  const Event out = client.established();
  const Event in = server.established();
  BOOST_TEST(out.data == pattern(255));
  BOOST_TEST(in.data == pattern(256));
  BOOST_TEST(out.established.local_port == request.request.remote_address.port());
  BOOST_TEST(out.established.path.remote_address.port() == port_of(qualifier));
  BOOST_TEST(in.established.local_port == port_of(qualifier));
  BOOST_TEST(client_qp.steps == "init rtr rts");
  BOOST_TEST(server_qp.steps == "init rtr rts ready");

  client.close(outgoing);
  BOOST_TEST(server.ended(Ending::disconnected).connection == request.connection);
  client.close(outgoing);
  BOOST_TEST(client.stays_quiet());
  BOOST_TEST(server.logged(Topic::error) + server.logged(Topic::warning) == "");
}

bool has_ipv6_loopback() {
  Node server({}, {address_of("::1")});
  const int error = error_of([&] { server.listen(free_qualifier()); });
  return error != EAFNOSUPPORT && error != EADDRNOTAVAIL;
}

BOOST_AUTO_TEST_CASE(rc_connects_and_disconnects_on_ipv4) {
  connect_and_disconnect_on("127.0.0.1");
}

BOOST_AUTO_TEST_CASE(rc_connects_and_disconnects_on_ipv6,
                     *dapple::test::skip_unless(has_ipv6_loopback, "it needs IPv6 on loopback")) {
  connect_and_disconnect_on("::1");
}

BOOST_FIXTURE_TEST_CASE(psns_are_random, Pair) {
  std::set<std::uint32_t> seen;
  for (int round = 0; round < 4; ++round) {
    establish();
    seen.insert({client_qp.path.local_psn, server_qp.path.local_psn});
  }
  BOOST_TEST(seen.size() >= 7U);
}

BOOST_FIXTURE_TEST_CASE(ud_gives_both_sides_a_handle_and_keeps_no_socket, Pair) {
  server_qp.own.type = client_qp.own.type = QpType::ud;
  server_qp.own.qkey = 111;
  client_qp.own.qkey = 222;
  const std::size_t before = open_descriptors();
  client.connect(client_qp, qualifier, "ask");
  const Event request = server.request();
  BOOST_TEST(request.request.type == QpType::ud);
  server.accept(request.connection, server_qp, "answer");
  const Event out = client.established();
  const Event in = server.established();
  const QpInfo& to_server = dynamic_cast<RecordedHandle&>(*out.established.address_handle).remote;
  const QpInfo& to_client = dynamic_cast<RecordedHandle&>(*in.established.address_handle).remote;
  BOOST_TEST((to_server.qpn == 1 && to_server.qkey == 111 && out.data == "answer"));
  BOOST_TEST((to_client.qpn == 2 && to_client.qkey == 222 && in.data == "ask"));
  BOOST_TEST((client_qp.steps == "handle" && server_qp.steps == "handle"));
  BOOST_TEST(open_descriptors() == before);
  BOOST_TEST((client.stays_quiet() && server.stays_quiet()));
}

BOOST_FIXTURE_TEST_CASE(a_reject_carries_private_data, Pair) {
  client.connect(client_qp, qualifier);
  const ConnectionId request = server.request().connection;
  BOOST_TEST(error_of([&] { server.reject(request, pattern(257)); }) == EMSGSIZE);
  server.reject(request, pattern(256));
  const Event end = client.ended(Ending::peer_rejected);
  BOOST_TEST((end.data == pattern(256) && end.ended.answered));
  BOOST_TEST(error_of([&] { server.accept(request, server_qp); }) == ENOTCONN);
}

BOOST_FIXTURE_TEST_CASE(a_request_outlives_a_wrong_accept_and_takes_one_answer, Pair) {
  client.connect(client_qp, qualifier);
  const ConnectionId request = server.request().connection;
  RecordingQueuePair datagram(3, QpType::ud);
  BOOST_TEST(error_of([&] { server.accept(request, datagram); }) == EPROTOTYPE);
  BOOST_TEST(error_of([&] { server.accept(request, server_qp, pattern(257)); }) == EMSGSIZE);
  server.accept(request, server_qp);
  BOOST_TEST(error_of([&] { server.reject(request); }) == ENOTCONN);
  client.established();
  server.established();
}

BOOST_FIXTURE_TEST_CASE(closing_in_each_state_tells_the_peer, Pair) {
  client.connect(client_qp, qualifier);
  server.close(server.request().connection);
  BOOST_TEST(client.ended(Ending::refused).ended.answered);

  const ConnectionId outgoing = client.connect(client_qp, qualifier);
  const ConnectionId request = server.request().connection;
  client.close(outgoing);
  BOOST_TEST(server.ended(Ending::accept_failed).connection == request);

  server.close(establish().server);
  client.ended(Ending::disconnected);

  establish();
  server.manager.reset();
  client.ended(Ending::disconnected);
  BOOST_TEST(server.stays_quiet());
}

BOOST_FIXTURE_TEST_CASE(a_device_failure_ends_that_connection_on_both_sides, Pair) {
  server_qp.fails_at = "rts";
  client.connect(client_qp, qualifier);
  BOOST_CHECK_THROW(server.accept(server.request().connection, server_qp), std::runtime_error);
  client.ended(Ending::refused);
  BOOST_TEST(contains(client.logged(Topic::warning), "could not set up its side; its log"));

  server_qp.fails_at = "";
  client_qp.fails_at = "rtr";
  client.connect(client_qp, qualifier);
  server.accept(server.request().connection, server_qp);
  client.ended(Ending::local_error);
  server.ended(Ending::accept_failed);
  BOOST_TEST(client.logged(Topic::error) ==
             "connection to 127.0.0.1 port " + std::to_string(port_of(qualifier)) +
                 " for qualifier " + std::to_string(qualifier) + ": the device broke at rtr\n");

  client_qp.fails_at = "";
  establish();
}

BOOST_FIXTURE_TEST_CASE(the_sink_may_call_back_into_the_manager, Pair) {
  server.admit_with([this](const Request& request) {
    if (text(request.private_data) == "yes") {
      server.manager->accept(request.connection, server_qp, request.private_data);
      server.manager->stop_listening(request.listener);
    } else {
      server.manager->reject(request.connection, request.private_data);
    }
    return Admission::taken;
  });
  client.connect(client_qp, qualifier, "no");
  BOOST_TEST(client.ended(Ending::peer_rejected).data == "no");
  BOOST_TEST(server.request().data == "no");
  client.connect(client_qp, qualifier, "yes");
  BOOST_TEST(client.established().data == "yes");
}

BOOST_FIXTURE_TEST_CASE(an_adopted_socket_keeps_its_bytes_and_options, Pair) {
  server_qp.adopts = client_qp.adopts = true;
  client.connect(client_qp, qualifier);
  const ConnectionId request = server.request().connection;
  // The server's lock is held until the first data lies right behind the ready message.
  const RawSocket out = server.call([&](Manager& cm) {
    cm.accept(request, server_qp, {});
    client.established();
    RawSocket socket(client_qp.adopted);
    socket.send("first frame");
    return socket;
  });
  server.established();
  const RawSocket in(server_qp.adopted);
  BOOST_TEST(server_qp.steps == "init rtr rts ready adopt");
  BOOST_TEST(in.receive(11) == "first frame");

  server.close(request);
  in.send("still open");
  BOOST_TEST(out.receive(10) == "still open");
  BOOST_TEST(client.stays_quiet());
  for (const int descriptor : {in.descriptor(), out.descriptor()}) {
    const auto option = [descriptor](int level, int name) {
      int value = 0;
      socklen_t size = sizeof value;
      ::getsockopt(descriptor, level, name, &value, &size);
      return value;
    };
    BOOST_TEST((::fcntl(descriptor, F_GETFL) & O_NONBLOCK) != 0);
    BOOST_TEST(option(IPPROTO_TCP, TCP_NODELAY) == 1);
    BOOST_TEST(option(SOL_SOCKET, SO_KEEPALIVE) == 1);
    BOOST_TEST(option(IPPROTO_TCP, TCP_USER_TIMEOUT) == 36'000);
  }
}

RawSocket established_with_stock(Node& server, Qualifier qualifier, QueuePair& queue_pair,
                                 ConnectionId* id = nullptr) {
  RawSocket peer = RawSocket::connected(port_of(qualifier));
  peer.send(stock_message(kRequest));
  const ConnectionId request = server.request().connection;
  server.accept(request, queue_pair);
  BOOST_TEST(peer.receive(148).size() == 148U);
  peer.send(kStockReady);
  server.established();
  if (id != nullptr) *id = request;
  return peer;
}

BOOST_FIXTURE_TEST_CASE(any_byte_end_or_reset_is_a_disconnect, Pair) {
  for (int way = 0; way < 3; ++way) {
    RawSocket peer = established_with_stock(server, qualifier, server_qp);
    if (way == 0) peer.send("x");
    if (way == 1) peer.close();
    if (way == 2) peer.reset();
    server.ended(Ending::disconnected);
  }
}

BOOST_AUTO_TEST_CASE(a_silent_peer_breaks_the_connection_and_an_idle_one_does_not,
                     *needs_socket_filters()) {
  RecordingQueuePair qp;
  Node server({}, {.local_address = loopback(), .peer_timeout = 1s});
  const Qualifier qualifier = free_qualifier();
  server.listen(qualifier);
  const RawSocket idle = established_with_stock(server, qualifier, qp);
  ConnectionId id{};
  const RawSocket dead = established_with_stock(server, qualifier, qp, &id);
  BOOST_REQUIRE(dead.fall_silent());
  BOOST_TEST(server.ended(Ending::broken).connection == id);
  BOOST_TEST(contains(server.logged(Topic::warning), "fell silent"));
  BOOST_TEST(server.stays_quiet(500ms));
}

BOOST_FIXTURE_TEST_CASE(closing_works_while_a_forked_child_holds_the_descriptors, Pair) {
  ConnectionId id{};
  const RawSocket closed = established_with_stock(server, qualifier, server_qp, &id);
  const RawSocket leaving = established_with_stock(server, qualifier, server_qp);
  struct Child {
    pid_t id = ::fork();
    ~Child() {
      if (id > 0 && ::kill(id, SIGKILL) == 0) ::waitpid(id, nullptr, 0);
    }
  } child;
  if (child.id == 0) ::_exit(static_cast<int>(::sleep(120)));
  BOOST_REQUIRE(child.id > 0);

  server.close(id);
  BOOST_TEST(closed.receive_all() == kDisconnectBytes);
  leaving.send("x");
  BOOST_TEST(leaving.receive_all() == "");
  server.call([this](Manager& cm) { cm.stop_listening(listener); });
  BOOST_CHECK_NO_THROW(client.listen(qualifier));
}

BOOST_AUTO_TEST_CASE(descriptors_close_on_exec_and_the_thread_blocks_signals) {
  const auto inheritable = [] {
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; ++descriptor) {
      count += ::fcntl(descriptor, F_GETFD) == 0 ? 1 : 0;
    }
    return count;
  };
  const int before = inheritable();
  sigset_t mask;
  Pair pair;
  pair.server.admit_with([&mask](const Request&) {
    ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    return Admission::taken;
  });
  pair.establish();
  BOOST_TEST(inheritable() == before);
  for (const int signal : {SIGINT, SIGTERM, SIGALRM, SIGPIPE, SIGUSR1, SIGCHLD}) {
    BOOST_TEST(sigismember(&mask, signal) == 1);
  }
  ::pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  BOOST_TEST(sigismember(&mask, SIGUSR1) == 0);
}

BOOST_FIXTURE_TEST_CASE(writing_to_a_peer_that_has_gone_raises_no_signal, Pair) {
  RawSocket peer = RawSocket::connected(port_of(qualifier));
  peer.send(stock_message(kRequest));
  const ConnectionId request = server.request().connection;
  const auto previous = std::signal(SIGPIPE, SIG_DFL);
  server.call([&](Manager& cm) {
    // A reset after an orderly end makes the next write fail with EPIPE.
    ::shutdown(peer.descriptor(), SHUT_WR);
    peer.reset();
    cm.accept(request, server_qp, {});
  });
  std::signal(SIGPIPE, previous);
  server.ended(Ending::accept_failed);
  BOOST_TEST(contains(server.logged(Topic::warning), "Broken pipe"));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::cm::test
