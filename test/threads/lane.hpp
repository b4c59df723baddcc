// What one thread of a parallel program has: both ends of a connection, with EVDs of their own.
#pragma once

#include <array>
#include <future>

#include "support/suite.hpp"

namespace dapple::test {

enum class Take : std::uint8_t { by_polling, by_waiting };

// One adapter, and what its lanes have in common.
struct Site {
  Node node;
  Listener listener = node.listen();
  DAT_EVD_HANDLE active_events = node.evd(DAT_EVD_CONNECTION_FLAG);
  DAT_EVD_HANDLE passive_events = node.evd(DAT_EVD_CONNECTION_FLAG);
  // Lanes use both in turn, so that every post has to look its LMR up.
  std::array<Buffer, 2> buffers{node.buffer(64 * kKiB), node.buffer(64 * kKiB)};
  std::size_t lanes = 0;
};

// Each end has one EVD for all its completions, which also takes software events.
struct Lane {
  explicit Lane(Site& site, DAT_CNO_HANDLE cno = nullptr);

  // Sends messages from `a` to `b`, each after an RDMA write. It allocates nothing, and makes no
  // check through the test framework. True if every byte and event was right.
  [[nodiscard]] bool exchange(unsigned messages, Take take = Take::by_polling) const;

  Endpoint a;
  Endpoint b;

 private:
  const std::array<Buffer, 2>& buffers_;
  std::size_t offset_;
};

// Returns once another thread is in dat_evd_wait on the EVD, which must be empty.
void await_waiter(DAT_EVD_HANDLE evd);
void post_software_event(DAT_EVD_HANDLE evd);

template <typename Body>
auto in_background(Body body) {
  return std::async(std::launch::async, body);
}

template <typename Result>
bool finishes(const std::future<Result>& result) {
  return result.wait_for(kPatience) == std::future_status::ready;
}

}  // namespace dapple::test
