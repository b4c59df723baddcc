// A target that is stopped at any instruction while it polls for RDMA writes.
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "support/skips.hpp"
#include "support/suite.hpp"

namespace dapple::test {
BOOST_AUTO_TEST_SUITE(stops)

bool is_stamped(const Buffer& buffer, std::uint64_t stamp) {
  return std::all_of(&buffer.word(0), &buffer.word(0) + buffer.bytes().size() / 8,
                     [stamp](std::uint64_t word) { return word == stamp; });
}

// Polls flat out. For each message, it sends back what its memory holds.
void play_poller(const Channel& test) {
  Node node;
  const Endpoint endpoint = node.endpoint();
  const Buffer memory = node.buffer(test.hear<std::size_t>());
  ok(endpoint.receive({}, 0));
  ok(endpoint.connect(test.hear<Contact>()));
  endpoint.expect_established();
  test.tell(memory.remote());
  for (int rounds = test.hear<int>(); rounds != 0; --rounds) {
    const auto deadline = Clock::now() + 3 * kPatience;
    for (unsigned polls = 1; !dequeue(endpoint.receives); ++polls) {
      if (polls % 4096 == 0) require(Clock::now() < deadline, "no message came");
    }
    ok(endpoint.receive({}, 0));
    ok(endpoint.send(memory.all(), 0));
    expect_success(endpoint.requests, 0);
  }
  test.await();
}
const Role kPoller{"poller", play_poller};

bool can_attach_to_children() {
  char byte = 0;
  const iovec vector{&byte, 1};
  const pid_t child = fork();
  if (child == 0) _exit(pause());
  require(child > 0);
  const bool allowed = process_vm_readv(child, &vector, 1, &vector, 1, 0) == 1;
  kill(child, SIGKILL);
  reap(child);
  return allowed;
}

void stop_target_during_writes(std::size_t size, std::size_t burst, int rounds) {
  Node node;
  const Listener listener = node.listen();
  const Endpoint endpoint = node.endpoint();
  const Buffer sources = node.buffer(burst * size);
  const Buffer copy = node.buffer(size);
  Peer peer(kPoller);
  peer.tell(size);
  peer.tell(listener.contact);
  ok(endpoint.accept(listener.next_request()));
  endpoint.expect_established();
  const auto remote = peer.hear<DAT_RMR_TRIPLET>();
  peer.tell(rounds);

  std::uint64_t stamp = 0;
  const auto post_burst = [&](std::size_t count, std::size_t stop_at = SIZE_MAX) {
    for (std::size_t i = 0; i < count; ++i) {
      std::fill_n(&sources.word(i * (size / 8)), size / 8, ++stamp);
    }
    for (std::size_t i = 0; i < count; ++i) {
      if (i == stop_at) kill(peer.pid(), SIGSTOP);
      ok(endpoint.write(sources.part(i * size, size), remote, 1, i + 1 == count ? 0 : kSuppress));
    }
  };
  const auto await_burst = [&] { equal(poll_event(endpoint.requests).dto().status, 0); };
  std::mt19937 random(1);
  for (int round = 0; round < rounds; ++round) {
    for (int repeat = 0; repeat < 20; ++repeat) {
      post_burst(burst);
      await_burst();
    }
    post_burst(burst, burst / 2 + random() % (burst / 2));
    peer.suspend();
    await_burst();
    post_burst(1 + random() % burst);
    await_burst();
    ok(endpoint.read(copy.all(), remote, 2));
    expect_success(endpoint.requests, 2);
    require(is_stamped(copy, stamp), "the last write has not landed");

    peer.resume();
    clear(copy.bytes());
    ok(endpoint.receive(copy.all(), 3));
    ok(endpoint.send({}, 4));
    expect_success(endpoint.requests, 4);
    expect_success(endpoint.receives, 3);
    require(is_stamped(copy, stamp), "an earlier write landed over the last");
  }
  peer.notify();
  peer.finish();
}

// Some stops catch the target in the middle of copying an earlier write out of the ring.
BOOST_AUTO_TEST_CASE(writes_land_in_a_stopped_target_and_it_undoes_none_when_it_continues,
                     *needs(Need::shared_memory) *
                         skip_unless(can_attach_to_children, "cross-memory attach is forbidden")) {
  stop_target_during_writes(4096, 24, 100);
}

// Most catch it between copying its half of a write and saying so.
BOOST_AUTO_TEST_CASE(the_same_holds_for_writes_whose_copying_it_shares,
                     *needs(Need::shared_memory) *
                         skip_unless(can_attach_to_children, "cross-memory attach is forbidden")) {
  stop_target_during_writes(std::size_t{256} * 1024, 4, 30);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
