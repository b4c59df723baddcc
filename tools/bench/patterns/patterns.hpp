// Traffic as programs make it.
#pragma once

#include <cstdint>
#include <vector>

#include "library.hpp"
#include "perf/samples.hpp"

namespace dapple::tool {

enum class Pattern : std::uint8_t {
  pingpong,
  watch,     // a ping-pong whose receivers spin on their buffers' last bytes, as NetPIPE's do
  atomic,    // rank 0 adds to a word of rank 1, which polls
  stream,    // from rank 0 to rank 1
  fan,       // rank 0 exchanges bursts with every other rank
  alltoall,  // in each step, every rank sends to every other, and waits for them all
};

struct Workload {
  Pattern pattern;
  std::size_t size;
  unsigned ranks;
  // Each message is written just before it is sent, and read and checked once it has arrived.
  bool fresh;

  [[nodiscard]] std::vector<unsigned> peers_of(unsigned rank) const;
  [[nodiscard]] std::size_t memory_of(unsigned rank) const;
  // How many buffers a rank has for each peer, each way.
  [[nodiscard]] unsigned buffers() const;
  // What a step's time is divided by.
  [[nodiscard]] double messages_in_step() const;
};

class Player {
 public:
  // One that `yields` gives up its processor whenever a poll finds nothing, as MPI libraries do
  // when there are more ranks than cores.
  Player(const Workload& workload, const Rank& rank, Library& library, bool yields);

  // Every rank calls this with the same count. Patterns that have a latency add each step's time.
  void play(std::uint64_t steps, Samples& samples);
  void poll();

 private:
  struct Slot {
    Buffer out;
    Buffer in;
    Transfer sent;
    Transfer received;
  };

  Slot& slot(std::size_t peer_index, std::uint64_t number = 0) {
    return slots_[peer_index * window_ + number % window_];
  }
  void await(const Transfer& transfer);
  void send(std::size_t peer_index, Slot& from, std::uint64_t step, Transfer* transfer = nullptr);
  void expect(std::size_t peer_index, Slot& into);
  void take(const Slot& from, std::uint64_t step);

  void ping(std::uint64_t steps, Samples& samples);
  void pong(std::uint64_t steps);
  void watch(std::uint64_t steps, Samples& samples);
  void add(std::uint64_t steps, Samples& samples);
  void pour(std::uint64_t steps);
  void drink(std::uint64_t steps);
  void fan_out(std::uint64_t steps);
  void fan_back(std::uint64_t steps);
  void exchange(std::uint64_t steps);

  const Workload workload_;
  const bool leads_;
  const bool yields_;
  const unsigned window_;
  Library& library_;
  const std::vector<unsigned> peers_;
  std::vector<Slot> slots_;
  std::uint8_t marker_ = 0;
};

}  // namespace dapple::tool
