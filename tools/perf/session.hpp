// The two ends of a `dapple perf` run, and what they say to each other between timed loops.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>

#include "net/control.hpp"
#include "net/endpoint.hpp"
#include "perf/trial.hpp"

namespace dapple::tool {

// How much of a trial to run: a count if there is one, else a time.
struct Amount {
  std::optional<std::uint64_t> iterations;
  Seconds time{0};

  // What runs first, and is not measured.
  [[nodiscard]] Amount warm_up() const { return {std::nullopt, std::min(Seconds(0.1), time / 4)}; }
};

struct Measurement {
  std::uint64_t iterations = 0;
  std::uint64_t lost = 0;  // datagrams
  Seconds elapsed{0};
  // Latency trials only: half a round trip, but the whole of a read.
  Seconds median{0};
  Seconds p99{0};
  Seconds mean{0};
  LinkText link;
};

class PerfClient {
 public:
  PerfClient(const Device& adapter, Control& control, std::optional<unsigned> server_cpu);

  // The largest datagram that both sides take, or 0 if either has no UD.
  [[nodiscard]] std::uint32_t max_datagram() const { return max_datagram_; }
  // `report` is told the fraction done, between rounds.
  Measurement measure(const Trial& trial, const Amount& amount,
                      const std::function<void(double)>& report);
  void finish();

 private:
  const Device& adapter_;
  Control& control_;
  Address server_;
  DAT_CONN_QUAL qualifier_ = 0;
  std::uint32_t max_datagram_ = 0;
  bool server_has_target_modes_ = false;
};

// Serves one client until it finishes.
void serve_perf(const Device& adapter, Control& control);

}  // namespace dapple::tool
