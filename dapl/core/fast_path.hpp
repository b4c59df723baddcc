// What the commonest posts need of an endpoint, in a form that any handle can offer.
#pragma once

#include <cstdint>

#include "core/counters.hpp"
#include "core/lock.hpp"
#include "core/region_cache.hpp"

namespace dapple::device {
class QueuePair;
}

namespace dapple::core {

// An endpoint fills these caches only in the states in which a post needs no other check. Every
// other handle, freed ones too, leads to one whose caches stay empty. So a hit proves it all.
struct FastPath {
  Lock* lock = nullptr;
  device::QueuePair* queue_pair = nullptr;
  RegionCache sources;
  RegionCache receive_buffers;
  EndpointCounters counters{};

  // Each counter of operations is followed by that of their bytes.
  void count(DAT_EP_COUNTERS counter, std::uint64_t bytes) noexcept {
    ++counters[counter];
    counters[counter + 1U] += bytes;
  }
};

}  // namespace dapple::core
