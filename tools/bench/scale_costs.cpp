#include "scale_costs.hpp"

#include <sys/resource.h>
#include <algorithm>
#include <cstdio>
#include <deque>
#include <fstream>

#include "faults/crowd.hpp"
#include "support/node.hpp"
#include "support/peer.hpp"
#include "support/process.hpp"

namespace dapple::test {
namespace {

void play_timer(const Channel& test) {
  const auto size = test.hear<CrowdSize>();
  std::printf("  ns a call with 100 LMRs, 1 connection and 1 EVD, and with %d, %d and %d:\n",
              size.lmrs, size.connections, size.evds);
  for (const CallCost& cost : compare_costs(size)) {
    std::printf("    %-28s %8.0f %8.0f: %.2fx\n", cost.name, cost.sparse, cost.crowded,
                cost.crowded / cost.sparse);
  }
  std::fflush(stdout);
  test.notify();
}
const Role kTimer{"timer", play_timer};

struct RankFigures {
  std::size_t descriptors;
  std::size_t resident;
  std::size_t shared_links;
};

std::size_t count_channels() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find("dapple-channel-") != std::string::npos ? 1 : 0;
  }
  return count;
}

// Hundreds of processes share the cores.
Event await_event(DAT_EVD_HANDLE evd) { return wait_for(evd, 10min).value(); }

void play_rank(const Channel& test) {
  const rlimit limit{1024, 1024};
  require(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  const auto rank = test.hear<std::size_t>();
  const auto ranks = test.hear<std::size_t>();
  Node node;
  const Listener listener = node.listen(static_cast<DAT_COUNT>(ranks));
  const Endpoint evds = node.dispatchers(static_cast<DAT_COUNT>(ranks));
  const Buffer outbox = node.buffer(8);
  const Buffer inbox = node.buffer(8 * ranks);
  outbox.word() = rank;
  test.tell(listener.contact);

  std::vector<Endpoint> endpoints;
  for (std::size_t i = 0; i + 1 < ranks; ++i) {
    const Endpoint& endpoint = endpoints.emplace_back(node.sibling(evds, rc_attributes(16)));
    ok(endpoint.receive(inbox.part(8 * i, 8), i));
    ok(i < rank ? endpoint.connect(test.hear<Contact>(1h))
                : endpoint.accept(await_event(listener.requests).request().cr_handle));
    require(await_event(evds.connection).is(DAT_CONNECTION_EVENT_ESTABLISHED), "no connection");
  }
  for (const Endpoint& endpoint : endpoints) ok(endpoint.send(outbox.all(), 0));
  std::vector<bool> heard(ranks);
  heard[rank] = true;
  for (std::size_t i = 0; i + 1 < ranks; ++i) {
    const Event event = await_event(evds.receives);
    require(event.dto().status == DAT_DTO_SUCCESS &&
            await_event(evds.requests).dto().status == DAT_DTO_SUCCESS);
    heard.at(inbox.word(event.cookie())) = true;
  }
  require(std::ranges::count(heard, false) == 0, "a rank was not heard");
  test.tell(RankFigures{open_descriptors(), status_bytes("VmRSS"), count_channels()});
  test.await(1h);
}
const Role kRank{"rank", play_rank};

}  // namespace

void report_costs(const std::string& adapter, int connections) {
  std::fflush(stdout);
  Peer timer(kTimer, {"DAPPLE_TEST_ADAPTER=" + adapter});
  timer.tell(CrowdSize{10 * connections, connections, connections / 2});
  timer.await(1h);
  timer.finish();
}

void report_all_to_all(const std::string& adapter, int ranks) {
  const auto count = static_cast<std::size_t>(ranks);
  std::deque<Peer> peers;
  std::vector<Contact> contacts;
  for (std::size_t rank = 0; rank < count; ++rank) {
    const Peer& peer =
        peers.emplace_back(kRank, std::vector<std::string>{"DAPPLE_TEST_ADAPTER=" + adapter});
    peer.tell(rank);
    peer.tell(count);
    const auto contact = peer.hear<Contact>();
    for (const Contact& earlier : contacts) peer.tell(earlier);
    contacts.push_back(contact);
  }
  RankFigures worst{0, 0, count};
  for (const Peer& peer : peers) {
    const auto figures = peer.hear<RankFigures>(1h);
    worst = {std::max(worst.descriptors, figures.descriptors),
             std::max(worst.resident, figures.resident),
             std::min(worst.shared_links, figures.shared_links)};
  }
  for (const Peer& peer : peers) peer.notify();
  for (Peer& peer : peers) peer.finish();
  std::printf(
      "  all-to-all of %d ranks under ulimit -n 1024, for the worst rank: %zu descriptors, "
      "%.1f MiB resident, %zu connections on shared memory\n",
      ranks, worst.descriptors, static_cast<double>(worst.resident) / kMiB, worst.shared_links);
}

}  // namespace dapple::test
