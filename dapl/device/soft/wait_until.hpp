#pragma once

#include <chrono>
#include <thread>

#include "base/cancel_state.hpp"

namespace dapple::device::soft {

// Waits for a peer to finish one access to our memory: spinning at first, then in naps. Each nap is
// passed to `run`, which may drop a lock around it.
template <typename Condition, typename Run>
void wait_until(Condition condition, Run run) noexcept {
  using namespace std::chrono_literals;
  if (condition()) return;
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited >= 100us) run([=] { std::this_thread::sleep_for(waited < 10ms ? 50us : 1000us); });
  }
}

template <typename Condition>
void wait_until(Condition condition) noexcept {
  wait_until(condition, [](auto nap) { nap(); });
}

}  // namespace dapple::device::soft
