// The model checker: random mixes of every operation, from several threads, against plan.hpp.
//
// DAPPLE_MODEL_SEED and DAPPLE_MODEL_ROUNDS choose another run, or a longer one. A seed fixes the
// operations but not the timing, so a race may take several runs to show again.
// DAPPLE_MODEL_PEER_LIBRARIES names a folder with another version of Dapple for the other process.
#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <future>
#include <iostream>
#include <thread>

#include "model/lane.hpp"
#include "support/suite.hpp"

namespace dapple::test::model {
namespace {

struct Run {
  std::uint64_t seed;
  long rounds;
  unsigned lanes;  // connections, each with a thread at both ends
  bool shared_queue;
};

Run run_of(unsigned lanes, bool shared_queue) {
  const long rounds = !traits().soft() ? 8 : kSanitized ? 12 : 100;
  return {static_cast<std::uint64_t>(environment_number("DAPPLE_MODEL_SEED", 1)),
          environment_number("DAPPLE_MODEL_ROUNDS", rounds), lanes, shared_queue};
}

Rules rules_for(const Run& run) {
  const Traits& adapter = traits();
  Rules rules;
  rules.ordered_placement = adapter.soft();
  // Soft-RoCE mishandles a bind or a fence that is queued behind a receiver-not-ready retry.
  rules.late_receives = adapter.soft();
  rules.atomics = adapter.atomics();
  rules.windows = adapter.adapter.max_rmrs > 0;
  rules.datagrams = adapter.has(DAT_IB_ATTR_UD);
  rules.shared_queue = run.shared_queue;
  rules.max_steps = adapter.soft() ? 64 : 24;
  rules.max_transfer = (!adapter.soft() ? 16 * kKiB : kSanitized ? 256 * kKiB : kMiB) + 64;
  rules.max_message = std::min(rules.max_transfer, run.shared_queue ? 300 * kKiB : SIZE_MAX);
  // Soft-iWARP has a race in its answers to short reads: see docs/iwarp-device.md.
  rules.min_read = adapter.iwarp() ? 32 : 0;
  rules.max_inject = adapter.number(DAPPLE_ATTR_MAX_INJECT);
  rules.mtu = adapter.mtu();
  return rules;
}

// One end of every connection of a run. `peer` leads to the other end, beside DAT.
class End {
 public:
  End(Node& node, const Run& run, unsigned end, const Channel& peer)
      : run_(run), rules_(rules_for(run)), end_(end), peer_(peer), async_(node.async) {
    if (run.shared_queue) {
      shared_queue_.emplace(node, rules_, rules_.late_receives ? 5 : run.lanes * rules_.max_steps);
    }
    for (unsigned lane = 0; lane < run.lanes; ++lane) {
      // Each case gets other operations from the same seed.
      const std::uint64_t seed = run.seed << 16 | run.lanes << 8 | lane << 1 | run.shared_queue;
      lanes_.emplace_back(node, rules_, shared_queue_ ? &*shared_queue_ : nullptr, end, seed,
                          (lane + end) % 2 == 1);
    }
    if (end == 0) listener_ = node.listen();
  }

  void play() {
    connect();
    for (long round = 0; round < run_.rounds; ++round) play_round(round);
    if (shared_queue_) shared_queue_->verify();
    check(!dequeue(async_), "there is an asynchronous event");
    peer_.notify();
    peer_.await();
  }

 private:
  void connect() {
    for (Lane& lane : lanes_) {
      if (end_ == 0) {
        peer_.tell(listener_.contact);
        ok(lane.rc().accept(listener_.next_request()));
      } else {
        ok(lane.rc().connect(peer_.hear<Contact>()));
      }
      lane.rc().expect_established();
      if (!rules_.datagrams) continue;
      peer_.tell(lane.ud().export_address());
      lane.meet_ud_peer(peer_.hear<DAPPLE_UD_ADDRESS>());
    }
  }

  void play_round(long round) {
    for (Lane& lane : lanes_) peer_.tell(lane.prepare());
    // No thread starts before the peer has prepared all its connections.
    std::vector<Keys> keys;
    while (keys.size() < lanes_.size()) keys.push_back(peer_.hear<Keys>());
    std::vector<std::future<void>> threads;
    for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
      threads.push_back(std::async(std::launch::async, &Lane::run, &lanes_[lane], keys[lane]));
    }
    std::string failures;
    for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
      try {
        threads[lane].get();
      } catch (const std::exception& error) {
        failures += "\nDAPPLE_MODEL_SEED=" + std::to_string(run_.seed) + ", round " +
                    std::to_string(round) + ", connection " + std::to_string(lane) + ", end " +
                    std::to_string(end_) + ": " + error.what();
      }
    }
    if (failures.empty()) return;
    // Printed before the connections close, since the other end then fails too and kills its peer.
    std::cout << failures + '\n' << std::flush;
    throw Failure("the device departs from the model", {});
  }

  Run run_;
  Rules rules_;
  unsigned end_;
  const Channel& peer_;
  DAT_EVD_HANDLE async_;
  Listener listener_;
  std::optional<SharedQueue> shared_queue_;
  std::deque<Lane> lanes_;
};

const Role kOtherEnd{"other end", [](const Channel& test) {
                       Node node;
                       End(node, test.hear<Run>(), 1, test).play();
                     }};

void play_with_another_process(const Run& run) {
  Node node;
  const char* libraries = std::getenv("DAPPLE_MODEL_PEER_LIBRARIES");
  Peer peer(kOtherEnd, libraries != nullptr
                           ? std::vector{std::string("LD_LIBRARY_PATH=") + libraries}
                           : std::vector<std::string>{});
  peer.tell(run);
  End(node, run, 0, peer).play();
  peer.finish();
}

// A Channel to another thread. Closing it ends that thread's wait, as a process's exit would.
struct ThreadChannel : Channel {
  using Channel::Channel;
  ThreadChannel(const ThreadChannel&) = delete;
  ThreadChannel& operator=(const ThreadChannel&) = delete;
  ~ThreadChannel() { close(descriptor_); }
};

}  // namespace

BOOST_AUTO_TEST_SUITE(model)

BOOST_AUTO_TEST_CASE(one_connection) { play_with_another_process(run_of(1, false)); }

BOOST_AUTO_TEST_CASE(three_connections) { play_with_another_process(run_of(3, false)); }

BOOST_AUTO_TEST_CASE(three_connections_on_a_shared_queue) {
  play_with_another_process(run_of(3, true));
}

BOOST_AUTO_TEST_CASE(both_ends_on_one_adapter) {
  const Run run = run_of(2, false);
  Node node;
  int sockets[2];
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0, "socketpair failed");
  std::optional<ThreadChannel> channels[2];
  std::deque<End> ends;
  for (const unsigned end : {0, 1})
    ends.emplace_back(node, run, end, channels[end].emplace(sockets[end]));
  const auto play = [&](unsigned end) {
    try {
      ends[end].play();
    } catch (const std::exception& error) {
      check(false, error.what());
    }
    channels[end].reset();
  };
  const std::jthread other(play, 1);
  play(0);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::test::model
