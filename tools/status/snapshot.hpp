// What the running processes show of themselves at one moment.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "status/layout.hpp"

namespace dapple::tool {

using status::Figure;

// What an endpoint moves in a second.
struct TrafficRates {
  double operations_out = 0;  // sends, writes, reads and atomics
  double bytes_out = 0;       // sent and written
  double receives = 0;
  double bytes_in = 0;  // received and read
};

struct EndpointView {
  status::EndpointRecord record;
  // Here awaits_receive is the number of requests that are held up, and lacks_receive is 0 or 1.
  status::Figures figures;
  std::chrono::steady_clock::time_point read_at;
  std::optional<TrafficRates> rates;

  [[nodiscard]] bool is_datagram() const { return (record.flags & record.kDatagram) != 0; }
};

struct AdapterView {
  int number = 0;  // of its status file's descriptor, which tells a process's adapters apart
  status::AdapterRecord record;
  status::Figures figures;
  std::vector<EndpointView> endpoints;
};

struct ProcessView {
  pid_t pid = 0;
  std::string command;
  bool stopped = false;
  // If not, the figures are those that the process last wrote down itself.
  bool current = true;
  std::string problem;  // why an adapter is left out
  std::vector<AdapterView> adapters;
};

// This user's processes that have an adapter open.
std::vector<ProcessView> view_processes();
// Throws if there is no such process, or we may not look into it. It may have no adapter.
ProcessView view_process(pid_t pid);

// Gives rates to the endpoints that were there earlier.
void add_rates(const std::vector<ProcessView>& earlier, std::vector<ProcessView>& later);

}  // namespace dapple::tool
