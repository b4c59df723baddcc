#include "scale_load.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <deque>
#include <fstream>
#include <thread>

#include "support/node.hpp"
#include "support/peer.hpp"

namespace dapple::test {
namespace {

constexpr std::size_t kPeers = 16;
constexpr DAT_COUNT kSendsAhead = 16;

struct LoadFigures {
  std::array<double, 2> wire_ratio;  // without an SRQ, and with one
  double least_share;
  std::array<double, 2> longest_gap;  // in ms, with no peer stopped, and with a crowd
};

// With headers and acknowledgements, in both directions.
double loopback_bytes() {
  std::ifstream table("/proc/net/dev");
  std::string word;
  while (table >> word && word != "lo:") continue;
  double bytes = 0;
  require(static_cast<bool>(table >> bytes), "/proc/net/dev does not list lo");
  return bytes;
}

// Senders that always have more to send, and a receiver that posts one receive at a time.
class SlowReceiver {
 public:
  SlowReceiver(std::size_t senders, std::size_t size, bool shared)
      : outbox_(left_.buffer(size)),
        inbox_(right_.buffer(size)),
        queue_(shared ? right_.shared_queue() : nullptr) {
    const Listener listener = right_.listen();
    for (std::size_t i = 0; i < senders; ++i) {
      senders_.push_back(left_.sibling(left_evds_));
      receivers_.push_back(right_.sibling(right_evds_, rc_attributes(), queue_));
      join(senders_.back(), receivers_.back(), listener);
    }
  }

  // Gives how many of the messages came from each sender.
  std::vector<int> run(int messages, std::chrono::microseconds pause) {
    std::vector<int> counts(senders_.size());
    for (std::size_t i = 0; i < senders_.size() * kSendsAhead; ++i) send(i % senders_.size());
    for (int i = 0; i < messages; ++i) {
      std::this_thread::sleep_for(pause);
      ok(queue_ != nullptr ? post_shared(queue_, inbox_.all(), 0)
                           : receivers_.front().receive(inbox_.all(), 0));
      DAT_EP_HANDLE from = expect_success(right_evds_.receives, 0).dto().ep_handle;
      ++counts.at(static_cast<std::size_t>(std::ranges::find(receivers_, from, &Endpoint::handle) -
                                           receivers_.begin()));
      while (const auto done = dequeue(left_evds_.requests)) send(done->cookie());
    }
    return counts;
  }

 private:
  void send(std::size_t sender) const { ok(senders_.at(sender).send(outbox_.all(), sender)); }

  Node left_;
  Node right_;
  Endpoint left_evds_ = left_.dispatchers(1024);
  Endpoint right_evds_ = right_.dispatchers(1024);
  Buffer outbox_;
  Buffer inbox_;
  DAT_SRQ_HANDLE queue_;
  std::vector<Endpoint> senders_;
  std::vector<Endpoint> receivers_;
};

double measure_wire_ratio(bool shared) {
  constexpr int kMessages = 200;
  constexpr std::size_t kSize = 64 * kKiB;
  SlowReceiver scene(1, kSize, shared);
  const double before = loopback_bytes();
  scene.run(kMessages, 3ms);
  return (loopback_bytes() - before) / (kMessages * kSize);
}

double measure_least_share() {
  constexpr int kEqualShare = 40;
  const std::vector<int> counts = SlowReceiver(kPeers, kKiB, true).run(kEqualShare * kPeers, 200us);
  return static_cast<double>(std::ranges::min(counts)) / kEqualShare;
}

void play_bystander(const Channel& test) {
  const Node node;
  test.tell(node.endpoint(ud_attributes()).export_address());
  test.await(1h);
}
const Role kBystander{"bystander", play_bystander};

// Datagrams go to each of a crowd in turn, and then to the peer whose gaps are timed.
double measure_longest_gap(bool stop) {
  constexpr int kRounds = 1000;  // enough to fill an inbox
  Node node;
  Node healthy_node;
  const Endpoint sender = node.endpoint(ud_attributes());
  const Endpoint healthy = healthy_node.endpoint(ud_attributes());
  const Buffer outbox = node.buffer(8);
  const Buffer inbox = healthy_node.buffer(DAPPLE_UD_HEADER_SIZE + 8);
  std::deque<Peer> crowd;
  std::vector<DAT_IB_ADDR_HANDLE> handles;
  while (crowd.size() < kPeers) crowd.emplace_back(kBystander);
  for (const Peer& peer : crowd) {
    handles.push_back(sender.import_address(peer.hear<DAPPLE_UD_ADDRESS>()));
    if (stop) peer.suspend();
  }
  handles.push_back(sender.import_address(healthy.export_address()));

  Clock::duration longest{};
  Clock::time_point last = Clock::now();
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    outbox.word() = round;
    ok(healthy.receive(inbox.all(), round));
    for (const DAT_IB_ADDR_HANDLE& handle : handles) {
      ok(sender.send_to(handle, outbox.all(), round));
      expect_success(sender.requests, round);
    }
    expect_success(healthy.receives, round);
    require(inbox.word(DAPPLE_UD_HEADER_SIZE / 8) == round, "a datagram is out of order");
    const Clock::time_point now = Clock::now();
    longest = std::max(longest, now - last);
    last = now;
  }
  return std::chrono::duration<double, std::milli>(longest).count();
}

void play_load(const Channel& test) {
  test.tell(LoadFigures{{measure_wire_ratio(false), measure_wire_ratio(true)},
                        measure_least_share(),
                        {measure_longest_gap(false), measure_longest_gap(true)}});
}
const Role kLoad{"load", play_load};

}  // namespace

void report_load(const std::string& adapter) {
  Peer load(kLoad, {"DAPPLE_TEST_ADAPTER=" + adapter});
  const auto figures = load.hear<LoadFigures>(1h);
  load.finish();
  std::printf("  slow receiver, bytes on the wire to bytes delivered: %.2fx, with an SRQ %.2fx\n",
              figures.wire_ratio[0], figures.wire_ratio[1]);
  std::printf("  %zu senders to an SRQ, the least share to an equal one: %.2fx\n", kPeers,
              figures.least_share);
  const auto [running, stopped] = figures.longest_gap;
  std::printf(
      "  datagrams, longest gap: %.2f ms among %zu running peers, %.2f ms among stopped: %.2fx\n",
      running, kPeers, stopped, stopped / running);
}

}  // namespace dapple::test
