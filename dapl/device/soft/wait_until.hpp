#pragma once

#include <chrono>
#include <thread>

#include "base/cancel_state.hpp"

namespace dapple::device::soft {

// Waits for a peer to finish one access to our memory: spinning at first, then in naps.
template <typename Condition>
void wait_until(Condition condition) noexcept {
  using namespace std::chrono_literals;
  if (condition()) return;
  // A poll gets here when a peer invalidates a window.
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited >= 100us) std::this_thread::sleep_for(waited < 10ms ? 50us : 1000us);
  }
}

}  // namespace dapple::device::soft
