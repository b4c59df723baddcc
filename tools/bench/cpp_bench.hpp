// What cpp_bench's measurements share: each is a function run by two processes at once.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <stdexcept>

namespace dapple::bench {

struct Side {
  // Swaps plain values with the other process, which also makes each wait for the other.
  template <class Value>
  [[nodiscard]] Value exchange(const Value& ours) const {
    Value theirs;
    if (::write(socket, &ours, sizeof ours) != sizeof ours ||
        ::read(socket, &theirs, sizeof theirs) != sizeof theirs) {
      throw std::runtime_error("the other process has gone");
    }
    return theirs;
  }

  void meet() const { (void)exchange(0); }

  bool client;  // it speaks first, and its figure counts
  int socket;
  std::size_t count;  // of round trips, or of blocks
};

// Seconds for `action(count)`, after a warm-up a tenth as long.
template <class Action>
double time_of(const Side& side, Action action) {
  side.meet();
  action(side.count / 10 + 1);
  const auto start = std::chrono::steady_clock::now();
  action(side.count);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  side.meet();
  return elapsed.count();
}

inline double one_way_microseconds(const Side& side, double seconds) {
  return seconds * 1e6 / 2 / static_cast<double>(side.count);
}

// One-way latency of 8-byte datagrams through the DAT calls alone.
double raw_datagram_latency(const Side& side);

}  // namespace dapple::bench
