// Prints how set-up time, memory and latency change with the number of connections.
//
//   scale_bench [CONNECTIONS [CYCLES]]     10000 and 100000 unless given
//
// Every figure comes from a new pair of processes. Wrong data, a leak or, from 1,000 connections
// up, too much memory gives exit status 1. Times are only printed.

#include <sys/prctl.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "scale_costs.hpp"
#include "scale_load.hpp"
#include "support/node.hpp"
#include "support/peer.hpp"
#include "support/process.hpp"

namespace dapple::test {
namespace {

constexpr std::size_t kMessage = 4 * kKiB;
constexpr int kBurst = 16;
constexpr int kConnectsInFlight = 100;
constexpr double kMostGrowth = 1.5;
constexpr double kMostIdleBytes = 32 * kKiB;

enum class Trial : std::uint8_t { connections, latency, datagrams, cycles };

struct Job {
  Trial trial;
  int count;
  bool server;
};

// For each connection, peer or cycle, unless it says otherwise.
struct Figures {
  double microseconds = 0;
  double fresh_bytes = 0;
  double used_bytes = 0;
  double microseconds_alone = 0;
  long leaked_descriptors = 0;  // these three in all
  long leaked_threads = 0;
  long grown_bytes = 0;
};

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

long difference(std::size_t after, std::size_t before) {
  return static_cast<long>(after) - static_cast<long>(before);
}

// One of the two processes.
class Side {
 public:
  explicit Side(const Channel& test) : test_(test), job_(test.hear<Job>()) {
    if (job_.server) {
      listener_ = node_.listen(kConnectsInFlight);
      test.tell(listener_.contact);
    } else {
      listener_.contact = test.hear<Contact>();
    }
    endpoints_.reserve(static_cast<std::size_t>(job_.count));
  }

  void run() {
    switch (job_.trial) {
      case Trial::connections: measure_connections(); break;
      case Trial::latency: compare_latencies(); break;
      case Trial::datagrams: measure_datagrams(); break;
      case Trial::cycles: measure_cycles(); break;
    }
    test_.tell(figures_);
    test_.await(1h);
  }

 private:
  [[nodiscard]] double resident_each() const {
    return static_cast<double>(difference(status_bytes("VmRSS"), baseline_)) / job_.count;
  }

  void connect(int count) {
    for (int done = 0; done < count; done += kConnectsInFlight) {
      const int batch = std::min(kConnectsInFlight, count - done);
      for (int i = 0; i < batch; ++i) {
        const Endpoint& endpoint =
            endpoints_.emplace_back(node_.sibling(evds_, rc_attributes(kBurst)));
        ok(job_.server ? endpoint.accept(listener_.next_request())
                       : endpoint.connect(listener_.contact));
      }
      for (int i = 0; i < batch; ++i) {
        expect_event(evds_.connection, DAT_CONNECTION_EVENT_ESTABLISHED);
      }
    }
  }

  // Fills every connection in both directions. The two sides may number them differently.
  void carry_traffic() {
    for (const bool sending : {job_.server, !job_.server}) {
      for (const Endpoint& endpoint : endpoints_) {
        for (int i = 0; i < kBurst; ++i) {
          ok(sending ? endpoint.send(outbox_.all(), 1) : endpoint.receive(inbox_.all(), 1));
        }
        for (int i = 0; sending && i < kBurst; ++i) expect_success(evds_.requests, 1);
        while (const auto event = dequeue(evds_.receives)) count_receive(*event);
      }
      while (!sending && received_ < job_.count * kBurst) count_receive(next_event(evds_.receives));
    }
    require(holds(inbox_.bytes(), 1), "a message is damaged");
  }

  void count_receive(const Event& event) {
    require(event.dto().status == DAT_DTO_SUCCESS && event.length() == kMessage);
    ++received_;
  }

  void measure_connections() {
    const auto start = Clock::now();
    connect(job_.count);
    figures_.microseconds = microseconds_since(start) / job_.count;
    figures_.fresh_bytes = resident_each();
    carry_traffic();
    std::this_thread::sleep_for(1s);
    figures_.used_bytes = resident_each();
  }

  // The CPUs' placement changes a latency several-fold, so the two are timed in turns: on this
  // adapter, and on another that has no idle connections.
  void compare_latencies() {
    Side alone(test_);
    alone.connect(1);
    connect(1 + job_.count);
    std::this_thread::sleep_for(100ms);
    std::vector<std::pair<double, double>> turns(201);
    for (auto& turn : turns) turn = {time_ping_pong(), alone.time_ping_pong()};
    std::ranges::sort(turns, {}, [](const auto& turn) { return turn.first / turn.second; });
    std::tie(figures_.microseconds, figures_.microseconds_alone) = turns[turns.size() / 2];
    meet();
  }

  [[nodiscard]] double time_ping_pong() const {
    constexpr int kRoundTrips = 200;
    const Endpoint& active = endpoints_.front();
    DAT_LMR_TRIPLET in = inbox_.segment(0, 8);
    DAT_LMR_TRIPLET out = outbox_.segment(0, 8);
    const auto start = Clock::now();
    for (int i = 0; i < kRoundTrips; ++i) {
      ok(dat_ep_post_recv(active.handle, 1, &in, {}, {}));
      if (job_.server) spin_for_receive();
      ok(dat_ep_post_send(active.handle, 1, &out, {}, DAT_COMPLETION_SUPPRESS_FLAG));
      if (!job_.server) spin_for_receive();
    }
    return microseconds_since(start) / (2 * kRoundTrips);
  }

  void spin_for_receive() const {
    Event event;
    bool found = false;
    for (int i = 0; i < 2000 && !found; ++i) found = dat_evd_dequeue(evds_.receives, &event) == 0;
    if (!found) event = next_event(evds_.receives);
    require(event.dto().status == DAT_DTO_SUCCESS);
  }

  // The client has an endpoint for each peer. Each says its number, and hears it back.
  void measure_datagrams() {
    const Endpoint hub = node_.sibling(evds_, ud_attributes(kBurst));
    const std::size_t echo = DAPPLE_UD_HEADER_SIZE + 8;
    std::vector<DAT_IB_ADDR_HANDLE> handles;
    if (job_.server) ok(hub.receive(inbox_.all(), 1));
    const auto start = Clock::now();
    for (int i = 0; i < job_.count; ++i) {
      if (job_.server) {
        const Event request = expect_event(listener_.requests, DAT_IB_UD_CONNECTION_REQUEST_EVENT);
        ok(hub.accept(request.request().cr_handle));
      } else {
        ok(endpoints_.emplace_back(node_.sibling(evds_, ud_attributes(1)))
               .connect(listener_.contact));
      }
      const Event event = expect_event(evds_.connection, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
      handles.push_back(event.extension().remote_ah);
    }
    figures_.microseconds = microseconds_since(start) / job_.count;
    for (std::size_t i = 0; i < handles.size(); ++i) {
      const Endpoint& endpoint = job_.server ? hub : endpoints_[i];
      outbox_.word() = i;
      if (!job_.server) ok(endpoint.receive(inbox_.all(), 1));
      if (!job_.server) ok(endpoint.send_to(handles[i], outbox_.part(0, 8), 2));
      const Event event = expect_success(evds_.receives, 1);
      require(event.length() == echo && inbox_.word(DAPPLE_UD_HEADER_SIZE / 8) == i &&
                  event.dto().ep_handle == endpoint.handle &&
                  dapple_ud_sender(&event).qpn == handles[i].qpn,
              "a datagram went astray");
      if (job_.server) ok(hub.receive(inbox_.all(), 1));
      if (job_.server) ok(hub.send_to(handles[i], outbox_.part(0, 8), 2));
      expect_success(evds_.requests, 2);
    }
    figures_.used_bytes = resident_each();
  }

  void cycle(int count) {
    for (int i = 0; i < count; ++i) {
      connect(1);
      const Endpoint endpoint = endpoints_.back();
      endpoints_.clear();
      ok(job_.server ? endpoint.receive(inbox_.all(), 1) : endpoint.send(outbox_.all(), 1));
      expect_success(job_.server ? evds_.receives : evds_.requests, 1);
      if (!job_.server) ok(endpoint.disconnect());
      expect_event(evds_.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
      ok(dat_ep_free(endpoint.handle));
    }
  }

  void meet() const {
    test_.notify();
    test_.await(1h);
  }

  // Both sides count what they hold with no connection under way.
  void pause() const {
    meet();
    std::this_thread::sleep_for(100ms);
  }

  void measure_cycles() {
    cycle(std::min(job_.count, 5000));
    pause();
    const std::size_t descriptors = open_descriptors();
    const std::size_t threads = running_threads();
    const std::size_t resident = status_bytes("VmRSS");
    pause();
    const auto start = Clock::now();
    cycle(job_.count);
    figures_.microseconds = microseconds_since(start) / job_.count;
    pause();
    figures_.leaked_descriptors = difference(open_descriptors(), descriptors);
    figures_.leaked_threads = difference(running_threads(), threads);
    figures_.grown_bytes = difference(status_bytes("VmRSS"), resident);
  }

  const Channel& test_;
  Job job_;
  Node node_;
  Listener listener_;
  Endpoint evds_ = node_.dispatchers(4096);
  Buffer outbox_ = node_.patterned(kMessage, 1);
  Buffer inbox_ = node_.buffer(kMessage);
  std::vector<Endpoint> endpoints_;
  int received_ = 0;
  Figures figures_;
  std::size_t baseline_ = status_bytes("VmRSS");
};

const Role kSide{"side", [](const Channel& test) { Side(test).run(); }};

// Gives the worse of the two sides, or for datagrams the side with one endpoint.
Figures measure(const std::string& adapter, Trial trial, int count) {
  Peer server(kSide, {"DAPPLE_TEST_ADAPTER=" + adapter});
  Peer client(kSide, {"DAPPLE_TEST_ADAPTER=" + adapter});
  for (int adapters = trial == Trial::latency ? 2 : 1; adapters != 0; --adapters) {
    server.tell(Job{trial, count, true});
    client.tell(Job{trial, count, false});
    client.tell(server.hear<Contact>());
  }
  const int meetings = trial == Trial::cycles ? 3 : trial == Trial::latency ? 1 : 0;
  for (int meeting = 0; meeting < meetings; ++meeting) {
    for (const Peer* side : {&server, &client}) side->await(1h);
    for (const Peer* side : {&server, &client}) side->notify();
  }
  const auto a = server.hear<Figures>(1h);
  const auto b = client.hear<Figures>(1h);
  for (const Peer* side : {&server, &client}) side->notify();
  server.finish();
  client.finish();
  if (trial == Trial::datagrams) return a;
  return {b.microseconds,
          std::max(a.fresh_bytes, b.fresh_bytes),
          std::max(a.used_bytes, b.used_bytes),
          b.microseconds_alone,
          std::max(a.leaked_descriptors, b.leaked_descriptors),
          std::max(a.leaked_threads, b.leaked_threads),
          std::max(a.grown_bytes, b.grown_bytes)};
}

void report(const std::string& adapter, int many, int cycles) {
  const int few = many / 10;
  std::printf("%s\n", adapter.c_str());
  const Figures small = measure(adapter, Trial::connections, few);
  const Figures large = measure(adapter, Trial::connections, many);
  const auto row = [&](const char* name, double Figures::*field, double unit) {
    std::printf("  %-42s %8.1f at %d, %8.1f at %d: %.2fx\n", name, small.*field / unit, few,
                large.*field / unit, many, large.*field / small.*field);
  };
  row("set-up, us a connection", &Figures::microseconds, 1);
  row("resident when new, KiB a connection", &Figures::fresh_bytes, kKiB);
  row("resident after traffic, KiB a connection", &Figures::used_bytes, kKiB);
  // With fewer, the adapter's own memory would count for too much.
  if (few >= 100) {
    require(large.used_bytes <= kMostIdleBytes, "an idle connection holds too much memory");
    require(large.used_bytes <= kMostGrowth * small.used_bytes, "memory grows out of proportion");
  }

  const Figures latency = measure(adapter, Trial::latency, few);
  const double alone = latency.microseconds_alone;
  const double crowded = latency.microseconds;
  std::printf("  8-byte latency: %.3f us alone, %.3f us among %d idle: %.2fx\n", alone, crowded,
              few, crowded / alone);

  report_costs(adapter, many);
  report_all_to_all(adapter, std::clamp(many / 39, 2, 256));

  const Figures hub = measure(adapter, Trial::datagrams, many);
  std::printf("  %d UD peers on one endpoint: %.1f us and %.2f KiB each\n", many, hub.microseconds,
              hub.used_bytes / kKiB);

  const Figures left = measure(adapter, Trial::cycles, cycles);
  std::printf("  %d cycles of %.1f us: %+ld descriptors, %+ld threads, %+ld KiB resident\n", cycles,
              left.microseconds, left.leaked_descriptors, left.leaked_threads,
              left.grown_bytes / 1024);
  require(left.leaked_descriptors <= 0 && left.leaked_threads <= 0, "the cycles leak");
  report_load(adapter);
}

}  // namespace
}  // namespace dapple::test

int main(int argc, char** argv) try {
  using namespace dapple::test;
  // The unused part of one huge page would count as 2 KiB for each of 1,000 connections.
  ::prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  select_adapter();
  const std::size_t descriptors = raise_descriptor_limit();
  if (const auto status = play_role()) return *status;
  const auto number = [](std::string_view text) {
    int value = 0;
    const char* const end = text.data() + text.size();
    return std::from_chars(text.data(), end, value).ptr == end ? value : 0;
  };
  const int connections = argc > 1 ? number(argv[1]) : 10'000;
  const int cycles = argc > 2 ? number(argv[2]) : 100'000;
  if (argc > 3 || connections < 10 || cycles < 1) {
    std::fputs("usage: scale_bench [CONNECTIONS (10 or more) [CYCLES]]\n", stderr);
    return 2;
  }
  require(descriptors > static_cast<std::size_t>(connections) + 100,
          "each connection needs a descriptor: raise the hard limit with ulimit -n");
  enter_private_network();
  report("soft 1 netdev=lo", connections, cycles);
  report("soft 1 netdev=lo link=tcp", connections, cycles);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "scale_bench: %s\n", error.what());
  return 1;
}
