#include "patterns.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <numeric>

namespace dapple::tool {
namespace {

constexpr unsigned kBurst = 16;
// Enough to keep both ends of a stream busy, and few enough to stay in the cache.
constexpr unsigned kFreshWindow = 4;
constexpr unsigned kStreamWindow = 32;

// Some processors copy slowly between buffers that lie askew in their pages.
std::size_t stride_of(std::size_t size) {
  const std::size_t unit = size < 1024 ? 128 : 4096;
  return (size + unit - 1) / unit * unit;
}

unsigned window_of(const Workload& workload) {
  switch (workload.pattern) {
    case Pattern::stream: return workload.fresh ? kFreshWindow : kStreamWindow;
    case Pattern::fan: return kBurst;
    // A peer may be one step ahead.
    case Pattern::alltoall: return 2;
    default: return 1;
  }
}

std::span<std::uint64_t> words_of(Buffer buffer) {
  return {reinterpret_cast<std::uint64_t*>(buffer.data()), buffer.size() / sizeof(std::uint64_t)};
}

template <typename Step>
void time_each(std::uint64_t steps, Samples& samples, Step step) {
  std::uint64_t before = ticks();
  for (std::uint64_t number = 0; number < steps; ++number) {
    step(number);
    const std::uint64_t after = ticks();
    samples.add(after - before);
    before = after;
  }
}

}  // namespace

std::vector<unsigned> Workload::peers_of(unsigned rank) const {
  if (rank != 0 && pattern != Pattern::alltoall) return {0};
  std::vector<unsigned> peers;
  for (unsigned offset = 1; offset < ranks; ++offset) peers.push_back((rank + offset) % ranks);
  return peers;
}

// As in ucx_perftest, a stream that is not fresh goes from one buffer into one buffer.
unsigned Workload::buffers() const {
  return pattern == Pattern::stream && !fresh ? 1 : window_of(*this);
}

std::size_t Workload::memory_of(unsigned rank) const {
  return peers_of(rank).size() * buffers() * 2 * stride_of(size);
}

double Workload::messages_in_step() const {
  if (pattern == Pattern::fan) return 2.0 * kBurst * (ranks - 1);
  return pattern == Pattern::pingpong || pattern == Pattern::watch ? 2 : 1;
}

Player::Player(const Workload& workload, const Rank& rank, Library& library, bool yields)
    : workload_(workload),
      leads_(rank.number == 0),
      yields_(yields),
      window_(window_of(workload)),
      library_(library),
      peers_(workload.peers_of(rank.number)),
      slots_(peers_.size() * window_) {
  const std::size_t stride = stride_of(workload.size);
  for (std::size_t peer = 0; peer < peers_.size(); ++peer) {
    for (unsigned number = 0; number < window_; ++number) {
      const std::size_t pair = peer * workload.buffers() + number % workload.buffers();
      slot(peer, number).out = rank.memory.subspan(2 * pair * stride, workload.size);
      slot(peer, number).in = rank.memory.subspan((2 * pair + 1) * stride, workload.size);
    }
  }
}

void Player::play(std::uint64_t steps, Samples& samples) {
  switch (workload_.pattern) {
    case Pattern::pingpong: return leads_ ? ping(steps, samples) : pong(steps);
    case Pattern::watch: return watch(steps, samples);
    case Pattern::atomic: return add(steps, samples);
    case Pattern::stream: return leads_ ? pour(steps) : drink(steps);
    case Pattern::fan: return leads_ ? fan_out(steps) : fan_back(steps);
    case Pattern::alltoall: return exchange(steps);
  }
}

void Player::poll() {
  if (!library_.progress() && yields_) sched_yield();
}

void Player::await(const Transfer& transfer) {
  while (!transfer.done) poll();
}

void Player::send(std::size_t peer_index, Slot& from, std::uint64_t step, Transfer* transfer) {
  if (workload_.fresh) std::ranges::fill(words_of(from.out), step + 1);
  if (transfer != nullptr) transfer->done = false;
  library_.send(peers_[peer_index], from.out, transfer);
}

void Player::expect(std::size_t peer_index, Slot& into) {
  into.received.done = false;
  library_.receive(peers_[peer_index], into.in, into.received);
}

void Player::take(const Slot& from, std::uint64_t step) {
  await(from.received);
  if (!workload_.fresh) return;
  const std::span<std::uint64_t> words = words_of(from.in);
  if (std::accumulate(words.begin(), words.end(), std::uint64_t{0}) != (step + 1) * words.size()) {
    throw std::runtime_error("a message arrived corrupted");
  }
}

// Each receive is posted while the message before it is in flight.
void Player::ping(std::uint64_t steps, Samples& samples) {
  time_each(steps, samples, [&](std::uint64_t step) {
    send(0, slot(0), step);
    expect(0, slot(0));
    take(slot(0), step);
  });
}

void Player::pong(std::uint64_t steps) {
  for (std::uint64_t step = 0; step < steps; ++step) {
    expect(0, slot(0));
    take(slot(0), step);
    send(0, slot(0), step);
  }
}

// As NetPIPE does, it polls once for each message that it has seen, and ignores the result.
void Player::watch(std::uint64_t steps, Samples& samples) {
  Slot& buffers = slot(0);
  const auto see_marker = [&] {
    const volatile std::byte* last = &buffers.in.back();
    while (*last != std::byte{marker_}) {
    }
    std::atomic_thread_fence(std::memory_order_acquire);
    library_.progress();
  };
  // Later rounds find a receive posted, as NetPIPE's trials do.
  if (!leads_ && marker_ == 0) expect(0, buffers);
  time_each(steps, samples, [&](std::uint64_t /*step*/) {
    marker_ = marker_ == 1 ? 2 : 1;
    if (!leads_) see_marker();
    expect(0, buffers);
    buffers.out.back() = std::byte{marker_};
    library_.send(peers_[0], buffers.out, nullptr);
    if (leads_) see_marker();
  });
}

void Player::add(std::uint64_t steps, Samples& samples) {
  if (!leads_) {
    expect(0, slot(0));
    return await(slot(0).received);
  }
  time_each(steps, samples, [&](std::uint64_t /*step*/) {
    slot(0).received.done = false;
    library_.fetch_add(peers_[0], slot(0).in, slot(0).received);
    await(slot(0).received);
  });
  send(0, slot(0), 0);
}

void Player::pour(std::uint64_t steps) {
  for (std::uint64_t step = 0; step < steps; ++step) {
    await(slot(0, step).sent);
    send(0, slot(0, step), step, &slot(0, step).sent);
  }
  for (const Slot& each : slots_) await(each.sent);
}

void Player::drink(std::uint64_t steps) {
  for (std::uint64_t step = 0; step < std::min<std::uint64_t>(steps, window_); ++step) {
    expect(0, slot(0, step));
  }
  for (std::uint64_t step = 0; step < steps; ++step) {
    take(slot(0, step), step);
    if (step + window_ < steps) expect(0, slot(0, step));
  }
}

// Every peer always has a burst to answer, or has answered it.
void Player::fan_out(std::uint64_t steps) {
  for (std::uint64_t step = 0; step <= steps; ++step) {
    for (std::size_t peer = 0; peer < peers_.size(); ++peer) {
      for (unsigned i = 0; step != 0 && i < window_; ++i) take(slot(peer, i), step - 1);
      for (unsigned i = 0; step != steps && i < window_; ++i) expect(peer, slot(peer, i));
      for (unsigned i = 0; step != steps && i < window_; ++i) send(peer, slot(peer, i), step);
    }
  }
}

void Player::fan_back(std::uint64_t steps) {
  for (std::uint64_t step = 0; step <= steps; ++step) {
    for (unsigned i = 0; step != 0 && i < window_; ++i) take(slot(0, i), step - 1);
    for (unsigned i = 0; step != steps && i < window_; ++i) expect(0, slot(0, i));
    for (unsigned i = 0; step != 0 && i < window_; ++i) send(0, slot(0, i), step - 1);
  }
}

void Player::exchange(std::uint64_t steps) {
  for (std::uint64_t step = 0; step < steps; ++step) {
    for (std::size_t peer = 0; peer < peers_.size(); ++peer) expect(peer, slot(peer, step));
    for (std::size_t peer = 0; peer < peers_.size(); ++peer) send(peer, slot(peer, step), step);
    for (std::size_t peer = 0; peer < peers_.size(); ++peer) take(slot(peer, step), step);
  }
}

}  // namespace dapple::tool
