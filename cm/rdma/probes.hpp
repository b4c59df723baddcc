// Asks whether a peer that refused one protocol listens for the other.
#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "cm/rdma/open.hpp"

namespace dapple::cm {

// A connect that found nobody. Its private data is left out: whoever answers may be a stranger.
struct ProbeTarget {
  Address peer;
  Service service;
  std::uint32_t qpn = 0;
  std::chrono::steady_clock::time_point deadline;
};

// Gives what it found and what to change, or nothing. It blocks, but not for long after the
// deadline or `cancelled`, and may throw.
using Probe = std::string (*)(const RdmaOptions& options, const ProbeTarget& target,
                              const std::atomic<bool>& cancelled);

std::string probe_for_sockets(const RdmaOptions& options, const ProbeTarget& target,
                              const std::atomic<bool>& cancelled);
std::string probe_for_rdma_cm(const RdmaOptions& options, const ProbeTarget& target,
                              const std::atomic<bool>& cancelled);

}  // namespace dapple::cm
