// Silence and loss between two hosts, with nftables dropping their packets.
#include <sched.h>
#include <unistd.h>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "faults/surroundings.hpp"
#include "faults/traffic.hpp"
#include "faults/watchdog.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(networks)

constexpr auto kPeerTimeout = 2s;

void await_wire(const Channel& test) {
  if (test.hear<bool>()) require(enter_private_network());
  test.notify();
  test.await();
}

void play_remote_host(const Channel& test) {
  await_wire(test);
  serve_traffic(test);
}
const Role kRemoteHost{"remote host", play_remote_host};

// Makes two connections, each with a receive posted, and offers its memory.
void play_passive_host(const Channel& test) {
  await_wire(test);
  Node node;
  const auto contact = test.hear<Contact>();
  for (int i = 0; i < 2; ++i) {
    const Endpoint endpoint = node.endpoint();
    ok(endpoint.receive({}, 0));
    ok(endpoint.connect(contact));
    endpoint.expect_established();
  }
  test.tell(node.buffer(traits().soft() ? 32 * kMiB : kKiB).remote());
  test.await(10min);
}
const Role kPassiveHost{"passive host", play_passive_host};

// The adapter at one end of the wire.
std::string adapter_at(const std::string& end, const std::string& address) {
  if (traits().soft()) return "soft 1 netdev=" + address + " link=tcp";
  return traits().iwarp() ? adapter_under_test() : "rxe_" + end + " 1";
}

// This process and a peer. On the soft device each gets a new network, with a veth pair between
// them. The kernel's RDMA devices work only in the first network, so there both stay in the
// guest's: Soft-iWARP crosses loopback, and Soft-RoCE, which bypasses the filter when it talks to
// itself, gets a device at each end of a veth pair.
class TwoHosts {
 public:
  explicit TwoHosts(std::chrono::milliseconds peer_timeout, const Role& role = kRemoteHost)
      : timeout_("DAPL_PEER_TIMEOUT_MS", std::to_string(peer_timeout.count())),
        peer(role, {"DAPPLE_TEST_ADAPTER=" + adapter_at("far", "203.0.113.2")}) {
    if (apart_) require(enter_private_network());
    peer.tell(apart_);
    peer.await();
    if (!traits().iwarp()) lay_wire();
    peer.notify();
  }
  TwoHosts(const TwoHosts&) = delete;
  TwoHosts& operator=(const TwoHosts&) = delete;
  ~TwoHosts() {
    if (apart_) return;
    peer.kill();
    std::string undo = "nft flush ruleset";
    if (!traits().iwarp()) {
      undo += " && rdma link delete rxe_near && rdma link delete rxe_far && ip link delete near";
    }
    check(std::system(undo.c_str()) == 0, undo);
  }

  // Drops, on arrival at both hosts, the packets that `match` picks.
  void drop(const std::string& match) const {
    on_both(
        "nft 'add table inet faults; add chain inet faults in { type filter hook input priority 0; "
        "}; add rule inet faults in " +
        match + " counter drop'");
  }
  // Drops all that arrives here. The kernel ends it, so it is no longer on a busy machine.
  static void drop_for(std::chrono::milliseconds duration) {
    shell(
        "nft 'add table inet faults; add chain inet faults in { type filter hook input priority 0; "
        "}; add set inet faults cut { type nf_proto; flags timeout; }; "
        "add rule inet faults in meta nfproto @cut drop; add element inet faults cut { ipv4 "
        "timeout " +
        std::to_string(duration.count()) + "ms }'");
  }
  void mend() const { on_both("nft flush ruleset"); }

 private:
  [[nodiscard]] std::string there() const {
    return apart_ ? "nsenter -n -t " + std::to_string(peer.pid()) + " " : "";
  }
  void on_both(const std::string& command) const {
    shell(apart_ ? command + " && " + there() + command : command);
  }
  void lay_wire() const {
    shell("ip link add name near type veth peer name far netns " + std::to_string(peer.pid()) +
          " && ip address add 203.0.113.1/24 dev near && ip link set near up && " + there() +
          "ip address add 203.0.113.2/24 dev far && " + there() + "ip link set far up");
    if (apart_) return;
    shell(
        "for end in near far; do echo 1 >/proc/sys/net/ipv4/conf/$end/accept_local && "
        "rdma link add rxe_$end type rxe netdev $end || exit; done");
  }

  bool apart_ = traits().soft();
  Setting timeout_;
  Setting device_{"DAPL_DEVICE", adapter_at("near", "203.0.113.1")};

 public:
  Peer peer;
};

BOOST_AUTO_TEST_CASE(a_silent_peer_breaks_busy_and_idle_connections_in_time,
                     *needs(Need::networks)) {
  for (const bool busy : {true, false}) {
    TwoHosts hosts(kPeerTimeout);
    Node node;
    Traffic traffic(node, 1);
    attach(hosts.peer, traffic, 1, node.listen());
    traffic.advance(50);
    // Left alone, each side soon waits for the other's receives, with nothing in flight.
    if (!busy) wait_for(node.async, 300ms);
    hosts.drop("");
    const auto start = Clock::now();
    if (!busy) eventually([&] { return traffic.endpoint().state() != DAT_EP_STATE_CONNECTED; });
    equal(traffic.run_to_the_end(), DAT_CONNECTION_EVENT_BROKEN);
    const auto taken = Clock::now() - start;
    std::cout << (busy ? "busy" : "idle") << ": broken after " << taken / 1ms << " ms of silence"
              << std::endl;
    check(taken > kPeerTimeout / 2 && taken < 2 * kPeerTimeout + 10s);
    hosts.peer.finish();
  }
}

struct TwoConnections {
  explicit TwoConnections(std::chrono::milliseconds peer_timeout)
      : hosts(peer_timeout, kPassiveHost) {
    const Listener listener = node.listen();
    hosts.peer.tell(listener.contact);
    for (const Endpoint& endpoint : {idle, busy}) {
      ok(endpoint.accept(listener.next_request()));
      endpoint.expect_established();
    }
    remote = hosts.peer.hear<DAT_RMR_TRIPLET>();
  }

  TwoHosts hosts;
  Node node;
  Endpoint idle = node.endpoint();
  Endpoint busy = node.endpoint();
  DAT_RMR_TRIPLET remote{};
};

BOOST_AUTO_TEST_CASE(an_outage_shorter_than_the_timeout_breaks_nothing, *needs(Need::networks)) {
  const TwoConnections scene(6s);
  // So that the outage lasts until a timeout after the last packet, and covers TCP's fourth resend.
  std::this_thread::sleep_for(2500ms);
  TwoHosts::drop_for(4s);
  ok(scene.busy.send({}, 1));
  expect_success(scene.busy.requests, 1);
  ok(scene.idle.send({}, 2));
  expect_success(scene.idle.requests, 2);
  for (const Endpoint& endpoint : {scene.idle, scene.busy}) expect_quiet(endpoint.connection);
}

BOOST_AUTO_TEST_CASE(a_silent_host_is_noticed_behind_a_full_socket,
                     *needs(Need::networks) * needs(Need::soft_device)) {
  TwoConnections scene(1s);
  scene.hosts.peer.suspend();
  ok(scene.busy.write(scene.node.buffer(32 * kMiB).all(), scene.remote, 1));
  check(!wait_for(scene.busy.connection, 2500ms), "a stopped peer was taken for a silent one");
  scene.hosts.drop("");
  expect_event(scene.busy.connection, DAT_CONNECTION_EVENT_BROKEN);
}

BOOST_AUTO_TEST_CASE(shared_memory_outlives_the_address_of_its_interface,
                     *needs(Need::networks) * needs(Need::soft_device)) {
  require(enter_private_network());
  shell("ip address add 203.0.113.1/32 dev lo");
  const Setting timeout("DAPL_PEER_TIMEOUT_MS", "100");
  const Setting device("DAPL_DEVICE", "soft 1 netdev=203.0.113.1");
  Pair pair;
  shell("ip address delete 203.0.113.1/32 dev lo");
  check(!wait_for(pair.a.connection, 3500ms), "the connection ended");
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
  ok(pair.a.disconnect());
  expect_event(pair.b.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
}

BOOST_AUTO_TEST_CASE(five_percent_loss_corrupts_nothing, *needs(Need::networks)) {
  // By default RoCE waits 4 s before it sends a last packet again.
  const Setting resend("DAPL_ACK_TIMER", "15");
  TwoHosts hosts(60s);
  const bool roce = !traits().soft() && !traits().iwarp();
  hosts.drop(std::string(roce ? "udp dport 4791 " : "") + "numgen random mod 100 < 5");
  Node node;
  // Soft-RoCE itself spoils reads and atomics whose answers are lost.
  const unsigned seed = roce ? 2 | Traffic::kNoFetches : 2;
  Traffic traffic(node, seed);
  attach(hosts.peer, traffic, seed, node.listen());
  traffic.advance(static_cast<std::uint64_t>(environment_number("DAPPLE_TEST_LOSSY", 150)));
  shell("nft list table inet faults | grep -q 'packets [1-9]'");
  hosts.mend();
  traffic.stop();
  hosts.peer.finish();
}

BOOST_AUTO_TEST_CASE(a_peer_that_is_slow_to_post_a_receive_is_not_silent) {
  const Setting timeout("DAPL_PEER_TIMEOUT_MS", "1000");
  Pair pair;
  const Buffer message = pair.left.patterned(traits().soft() ? 32 * kMiB : 64 * kKiB, 1);
  const Buffer inbox = pair.right.buffer(message.size);
  ok(pair.a.send(message.all(), 1));
  check(!wait_for(pair.a.connection, 3s), "the connection ended");
  ok(pair.b.receive(inbox.all(), 2));
  expect_success(pair.b.receives, 2);
  check(holds(inbox.bytes(), 1));
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
