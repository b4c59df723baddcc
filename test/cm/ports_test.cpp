#include "cm/socket/ports.hpp"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "fixture.hpp"

namespace dapple::cm::test {
BOOST_AUTO_TEST_SUITE(ports_tests)

BOOST_AUTO_TEST_CASE(the_mapping_is_pinned) {
  const auto maps = [](Service service, int first, int fallback) {
    const Ports ports = ports_of(service);
    return ports.first == first && ports.fallback.value_or(0) == fallback;
  };
  BOOST_TEST(maps({45248}, 46248, 0));
  BOOST_TEST(maps({0xAFFAB1E}, 0xAF06, 0));
  BOOST_TEST(maps({0}, 1000, 65512));
  BOOST_TEST(maps({23}, 1023, 65535));
  BOOST_TEST(maps({24}, 1024, 0));
  BOOST_TEST(maps({64536}, 64512, 0));
  BOOST_TEST(maps({~Qualifier{0}}, 999, 65511));
  BOOST_TEST(maps({80, true}, 80, 0));
  BOOST_TEST(error_of([] { ports_of({0, true}); }) == EINVAL);
  BOOST_TEST(error_of([] { ports_of({65536, true}); }) == EINVAL);
}

BOOST_FIXTURE_TEST_CASE(a_taken_qualifier_is_in_use, Pair) {
  BOOST_TEST(error_of([&] { server.listen(qualifier); }) == EADDRINUSE);
  BOOST_TEST(error_of([&] { server.listen(port_of(qualifier), true); }) == EADDRINUSE);
  BOOST_TEST(error_of([&] { client.listen(qualifier); }) == EADDRINUSE);
  establish();
}

BOOST_AUTO_TEST_CASE(qualifiers_that_share_a_port_are_never_confused) {
  Pair pair({.retry_time = 20ms});
  const Qualifier high = pair.qualifier + (Qualifier{1} << 48);
  const ListenerId second = pair.server.listen(high);
  pair.client.connect(pair.client_qp, high);
  BOOST_TEST(pair.server.request().request.listener == second);
  pair.client.connect(pair.client_qp, pair.qualifier);
  BOOST_TEST(pair.server.request().request.listener == pair.listener);
  pair.client.connect(pair.client_qp, pair.qualifier + 65536);
  pair.client.ended(Ending::refused);

  // Stock names no qualifier, and could have had only the first.
  const RawSocket stock = RawSocket::connected(port_of(high));
  stock.send(stock_message(kRequest));
  BOOST_TEST(pair.server.request().request.listener == pair.listener);

  pair.server.call([&](Manager& cm) { cm.stop_listening(pair.listener); });
  pair.client.connect(pair.client_qp, high);
  BOOST_TEST(pair.server.request().request.listener == second);
}

BOOST_FIXTURE_TEST_CASE(a_port_can_be_named_on_either_side, Pair) {
  const auto connect_to_port = [this](std::uint16_t port) {
    client.call([&](Manager& cm) { cm.connect(client_qp, loopback(), {port, true}, {}, {}); });
    return server.request().request.listener;
  };
  const Qualifier other = free_qualifier();
  const ListenerId common = server.listen(port_of(other), true);
  BOOST_TEST(connect_to_port(port_of(other)) == common);
  BOOST_TEST(connect_to_port(port_of(qualifier)) == listener);
  client.connect(client_qp, other);
  BOOST_TEST(server.request().request.listener == common);
}

BOOST_FIXTURE_TEST_CASE(port_0_and_privileged_ports_work_for_anybody, Pair, *needs_own_network()) {
  const auto port_used_by = [this](Qualifier target) {
    client.connect(client_qp, target);
    server.accept(server.request().connection, server_qp);
    client.established();
    return server.established().established.local_port;
  };
  server.listen(65536 - 1000 + 80);
  BOOST_TEST(port_used_by(65536 - 1000 + 80) == 80);

  // Capabilities belong to a thread, so this one can give up its own.
  std::thread([this] {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> none{};
    ::syscall(SYS_capset, &header, none.data());
    for (const Qualifier low : {64536, 64536 + 22}) error_of([&] { server.listen(low); });
  }).join();
  const RawSocket daemon = RawSocket::listening(22);
  BOOST_TEST(port_used_by(64536) == 64512);
  BOOST_TEST(port_used_by(64536 + 22) == 64534);
  BOOST_TEST(!daemon.is_readable());
}

BOOST_FIXTURE_TEST_CASE(our_outgoing_sockets_block_no_qualifier, Pair) {
  const ConnectionId outgoing = client.connect(client_qp, qualifier);
  const Qualifier ephemeral = server.request().request.remote_address.port() - 1000;
  Node third;
  third.listen(ephemeral);
  client.connect(client_qp, ephemeral, "through");
  BOOST_TEST(third.request().data == "through");
  client.close(outgoing);
  server.ended(Ending::accept_failed);
}

// Narrows the ephemeral ports of this program's own network namespace, and keeps TIME_WAIT ones
// out of use, as they are on any interface but loopback.
class FewPorts {
 public:
  FewPorts(int first, int last) {
    BOOST_REQUIRE(has_own_network());
    BOOST_REQUIRE(write("ip_local_port_range", std::to_string(first) + " " + std::to_string(last)));
  }
  ~FewPorts() { write("ip_local_port_range", "32768 60999"); }

  static boost::unit_test::decorator::precondition needed() {
    return dapple::test::skip_unless([] { return has_own_network() && write("tcp_tw_reuse", "0"); },
                                     "it needs a network namespace with sysctls");
  }

 private:
  static bool write(const std::string& name, const std::string& value) {
    return static_cast<bool>(std::ofstream("/proc/sys/net/ipv4/" + name) << value << std::flush);
  }
};

BOOST_AUTO_TEST_CASE(a_socket_that_connects_to_itself_is_not_a_peer, *FewPorts::needed()) {
  Pair pair({.retry_time = 20ms});
  const Qualifier nobody = free_qualifier();
  const FewPorts only(port_of(nobody), port_of(nobody));
  pair.client.connect(pair.client_qp, nobody);
  pair.client.ended(Ending::refused);
  BOOST_TEST(contains(pair.client.logged(Topic::warning), "nobody listens"));
}

BOOST_FIXTURE_TEST_CASE(no_ending_uses_up_ports, Pair, *FewPorts::needed()) {
  const FewPorts few(61000, 61015);
  for (int cycle = 0; cycle < 100; ++cycle) {
    server_qp.own.type = client_qp.own.type = QpType::rc;
    client.close(establish().client);
    server.ended(Ending::disconnected);
    server.close(establish().server);
    client.ended(Ending::disconnected);
    client.connect(client_qp, qualifier);
    server.reject(server.request().connection);
    client.ended(Ending::peer_rejected);
    server_qp.own.type = client_qp.own.type = QpType::ud;
    establish();
  }
}

BOOST_AUTO_TEST_CASE(running_out_of_ports_names_the_remedy, *FewPorts::needed()) {
  Pair pair({.retry_time = 20ms});
  const FewPorts few(61100, 61101);
  pair.establish();
  pair.establish();
  pair.client.connect(pair.client_qp, pair.qualifier);
  pair.client.ended(Ending::local_error);
  BOOST_TEST(contains(pair.client.logged(Topic::error), "ip_local_port_range"));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::cm::test
