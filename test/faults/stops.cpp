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

constexpr std::size_t kStampWords = 512;
constexpr std::size_t kStampSize = 8 * kStampWords;

bool is_stamped(const Buffer& buffer, std::uint64_t stamp) {
  return std::all_of(&buffer.word(0), &buffer.word(0) + kStampWords,
                     [stamp](std::uint64_t word) { return word == stamp; });
}

// Polls flat out. For each message, it sends back what its memory holds.
void play_poller(const Channel& test) {
  Node node;
  const Endpoint endpoint = node.endpoint();
  const Buffer memory = node.buffer(kStampSize);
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

// Some stops catch the target in the middle of copying an earlier write out of the ring.
BOOST_AUTO_TEST_CASE(writes_land_in_a_stopped_target_and_it_undoes_none_when_it_continues,
                     *needs(Need::shared_memory) *
                         skip_unless(can_attach_to_children, "cross-memory attach is forbidden")) {
  constexpr int kRounds = 100;
  constexpr std::size_t kBurst = 24;
  Node node;
  const Listener listener = node.listen();
  const Endpoint endpoint = node.endpoint();
  const Buffer sources = node.buffer(kBurst * kStampSize);
  const Buffer copy = node.buffer(kStampSize);
  Peer peer(kPoller);
  peer.tell(listener.contact);
  ok(endpoint.accept(listener.next_request()));
  endpoint.expect_established();
  const auto remote = peer.hear<DAT_RMR_TRIPLET>();
  peer.tell(kRounds);

  std::uint64_t stamp = 0;
  const auto post_burst = [&](std::size_t count, std::size_t stop_at = SIZE_MAX) {
    for (std::size_t i = 0; i < count; ++i) {
      std::fill_n(&sources.word(i * kStampWords), kStampWords, ++stamp);
    }
    for (std::size_t i = 0; i < count; ++i) {
      if (i == stop_at) kill(peer.pid(), SIGSTOP);
      ok(endpoint.write(sources.part(i * kStampSize, kStampSize), remote, 1,
                        i + 1 == count ? 0 : kSuppress));
    }
  };
  const auto await_burst = [&] { equal(poll_event(endpoint.requests).dto().status, 0); };
  std::mt19937 random(1);
  for (int round = 0; round < kRounds; ++round) {
    for (int burst = 0; burst < 20; ++burst) {
      post_burst(kBurst);
      await_burst();
    }
    post_burst(kBurst, kBurst / 2 + random() % (kBurst / 2));
    peer.suspend();
    await_burst();
    post_burst(1 + random() % kBurst);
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

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test
