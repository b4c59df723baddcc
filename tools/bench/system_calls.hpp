// Counts a process's system calls as strace does, but so that it can read the count as it runs.
#pragma once

#include <atomic>
#include <cstdint>

namespace dapple::bench {

// Forks, and returns in the child, with the running count for all its threads. The parent traces
// it, and exits as it does. Null if the system forbids tracing.
const std::atomic<std::uint64_t>* count_system_calls();

}  // namespace dapple::bench
