// Datagrams of the soft device between network namespaces: groups, routes, MTUs and ports.
#include <fcntl.h>
#include <sched.h>

#include <list>

#include "faults/surroundings.hpp"
#include "faults/udp_client.hpp"
#include "support/datagrams.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(networks)
BOOST_AUTO_TEST_SUITE(datagrams, *needs(Need::soft_device) * needs(Need::networks))

// Hosts on one bridge. Host n has 203.0.113.n and 2001:db8::n. The calling thread visits each in
// turn, and an adapter belongs to the host where it is opened and its sockets are made.
class Lan {
 public:
  explicit Lan(int hosts) {
    add_network();
    shell("ip link add hub up type bridge mcast_snooping 0");
    for (int host = 1; host <= hosts; ++host) {
      add_network();
      const std::string number = std::to_string(host);
      shell("ip link add wire type veth peer name port" + number + " netns /proc/" +
            std::to_string(getpid()) + "/fd/" + std::to_string(networks_[0]) +
            " && ip address add 203.0.113." + number + "/24 dev wire && ip address add 2001:db8::" +
            number + "/64 dev wire nodad && ip link set wire up");
      enter(0);
      shell("ip link set port" + number + " master hub up");
    }
  }
  Lan(const Lan&) = delete;
  Lan& operator=(const Lan&) = delete;
  ~Lan() {
    stations_.clear();
    for (const int network : networks_) close(network);
  }

  void enter(int host) const {
    require(setns(networks_.at(static_cast<std::size_t>(host)), CLONE_NEWNET) == 0);
  }
  // Leaves the caller on that host.
  Station& station(int host, bool v6 = false, const std::string& options = "link=tcp") {
    enter(host);
    const Setting device("DAPL_DEVICE", std::string("soft 1 netdev=") +
                                            (v6 ? "2001:db8::" : "203.0.113.") +
                                            std::to_string(host) + " " + options);
    const Setting name("DAPPLE_TEST_NAME", "station" + std::to_string(stations_.size()));
    return stations_.emplace_back(128);
  }

 private:
  void add_network() {
    require(enter_private_network());
    networks_.push_back(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
  }

  std::vector<int> networks_;
  std::list<Station> stations_;
};

// A new link carries nothing for a moment. This leaves nothing on its way.
void await_link(const Station& from, const DAT_IB_ADDR_HANDLE& to,
                const std::vector<const Station*>& receivers) {
  for (const Station* receiver : receivers) {
    eventually([&] {
      from.send(to, 0);
      const std::optional<Event> event = wait_for(receiver->endpoint.receives, 200ms);
      return event && receiver->take(*event).number == 0;
    });
  }
  from.send(to, 1);
  for (const Station* receiver : receivers) {
    while (receiver->take(next_event(receiver->endpoint.receives)).number != 1) continue;
  }
}

void publish_across_hosts(bool v6) {
  constexpr std::uint64_t kCount = 100;
  const GroupAddress group(v6 ? "ff15::1234" : "239.1.2.3", 7000);
  Lan lan(3);
  const Station& publisher = lan.station(1, v6, "");
  const DAT_IB_ADDR_HANDLE to_group = publisher.handle_of(group);
  std::vector<const Station*> members;
  for (const int host : {1, 2, 2, 3}) {
    // The first is a neighbour of the publisher's, with shared memory.
    members.push_back(&lan.station(host, v6, host == 1 ? "" : "link=tcp"));
    members.back()->join(group);
  }
  const Station& other_port = lan.station(3, v6);
  other_port.join(GroupAddress(v6 ? "ff15::1234" : "239.1.2.3", 7001));
  fails(dapple_ud_join(other_port.endpoint.handle,
                       GroupAddress(v6 ? "239.1.2.3" : "ff15::1234").pointer()),
        DAT_INVALID_ADDRESS);
  await_link(publisher, to_group, members);

  std::vector<DAT_LMR_TRIPLET> sources;
  std::vector<DAPPLE_UD_SEND> sends;
  sources.reserve(kCount);
  for (std::uint64_t i = 0; i < kCount; ++i) {
    sends.push_back({&sources.emplace_back(publisher.segment(i)), 1, DAT_COMPLETION_SUPPRESS_FLAG,
                     &to_group, nullptr, nullptr, as_cookie(i)});
  }
  ok(dapple_ud_post_sends(publisher.endpoint.handle, sends.data(), kCount, nullptr));
  for (const Station* member : members) {
    for (std::uint64_t i = 0; i < kCount - 1; ++i) member->expect(i);
    ok(member->reply(member->expect(kCount - 1).sender, 500));
    publisher.expect(500);
  }

  ok(dapple_ud_leave(members[1]->endpoint.handle, group.pointer()));
  publisher.send(to_group, 600);
  for (const std::size_t i : {0U, 2U, 3U}) members[i]->expect(600);
  expect_quiet(members[1]->endpoint.receives);
  expect_quiet(other_port.endpoint.receives);
}

BOOST_AUTO_TEST_CASE(a_group_reaches_members_on_three_hosts) { publish_across_hosts(false); }

BOOST_AUTO_TEST_CASE(so_does_one_of_ipv6) { publish_across_hosts(true); }

BOOST_AUTO_TEST_CASE(members_beside_a_publisher_get_one_copy_when_its_interface_is_full) {
  for (const bool v6 : {false, true}) {
    const GroupAddress group(v6 ? "ff15::1234" : "239.1.2.3");
    Lan lan(1);
    const Station& publisher = lan.station(1, v6);
    const Station& member = lan.station(1, v6);
    member.join(group);
    const DAT_IB_ADDR_HANDLE to_group = publisher.handle_of(group);
    await_link(publisher, to_group, {&member});
    shell("tc qdisc add dev wire root tbf rate 1mbit burst 4000 limit 1");
    const std::uint64_t before = drops_of(publisher.endpoint).send_error;
    eventually([&] {
      publisher.send(to_group, 2);
      member.expect(2);
      return drops_of(publisher.endpoint).send_error != before;
    });

    // In a batch, each follows a datagram that leaves.
    const Station& neighbour = lan.station(1, v6);
    const std::array handles{publisher.handle_of(neighbour), to_group};
    std::array<DAT_LMR_TRIPLET, 20> sources{};
    std::vector<DAPPLE_UD_SEND> sends;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      sources[i] = publisher.segment(10 + i);
      sends.push_back(
          {&sources[i], 1, DAT_COMPLETION_SUPPRESS_FLAG, &handles[i % 2], nullptr, nullptr, {}});
    }
    ok(dapple_ud_post_sends(publisher.endpoint.handle, sends.data(), sources.size(), nullptr));
    for (std::size_t i = 0; i < sources.size(); ++i)
      (i % 2 == 0 ? neighbour : member).expect(10 + i);
    expect_quiet(member.endpoint.receives);
    equal(drops_of(publisher.endpoint).send_error, before + 1 + sources.size() / 2);
  }
}

BOOST_AUTO_TEST_CASE(a_missing_route_is_counted_each_time_and_logged_once) {
  Lan lan(2);
  const Station& receiver = lan.station(2);
  const Station& sender = lan.station(1);
  const DAT_IB_ADDR_HANDLE to = sender.handle_of(receiver);
  await_link(sender, to, {&receiver});
  const std::uint64_t before = drops_of(sender.endpoint).unreachable;
  shell("ip route delete 203.0.113.0/24");
  {
    Diagnostics diagnostics;
    for (std::uint64_t i = 0; i < 50; ++i) ok(sender.endpoint.send_to(to, {sender.segment(i)}, i));
    for (std::uint64_t i = 0; i < 50; ++i) expect_success(sender.endpoint.requests, i);
    const std::string text = diagnostics.take();
    check(text.find("to 203.0.113.2 are being lost: Network is unreachable") != std::string::npos,
          text);
    equal(std::ranges::count(text, '\n'), 1);
  }
  equal(drops_of(sender.endpoint).unreachable, before + 50);
  DAT_COUNT bytes = 0;
  fails(dapple_ud_path_payload(sender.endpoint.handle, &to, &bytes), DAT_INVALID_ADDRESS);

  shell(
      "ip route add 203.0.113.0/24 dev wire && nft 'add table inet wall; add chain inet wall out "
      "{ type filter hook output priority 0; }; add rule inet wall out meta l4proto udp drop'");
  sender.send(to, 1);
  equal(drops_of(sender.endpoint).send_error, 1);
  shell("nft flush ruleset");
  sender.send(to, 2);
  receiver.expect(2);
}

BOOST_AUTO_TEST_CASE(the_paths_payload_follows_the_mtu_and_longer_bursts_still_arrive) {
  for (const bool v6 : {false, true}) {
    Lan lan(2);
    Station& receiver = lan.station(2, v6);
    Station& sender = lan.station(1, v6);
    await_link(sender, sender.handle_of(receiver), {&receiver});
    const Endpoint wide = receiver.node.endpoint(ud_attributes());
    const DAT_IB_ADDR_HANDLE to = sender.endpoint.import_address(wide.export_address());
    shell("ip link set wire mtu 1400");
    DAT_COUNT bytes = 0;
    ok(dapple_ud_path_payload(sender.endpoint.handle, &to, &bytes));
    equal(bytes, v6 ? 1312 : 1332);

    for (const int size : {bytes, bytes + 1, 4096}) {
      const auto length = static_cast<std::size_t>(size);
      const Buffer inbox = receiver.node.buffer(DAPPLE_UD_HEADER_SIZE + length);
      const DAT_LMR_TRIPLET source = sender.node.patterned(length, length).all()[0];
      const std::vector<DAPPLE_UD_SEND> sends(
          20, {&source, 1, DAT_COMPLETION_SUPPRESS_FLAG, &to, nullptr, nullptr, {}});
      for (std::uint64_t i = 0; i < 20; ++i) ok(wide.receive(inbox.all(), i));
      ok(dapple_ud_post_sends(sender.endpoint.handle, sends.data(), 20, nullptr));
      for (std::uint64_t i = 0; i < 20; ++i) {
        equal(expect_success(wide.receives, i).length(), inbox.size);
      }
      check(holds(inbox.bytes(DAPPLE_UD_HEADER_SIZE, length), length));
    }
    equal(drops_of(sender.endpoint).send_error, 0);
  }
}

BOOST_AUTO_TEST_CASE(sends_wait_in_order_for_a_slow_link) {
  constexpr std::uint64_t kCount = 250;
  Lan lan(2);
  Station& receiver = lan.station(2);
  Station& sender = lan.station(1);
  await_link(sender, sender.handle_of(receiver), {&receiver});
  const Endpoint wide = receiver.node.endpoint(ud_attributes(kCount));
  const DAT_IB_ADDR_HANDLE to = sender.endpoint.import_address(wide.export_address());
  // More than the socket's buffer holds.
  shell("tc qdisc add dev wire root tbf rate 40mbit burst 4000 limit 100000000");
  const Buffer inbox = receiver.node.buffer(4096);
  for (std::uint64_t i = 0; i < kCount; ++i) ok(wide.receive(inbox.all(), i));
  const Buffer source = sender.node.buffer(4096);
  for (std::uint64_t i = 0; i < kCount; ++i) {
    ok(sender.endpoint.send_to(to, source.part(0, 3000 + i), i));
  }
  for (std::uint64_t i = 0; i < kCount; ++i) {
    expect_success(sender.endpoint.requests, i);
    equal(expect_success(wide.receives, i).length(), DAPPLE_UD_HEADER_SIZE + 3000 + i);
  }
}

BOOST_AUTO_TEST_CASE(adapters_take_the_ports_of_a_range_until_none_is_left) {
  Lan lan(1);
  equal(udp_port_of(lan.station(1, false, "udp_port=7000").endpoint), 7000);
  equal(udp_port_of(lan.station(1, false, "udp_port=7000-7002").endpoint), 7001);
  equal(udp_port_of(lan.station(1, false, "udp_port=7000-7002").endpoint), 7002);

  const Setting device("DAPL_DEVICE", "soft 1 netdev=wire udp_port=7000-7002");
  const Node node;
  const Endpoint evds = node.dispatchers();
  DAT_EP_ATTR attributes = ud_attributes();
  DAT_EP_HANDLE ep = nullptr;
  Diagnostics diagnostics;
  fails(dat_ep_create(node.ia, node.pz, evds.receives, evds.requests, evds.connection, &attributes,
                      &ep),
        DAT_INSUFFICIENT_RESOURCES);
  check(diagnostics.take().find("ports 7000 to 7002 are in use") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(listening_on_all_addresses_answers_from_the_one_that_was_asked) {
  Lan lan(2);
  const Station& server = lan.station(1, false, "link=tcp listen=all");
  shell("ip address add 203.0.113.101/24 dev wire");
  const Listener listener = server.node.listen();
  const Station& client = lan.station(2);
  await_link(client, client.handle_of(server), {&server});

  const UdpClient plain(server.endpoint, "203.0.113.101");
  plain.send(plain.datagram(9, 2));
  ok(server.reply(server.expect(2).sender, 3));
  equal(plain.receive(9), 3);

  Contact contact = listener.contact;
  inet_pton(AF_INET, "203.0.113.101", &reinterpret_cast<sockaddr_in&>(contact.address).sin_addr);
  ok(client.endpoint.connect(contact));
  ok(server.endpoint.accept(
      expect_event(listener.requests, DAT_IB_UD_CONNECTION_REQUEST_EVENT).request().cr_handle));
  const Event met =
      expect_event(client.endpoint.connection, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
  client.send(met.extension().remote_ah, 4);
  server.expect(4);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
