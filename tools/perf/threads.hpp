// `dapple perf --threads`: how the message rate of one adapter grows with the threads that use it.
#pragma once

#include <span>

#include "perf/session.hpp"
#include "perf/trial.hpp"

namespace dapple::tool {

// Runs `trial.threads` threads, each of which streams sends between the two ends of its own
// connection. They are pinned to `cpus` in turn, if there are any. The result is their total.
Measurement measure_threads(const Device& adapter, const Trial& trial, const Amount& amount,
                            std::span<const unsigned> cpus);

}  // namespace dapple::tool
