// Which link two processes get, wherever they live, and what each says is the reason.
#include <fcntl.h>
#include <sys/resource.h>

#include <fstream>

#include "containers/resident.hpp"
#include "faults/traffic.hpp"
#include "faults/watchdog.hpp"
#include "support/key_file.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(connections, *needs_namespaces())

DAPPLE_LINK link_of(const Endpoint& endpoint) {
  DAPPLE_LINK link{};
  ok(dapple_ep_query_link(endpoint.handle, &link));
  return link;
}

struct Part {
  bool accepts;
  unsigned seed;
  bool hoards = false;
};

void hoard_descriptors() {
  constexpr int kLimit = 400;
  const rlimit limit{kLimit, kLimit};
  require(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  for (int last = 0; last < kLimit / 4 * 3;) {
    last = open("/dev/null", O_RDONLY | O_CLOEXEC);
    require(last >= 0);
  }
}

// Connects or accepts, runs every kind of operation both ways, and reports its link.
void play_talker(const Channel& test) {
  const Resident resident(test);
  const auto part = test.hear<Part>();
  Node node;
  Traffic traffic(node, part.seed);
  const Listener listener = node.listen();
  if (part.hoards) hoard_descriptors();
  resident.reach_out();
  if (part.accepts) {
    test.tell(listener.contact);
    traffic.accept(listener.next_request());
  } else {
    traffic.connect(test.hear<Contact>());
  }
  traffic.run_until_established();
  traffic.advance(40);
  test.tell(link_of(traffic.endpoint()));
  while (!test.has_news()) traffic.step();
}
const Role kTalker{"talker", play_talker};

struct Side {
  Place place;
  std::string why;
  std::string options{};
  bool hoards = false;
  std::vector<std::string> environment{};
};

void expect_link(DAPPLE_LINK_KIND kind, const Side& acceptor, const Side& requester,
                 unsigned seed = 1, Where where = {}) {
  const auto server = settle(kTalker, acceptor.place, acceptor.options, acceptor.environment);
  const auto client = settle(kTalker, requester.place, requester.options, requester.environment);
  server->tell(Part{true, seed, acceptor.hoards}, where);
  client->tell(Part{false, seed, requester.hoards}, where);
  client->tell(server->hear<Contact>(3 * kPatience, where));
  for (const Peer* peer : {server.get(), client.get()}) {
    const auto link = peer->hear<DAPPLE_LINK>(3 * kPatience, where);
    equal(link.kind, kind, where);
    check_says(link.why, (peer == server.get() ? acceptor : requester).why, where);
  }
}

void expect_link_both_ways(DAPPLE_LINK_KIND kind, const Side& one, const Side& other,
                           Where where = {}) {
  expect_link(kind, one, other, 1, where);
  expect_link(kind, other, one, 3, where);
}

// Both are process 1, so each would find itself under the other's id.
BOOST_AUTO_TEST_CASE(two_containers_of_one_user_share_memory) {
  for (const uid_t user : {uid_t{0}, kSomeUser, kNobody}) {
    const Side side{
        {.own_pids = true, .own_proc = true, .user = user}, "another PID namespace", "link=shm"};
    for (const unsigned seed : {2, 3}) expect_link(DAPPLE_LINK_SHM, side, side, seed);
  }
}

BOOST_AUTO_TEST_CASE(containers_with_a_job_key_share_memory) {
  const KeyFile key("the key of this job");
  const Side side{kContainer, "another PID namespace", "link=shm", false, {key.variable()}};
  expect_link(DAPPLE_LINK_SHM, side, side);
}

BOOST_AUTO_TEST_CASE(a_container_shares_memory_with_its_host) {
  expect_link_both_ways(DAPPLE_LINK_SHM, {kHost, "another PID namespace"},
                        {kContainer, "another PID namespace"});
}

BOOST_AUTO_TEST_CASE(a_proc_of_another_pid_namespace_is_not_believed) {
  const Side side{{.own_pids = true}, "without cross-memory attach"};
  expect_link(DAPPLE_LINK_SHM, side, side);
}

BOOST_AUTO_TEST_CASE(a_process_that_cannot_be_inspected_shares_memory) {
  expect_link_both_ways(DAPPLE_LINK_SHM, {{.user = kSomeUser}, "attach, which is forbidden"},
                        {{.undumpable = true, .user = kSomeUser}, "on this host"});
}

// As under Apptainer without privilege. The host may inspect them, but not they it or each other.
BOOST_AUTO_TEST_CASE(user_namespaces_share_memory, *needs_user_namespaces()) {
  const Side inside{{.own_proc = true, .user_in_own_namespace = 1000},
                    "attach, which is forbidden"};
  expect_link(DAPPLE_LINK_SHM, inside, inside);
  expect_link_both_ways(DAPPLE_LINK_SHM, inside, {kHost, "on this host"});
}

BOOST_AUTO_TEST_CASE(a_second_user_gets_tcp) {
  const Place stranger{.own_pids = true, .own_proc = true, .user = kSomeUser};
  expect_link_both_ways(DAPPLE_LINK_TCP, {kContainer, "another user"}, {stranger, "another user"});
  expect_link_both_ways(DAPPLE_LINK_TCP, {kHost, "another user"},
                        {{.user = kSomeUser}, "another user"});
}

BOOST_AUTO_TEST_CASE(nobody_does_not_take_unmapped_users_for_itself, *needs_user_namespaces()) {
  const Side nobody{{.own_pids = true, .own_proc = true, .user_in_own_namespace = kNobody},
                    "overflow user"};
  expect_link(DAPPLE_LINK_TCP, nobody, {{.user = kSomeUser}, "overflow user"});
  expect_link_both_ways(DAPPLE_LINK_TCP, nobody, {kHost, "overflow user"});
}

BOOST_AUTO_TEST_CASE(both_sides_give_the_cause_of_a_fallback) {
  Place apart{.own_pids = true, .own_proc = true, .own_network = true};
  const char* neither = "neither our PID nor our network namespace";
  expect_link(DAPPLE_LINK_TCP, {kHost, neither}, {apart, neither});
  apart.own_boot_id = true;
  expect_link(DAPPLE_LINK_TCP, {kHost, "another host"}, {apart, "another host"});
  expect_link_both_ways(DAPPLE_LINK_TCP, {kHost, "link=tcp is set here", "link=tcp"},
                        {kContainer, "link=tcp is set at the peer"});
  expect_link_both_ways(DAPPLE_LINK_TCP, {kContainer, "ulimit -n", "", true},
                        {kContainer, "the peer is short of descriptors"});
}

// Says whether its connection came about, and what it logged.
void play_caller(const Channel& test) {
  const Resident resident(test);
  Node node;
  const Endpoint endpoint = node.endpoint();
  DAT_RETURN result = DAT_SUCCESS;
  if (test.hear<bool>()) {
    const Listener listener = node.listen();
    test.tell(listener.contact);
    result = endpoint.accept(listener.next_request());
  } else {
    ok(endpoint.connect(test.hear<Contact>()));
  }
  test.tell(result == DAT_SUCCESS &&
            next_event(endpoint.connection).is(DAT_CONNECTION_EVENT_ESTABLISHED));
  test.tell(resident.log());
  test.await();
}
const Role kCaller{"caller", play_caller};

BOOST_AUTO_TEST_CASE(link_shm_fails_with_the_reason) {
  for (const bool accepts : {false, true}) {
    const auto strict = settle(kCaller, kContainer, "link=shm");
    const auto stranger = settle(kCaller, {.user = kSomeUser});
    strict->tell(accepts);
    stranger->tell(!accepts);
    (accepts ? stranger : strict)->tell((accepts ? strict : stranger)->hear<Contact>());
    check(!strict->hear<bool>() && !stranger->hear<bool>(), "a connection was established");
    check_says(strict->hear<LogText>().data(),
               "link=shm is set, but the peer belongs to another user");
  }
}

// Asks for many connections, and offers a block of its allocator's.
constexpr int kCrowd = 24;
void play_crowd(const Channel& test) {
  const Resident resident(test);
  Node node;
  void* memory = nullptr;
  ok(dapple_mem_alloc(node.ia, 8, &memory));
  test.tell(node.register_memory({static_cast<std::uint8_t*>(memory), 8}).remote());
  const auto contact = test.hear<Contact>();
  for (int i = 0; i < kCrowd; ++i) ok(node.endpoint().connect(contact));
  test.await();
}
const Role kCrowdRole{"crowd", play_crowd};

bool maps_a_peers_segment() {
  std::ifstream maps("/proc/self/maps");
  std::size_t adapters = 0;
  for (std::string word; maps >> word;)
    adapters += word.starts_with("/memfd:dapple-adapter") ? 1 : 0;
  return adapters > 1;
}

BOOST_AUTO_TEST_CASE(a_stopped_container_blocks_nobody_and_a_killed_one_leaves_nothing) {
  const Watchdog watchdog(6 * kPatience);
  Node node;
  const Listener listener = node.listen();
  const Buffer source = node.patterned(8, 1);
  const Buffer copy = node.buffer(8);
  std::vector<Endpoint> endpoints;
  endpoints.reserve(kCrowd);
  for (int i = 0; i < kCrowd; ++i) endpoints.push_back(node.endpoint());
  const Endpoint spare = node.endpoint();
  const std::size_t descriptors = open_descriptors();
  const std::size_t names = socket_names().size();

  auto crowd = settle(kCrowdRole, kContainer);
  const auto block = crowd->hear<DAT_RMR_TRIPLET>();
  crowd->tell(listener.contact);
  std::vector<DAT_CR_HANDLE> requests;
  requests.reserve(kCrowd);
  for (int i = 0; i < kCrowd; ++i) requests.push_back(listener.next_request());
  crowd->suspend();
  for (int i = 0; i < kCrowd; ++i) ok(endpoints[i].accept(requests[i]));
  {
    Node other;
    const Endpoint near = other.endpoint();
    const Endpoint far = node.sibling(spare);
    join(near, far, listener);
    expect_delivery(other, near, node, far);
    ok(dat_ep_free(far.handle));
  }
  crowd->resume();
  for (const Endpoint& endpoint : endpoints) {
    endpoint.expect_established();
    equal(link_of(endpoint).kind, DAPPLE_LINK_SHM);
  }
  // A socket for each connection, two descriptors for the peer, our lifeline's two, and the test's.
  eventually([&] { return open_descriptors() <= descriptors + kCrowd + 2 + 2 + 1; });

  // Its allocator's memory is mapped here, so these need nothing of it.
  crowd->suspend();
  ok(endpoints[0].write(source.all(), block, 1));
  ok(endpoints[0].read(copy.all(), block, 2));
  expect_success(endpoints[0].requests, 1);
  expect_success(endpoints[0].requests, 2);
  check(holds(copy.bytes(), 1));
  check(maps_a_peers_segment());

  crowd.reset();
  for (const Endpoint& endpoint : endpoints) expect_ending(endpoint.connection);
  eventually(
      [&] { return open_descriptors() <= descriptors + 2 && socket_names().size() == names; });
  eventually([] { return !maps_a_peers_segment(); });
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
