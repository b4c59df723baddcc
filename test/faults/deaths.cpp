// Peers that are killed, stopped, forked or that exit with everything open.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <csignal>
#include <iostream>
#include <thread>

#include "faults/traffic.hpp"
#include "faults/watchdog.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(deaths)

// The promise is a second. Emulation and sanitizers get longer.
std::chrono::seconds notice_limit() { return traits().soft() && !kSanitized ? 1s : 5s; }

// Where in its connection's life the victim dies.
enum class Step : std::uint8_t {
  connecting,    // moments after its dat_ep_connect
  requested,     // its request is with the survivor's consumer
  unready,       // it has been accepted, and has not answered
  deliberating,  // it holds the survivor's request
  accepting,     // moments after its dat_cr_accept
  client_established,
  server_established,
  client_traffic,
  server_traffic,
};
constexpr unsigned kHandshakeSteps = 7;

struct Plan {
  Step step;
  unsigned seed;
  std::chrono::microseconds delay;

  [[nodiscard]] bool victim_listens() const {
    return step == Step::deliberating || step == Step::accepting ||
           step == Step::server_established || step == Step::server_traffic;
  }
};

[[noreturn]] void die() {
  raise(SIGKILL);
  std::abort();
}

void play_victim(const Channel& test) {
  const auto plan = test.hear<Plan>();
  Node node;
  Traffic traffic(node, plan.seed);
  if (plan.victim_listens()) {
    const Listener listener = node.listen();
    test.tell(listener.contact);
    DAT_CR_HANDLE request = listener.next_request();
    if (plan.step == Step::deliberating) die();
    traffic.accept(request);
  } else {
    traffic.connect(test.hear<Contact>());
  }
  if (plan.step == Step::connecting || plan.step == Step::accepting) {
    std::this_thread::sleep_for(plan.delay / 20);
    die();
  }
  traffic.run_until_established();
  if (plan.step == Step::client_established) traffic.outlast_iwarp_connect();
  if (plan.step < Step::client_traffic) die();
  traffic.run_to_the_end();
  throw Failure("the connection ended before the kill", {});
}
const Role kVictim{"victim", play_victim};

// Gives how long after the death the survivor heard of it.
Clock::duration survive(Node& node, const Plan& plan) {
  Traffic traffic(node, plan.seed);
  const Listener listener = node.listen();
  Peer victim(kVictim);
  victim.tell(plan);
  if (plan.victim_listens()) {
    traffic.connect(victim.hear<Contact>());
  } else {
    victim.tell(listener.contact);
  }

  bool involved = true;
  if (plan.step == Step::connecting) {
    std::optional<Event> event;
    while (!event && !victim.has_news()) event = wait_for(listener.requests, 1ms);
    involved = event.has_value();
    if (involved) traffic.accept(event->request().cr_handle);
  } else if (!plan.victim_listens()) {
    DAT_CR_HANDLE request = listener.next_request();
    if (plan.step == Step::requested) victim.kill();
    if (plan.step == Step::unready) victim.suspend();
    traffic.accept(request);
  }
  if (plan.step >= Step::client_traffic) {
    traffic.run_until_established();
    if (!plan.victim_listens()) traffic.outlast_iwarp_connect();
    traffic.run_for(plan.delay);
  } else if (plan.step == Step::unready) {
    traffic.run_for(plan.delay);
  } else if (plan.step != Step::requested) {
    eventually([&] {
      traffic.step(0us);
      return victim.has_news();
    });
  }
  victim.kill();

  const auto death = Clock::now();
  if (involved) {
    const std::uint32_t ending = traffic.run_to_the_end();
    const bool ended = ending == DAT_CONNECTION_EVENT_DISCONNECTED ||
                       (ending == DAT_CONNECTION_EVENT_BROKEN && !traits().soft());
    const bool never_began =
        ending == (plan.victim_listens() ? DAT_CONNECTION_EVENT_NON_PEER_REJECTED
                                         : DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
    check(ended || (never_began && plan.step < Step::client_traffic),
          "the last event was " + std::to_string(ending));
  }
  const auto delay = Clock::now() - death;
  ok(dat_psp_free(listener.psp));
  while (const auto late = dequeue(listener.requests)) {
    dat_cr_reject(late->request().cr_handle, 0, nullptr);
  }
  ok(dat_evd_free(listener.requests));
  return delay;
}

BOOST_AUTO_TEST_CASE(work_completes_once_and_in_order_wherever_the_peer_is_killed) {
  const auto kills = static_cast<unsigned>(environment_number("DAPPLE_TEST_KILLS", 42));
  const auto first = static_cast<unsigned>(environment_number("DAPPLE_TEST_SEED", 0));
  warm_up_librdmacm();
  Node node;
  Traffic bystander(node, 1);
  Peer other(kTrafficClient);
  attach(other, bystander, 1, node.listen());
  // Progress domains keep their descriptors until the adapter closes, so make them all first.
  for (int i = 0; i < kMaxDomains; ++i) node.endpoint();
  const std::size_t descriptors = open_descriptors();

  Clock::duration slowest{};
  for (unsigned seed = first; seed < first + kills; ++seed) {
    std::mt19937 random(seed);
    // Half go to the handshake's steps in turn, and half to traffic.
    const unsigned step =
        seed % 2 == 0 ? seed / 2 % kHandshakeSteps : kHandshakeSteps + seed / 2 % 2;
    const Plan plan{static_cast<Step>(step), seed, std::chrono::microseconds(random() % 20'000)};
    const std::string which = "seed " + std::to_string(seed) + ", step " + std::to_string(step);
    try {
      const Watchdog watchdog(4 * kPatience);
      const Clock::duration delay = survive(node, plan);
      check(delay < notice_limit(), "the survivor heard late with " + which);
      slowest = std::max(slowest, delay);
      bystander.advance(20);
    } catch (const Failure& failure) {
      throw Failure(which + ": " + failure.what(), {});
    }
  }
  // The bystander's link may have opened a few more since it began.
  eventually([&] { return open_descriptors() <= descriptors + 4; });
  bystander.stop();
  other.finish();
  std::cout << kills << " kills; the slowest notice took " << slowest / 1us << " us" << std::endl;
}

// Writes from a buffer with a hole in it, and is killed when the copy gets there.
void play_stumbler(const Channel& test) {
  Node node;
  const Endpoint endpoint = node.endpoint();
  const auto target = test.hear<DAT_RMR_TRIPLET>();
  const Buffer source = node.patterned(target.segment_length, 1);
  ok(endpoint.connect(test.hear<Contact>()));
  endpoint.expect_established();
  test.await();
  require(signal(SIGSEGV, [](int) { die(); }) != SIG_ERR);
  require(mprotect(source.data + source.size / 2, source.size / 4, PROT_NONE) == 0);
  ok(endpoint.write(source.all(), target, 1));
  test.notify();
}
const Role kStumbler{"stumbler", play_stumbler};

BOOST_AUTO_TEST_CASE(a_peer_killed_in_mid_store_blocks_no_free, *needs(Need::shared_memory)) {
  constexpr std::size_t kSize = 256 * kKiB;
  const Node node;
  void* memory = nullptr;
  ok(dapple_mem_alloc(node.ia, kSize, &memory));
  const Buffer target = node.register_memory({static_cast<std::uint8_t*>(memory), kSize});
  const Listener listener = node.listen();
  const Endpoint endpoint = node.endpoint();
  Peer peer(kStumbler);
  peer.tell(target.remote());
  peer.tell(listener.contact);
  ok(endpoint.accept(listener.next_request()));
  endpoint.expect_established();
  peer.notify();
  expect_event(endpoint.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
  check(!untouched(target.bytes()) && !holds(target.bytes(), 1), "it did not die in mid-store");
  const auto start = Clock::now();
  ok(dat_lmr_free(target.lmr));
  ok(dat_ep_free(endpoint.handle));
  check(Clock::now() - start < notice_limit(), "the frees waited for the dead");
}

BOOST_AUTO_TEST_CASE(a_stopped_peer_blocks_no_post_or_poll_and_loses_nothing) {
  Node node;
  for (const unsigned seed : {2U, 3U}) {
    Traffic traffic(node, seed);
    Peer peer(kTrafficClient);
    attach(peer, traffic, seed, node.listen());
    std::mt19937 random(seed);
    for (int round = 0; round < 15; ++round) {
      traffic.run_for(std::chrono::microseconds(random() % 3000));
      peer.suspend();
      {
        const Watchdog watchdog;
        for (int i = 0; i < 200; ++i) traffic.step(0us);
        traffic.step(1ms);
      }
      peer.resume();
      traffic.advance(10);
    }
    traffic.stop();
    peer.finish();
  }
}

BOOST_AUTO_TEST_CASE(a_stopped_peer_blocks_no_disconnect_free_or_close) {
  for (unsigned seed = 0; seed < 18; ++seed) {
    // A free must wait for a plain store that is under way into memory from the allocator.
    if (Traffic::uses_allocator(seed)) continue;
    Node node;
    std::optional<Traffic> traffic(std::in_place, node, seed);
    const Peer peer(kTrafficClient);
    attach(peer, *traffic, seed, node.listen());
    traffic->advance(10 + seed);
    peer.suspend();
    const Watchdog watchdog;
    if (seed % 2 == 0) traffic->stop();
    traffic.reset();
    ok(node.close());
  }
}

// Connects, forks a child that outlives it, and waits to be killed.
void play_parent(const Channel& test) {
  const Node node;
  const Endpoint endpoint = node.endpoint();
  ok(endpoint.connect(test.hear<Contact>()));
  endpoint.expect_established();
  const pid_t brief = fork();
  // With the exit handlers that a real child runs, unless a sanitizer's locks could hold them up.
  if (brief == 0) (kSanitized ? _exit : std::exit)(0);
  equal(reap(brief), 0);
  if (fork() == 0) {
    eventually([&] { return test.has_news(); });
    _exit(0);
  }
  ok(endpoint.send({}, 1));
  expect_success(endpoint.requests, 1);
  std::this_thread::sleep_for(kPatience);
}
const Role kParent{"parent", play_parent};

BOOST_AUTO_TEST_CASE(forked_children_neither_end_a_connection_nor_keep_it_alive) {
  const Node node;
  const Listener listener = node.listen();
  const Endpoint endpoint = node.endpoint();
  Peer parent(kParent, {"ASAN_OPTIONS=detect_leaks=0"});
  parent.tell(listener.contact);
  ok(endpoint.receive({}, 1));
  ok(endpoint.accept(listener.next_request()));
  endpoint.expect_established();
  expect_success(endpoint.receives, 1);
  parent.kill();
  const auto event = wait_for(endpoint.connection, notice_limit());
  check(event && event->ends_connection(), "the child hid its parent's death");
}

BOOST_AUTO_TEST_CASE(no_descriptor_survives_an_exec) {
  const auto inheritable = [] {
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; ++descriptor) {
      count += fcntl(descriptor, F_GETFD) == 0 ? 1 : 0;
    }
    return count;
  };
  const int before = inheritable();
  Pair pair;
  void* memory = nullptr;
  ok(dapple_mem_alloc(pair.left.ia, 8, &memory));
  expect_delivery(pair.left, pair.a, pair.right, pair.b);
  equal(inheritable(), before);
}

void play_quitter(const Channel& test) {
  Node node;
  Traffic traffic(node, test.hear<unsigned>());
  traffic.connect(test.hear<Contact>());
  std::thread([evd = node.listen().requests] {
    Event event;
    dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &event, nullptr);
  }).detach();
  traffic.advance(30);
  std::exit(0);
}
const Role kQuitter{"quitter", play_quitter};

BOOST_AUTO_TEST_CASE(a_process_exits_cleanly_with_everything_open) {
  Node node;
  for (unsigned seed = 0; seed < 4; ++seed) {
    Traffic traffic(node, seed);
    Peer peer(kQuitter);
    attach(peer, traffic, seed, node.listen());
    const std::uint32_t ending = traffic.run_to_the_end();
    check(ending == DAT_CONNECTION_EVENT_DISCONNECTED || !traits().soft());
    peer.finish();
  }
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
