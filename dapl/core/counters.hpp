// The counters of the IB extensions.
#pragma once

#include <dapple/extensions.h>

#include <array>
#include <cstdint>
#include <span>

namespace dapple::core {

enum class Kind : std::uint8_t;

using AdapterCounters = std::array<DAT_UINT64, DCNT_IA_ALL_COUNTERS>;
using EndpointCounters = std::array<DAT_UINT64, DCNT_EP_ALL_COUNTERS>;
using EvdCounters = std::array<DAT_UINT64, DCNT_EVD_ALL_COUNTERS>;

// In both, `which` is one counter's number, or the count of them all.
void query_counters(std::span<DAT_UINT64> counters, int which, DAT_UINT64* values, bool reset);
void print_counters(Kind kind, std::span<DAT_UINT64> counters, int which, bool reset);

}  // namespace dapple::core
