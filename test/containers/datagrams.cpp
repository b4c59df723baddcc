// UD between containers, by exported addresses, with no handshake.
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "containers/resident.hpp"
#include "faults/watchdog.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(datagrams, *needs_namespaces())

constexpr std::size_t kBurst = 700;  // more than an inbox holds
constexpr std::size_t kRoom = 40 + 8;

// How many have been sent in this network namespace, which is the test's own.
long udp_datagrams() {
  std::ifstream table("/proc/thread-self/net/snmp");
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    std::string protocol;
    std::array<long, 4> counts{};
    words >> protocol >> counts[0] >> counts[1] >> counts[2] >> counts[3];
    if (words && protocol == "Udp:") return counts[3];
  }
  throw Failure("no UDP counters", {});
}

struct Mailbox {
  Mailbox() {
    for (std::size_t i = 0; i < kBurst; ++i) {
      ok(endpoint.receive(inbox.part(i * kRoom, kRoom), i));
      numbers.word(i) = i;
    }
  }
  void send(const DAT_IB_ADDR_HANDLE& to, std::size_t count) const {
    for (std::size_t i = 0; i < count; ++i) {
      ok(endpoint.send_to(to, numbers.part(8 * i, 8), i));
      expect_success(endpoint.requests, i);
    }
  }
  void expect_in_order(std::size_t count) const {
    for (std::size_t i = 0; i < count; ++i) {
      expect_success(endpoint.receives, i);
      require(inbox.word(i * kRoom / 8 + 5) == i, "a datagram is lost or out of order");
    }
  }

  Node node;
  Endpoint endpoint = node.sibling(node.dispatchers(2 * kBurst), ud_attributes(kBurst));
  Buffer inbox = node.buffer(kBurst * kRoom);
  Buffer numbers = node.buffer(kBurst * 8);
};

// Takes as many datagrams as it is told to, and then sends as many back.
void play_correspondent(const Channel& test) {
  const Resident resident(test);
  const Mailbox mailbox;
  test.tell(mailbox.endpoint.export_address());
  const auto count = test.hear<std::size_t>();
  const auto address = test.hear<DAPPLE_UD_ADDRESS>();
  mailbox.expect_in_order(count);
  mailbox.send(mailbox.endpoint.import_address(address), count);
  test.await();
}
const Role kCorrespondent{"correspondent", play_correspondent};

void expect_answer(const Peer& peer, const Mailbox& mailbox, std::size_t count) {
  peer.tell(count);
  peer.tell(mailbox.endpoint.export_address());
  mailbox.expect_in_order(count);
}

BOOST_AUTO_TEST_CASE(a_stopped_container_is_imported_at_once_and_gets_everything_in_order) {
  const Watchdog watchdog(6 * kPatience);
  const long udp = udp_datagrams();
  const Mailbox mailbox;
  const std::size_t descriptors = open_descriptors();
  const std::size_t names = socket_names().size();
  auto stopped = settle(kCorrespondent, kContainer, "link=shm");
  auto running = settle(kCorrespondent, kContainer, "link=shm");
  const auto address = stopped->hear<DAPPLE_UD_ADDRESS>();
  stopped->suspend();
  mailbox.send(mailbox.endpoint.import_address(address), kBurst);
  mailbox.send(mailbox.endpoint.import_address(running->hear<DAPPLE_UD_ADDRESS>()), 1);
  expect_answer(*running, mailbox, 1);
  ok(mailbox.endpoint.receive(mailbox.inbox.part(0, kRoom), kBurst));

  stopped->resume();
  stopped->tell(kBurst);
  stopped->tell(mailbox.endpoint.export_address());
  for (std::size_t i = 1; i <= kBurst; ++i) {
    expect_success(mailbox.endpoint.receives, i);
    require(mailbox.inbox.word(i % kBurst * kRoom / 8 + 5) == i - 1, "a datagram is out of order");
  }
  equal(udp_datagrams(), udp);

  // What stays is our own: a lifeline, and the name that signs our claims.
  stopped.reset();
  running.reset();
  eventually(
      [&] { return open_descriptors() <= descriptors + 3 && socket_names().size() == names + 1; });
}

BOOST_AUTO_TEST_CASE(a_container_that_is_killed_before_it_answers_leaves_nothing) {
  const Mailbox mailbox;
  const std::size_t descriptors = open_descriptors();
  auto peer = settle(kCorrespondent, kContainer);
  const auto address = peer->hear<DAPPLE_UD_ADDRESS>();
  peer->suspend();
  const DAT_IB_ADDR_HANDLE handle = mailbox.endpoint.import_address(address);
  mailbox.send(handle, kBurst);
  peer.reset();
  eventually([&] { return open_descriptors() <= descriptors + 1; });
  mailbox.send(handle, 1);
}

// It cannot accept a connection until it is told to make room, and then takes a datagram.
void play_glutton(const Channel& test) {
  const Resident resident(test);
  const Mailbox mailbox;
  const DAPPLE_UD_ADDRESS address = mailbox.endpoint.export_address();
  const rlimit limit{200, 200};
  require(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  std::vector<int> hoard;
  for (int copy = dup(1); copy >= 0; copy = dup(1)) hoard.push_back(copy);
  test.tell(address);
  test.await();
  for (const int copy : hoard) close(copy);
  test.notify();
  mailbox.expect_in_order(1);
  // The adapter's thread refuses first, and logs afterwards.
  eventually([&] { return std::strchr(resident.log().data(), '\n') != nullptr; });
  test.tell(resident.log());
}
const Role kGlutton{"glutton", play_glutton};

BOOST_AUTO_TEST_CASE(a_peer_with_no_descriptor_left_refuses_and_is_then_reached_by_udp,
                     *needs(Need::plain_build)) {
  const Mailbox mailbox;
  const auto peer = settle(kGlutton, kContainer);
  const auto address = peer->hear<DAPPLE_UD_ADDRESS>();
  peer->suspend();
  const DAT_IB_ADDR_HANDLE handle = mailbox.endpoint.import_address(address);
  mailbox.send(handle, 3);
  peer->resume();
  eventually([&] {
    DAPPLE_UD_DROPS drops{};
    ok(dapple_ud_query_drops(mailbox.endpoint.handle, &drops));
    return drops.unreachable == 3;
  });
  peer->notify();
  peer->await();
  mailbox.send(handle, 1);
  check_says(peer->hear<LogText>().data(), "ulimit -n");
}

BOOST_AUTO_TEST_CASE(a_second_user_gets_udp) {
  const long udp = udp_datagrams();
  const Mailbox mailbox;
  const auto peer = settle(kCorrespondent, {.own_pids = true, .own_proc = true, .user = kSomeUser});
  mailbox.send(mailbox.endpoint.import_address(peer->hear<DAPPLE_UD_ADDRESS>()), 1);
  expect_answer(*peer, mailbox, 1);
  equal(udp_datagrams(), udp + 2);
}

void play_importer(const Channel& test) {
  const Resident resident(test);
  const Mailbox mailbox;
  const auto address = test.hear<DAPPLE_UD_ADDRESS>();
  DAT_IB_ADDR_HANDLE handle{};
  test.tell(dapple_ud_import_address(mailbox.endpoint.handle, &address, &handle));
  test.tell(resident.log());
}
const Role kImporter{"importer", play_importer};

BOOST_AUTO_TEST_CASE(link_shm_refuses_to_import_a_second_user) {
  const Mailbox mailbox;
  const auto peer =
      settle(kImporter, {.own_pids = true, .own_proc = true, .user = kSomeUser}, "link=shm");
  peer->tell(mailbox.endpoint.export_address());
  fails(peer->hear<DAT_RETURN>(), DAT_INVALID_ADDRESS);
  check_says(peer->hear<LogText>().data(), "link=shm is set, but the peer belongs to another user");
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
