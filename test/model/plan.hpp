// The model: rounds of random operations on one connection, and what each must leave in memory.
// It makes no DAT call, so both ends derive the same rounds from the seed, in any process.
#pragma once

#include <array>
#include <optional>
#include <random>

#include "support/buffer.hpp"

namespace dapple::test::model {

// What the adapter can do and promises, and so what a plan may contain.
struct Rules {
  // The soft device's promises beyond those of verbs: payloads land in order, last byte last.
  bool ordered_placement = false;
  bool late_receives = false;  // a send may be posted before its receive
  bool atomics = false;
  bool windows = false;
  bool datagrams = false;
  bool shared_queue = false;
  std::size_t max_steps = 0;
  std::size_t max_transfer = 0;
  std::size_t max_message = 0;
  std::size_t min_read = 0;
  std::size_t max_inject = 0;
  std::size_t mtu = 0;

  [[nodiscard]] std::size_t area_size() const { return 4 * max_transfer + 256 * kKiB; }
};

// Each end has four LMRs. The peer's reads, writes and atomics overlap freely in the arenas. In the
// scratch areas each byte is used at most once in a round, and is zero before and after it.
enum Area : std::uint8_t { kHeapArena, kAllocatorArena, kHeapScratch, kAllocatorScratch };
inline constexpr std::size_t kArenas = 2;
inline constexpr std::size_t kAreas = 4;
inline constexpr std::size_t kMaxDatagrams = 4;  // in a round: too few to fill a socket's buffer

struct Range {
  Area area = kHeapArena;
  std::size_t offset = 0;
  std::size_t size = 0;
};
using Ranges = std::vector<Range>;
using Payload = std::vector<std::uint8_t>;

enum class Op : std::uint8_t {
  send,
  inject,
  send_invalidate,
  write,
  read,
  read_to_rmr,
  fetch_add,
  compare_swap,
  bind,
  send_datagram,
  inject_datagram,
};

struct Step {
  Op op = Op::send;
  unsigned flags = 0;
  std::optional<std::uint32_t> immediate;
  Payload payload;  // what it carries, or must fetch
  Ranges local;
  Range remote;
  Ranges receive;  // at the target
  bool through_window = false;
  bool relays = false;   // it sends what the read before it fetched, from that read's memory
  bool relayed = false;  // it is that read
  std::uint64_t operand = 0;
  std::uint64_t swap = 0;

  [[nodiscard]] bool fetches() const { return op >= Op::read && op <= Op::compare_swap; }
  [[nodiscard]] bool is_datagram() const { return op >= Op::send_datagram; }
  [[nodiscard]] bool is_injected() const { return op == Op::inject || op == Op::inject_datagram; }
  [[nodiscard]] bool takes_rc_receive() const {
    return op <= Op::send_invalidate || (op == Op::write && immediate);
  }
  // No other step touches its target, which can therefore be checked while the round runs.
  [[nodiscard]] bool writes_scratch() const {
    return op == Op::write && remote.area >= kHeapScratch && remote.size > 0;
  }
  [[nodiscard]] bool gives_event() const;
  [[nodiscard]] std::string describe() const;
};

// How an end passes the time: in dat_evd_dequeue, in dat_evd_wait, reading memory, or all in turn.
enum class Manner : std::uint8_t { poll, wait, watch, alternate };

// One end's part in a round. Its last step is a send with an event.
struct Script {
  std::vector<Step> steps;
  Manner manner = Manner::poll;
  bool late_receives = false;
  bool posts_from_second_thread = false;
  bool registers_again = false;
  std::uint64_t timing_seed = 0;

  [[nodiscard]] std::string describe() const;
};
using Round = std::array<Script, 2>;

class Planner {
 public:
  Planner(const Rules& rules, std::uint64_t seed);

  Round next_round();
  // What an end's arena holds once the latest round is over.
  [[nodiscard]] const Payload& arena(unsigned end, Area area) const {
    return ends_[end].arenas[area];
  }

 private:
  struct End {
    std::array<Payload, kArenas> arenas;
    std::array<std::size_t, kAreas> used{};
    std::optional<Range> window;       // open to the peer in this round
    std::optional<Range> next_window;  // bound in this round
  };

  Script script(End& from, End& to);
  std::optional<Step> step(End& from, End& to, std::vector<Step>& earlier);
  void plan_message(Step& step, End& from, End& to, std::vector<Step>& earlier);
  void plan_write(Step& step, End& from, End& to);
  void plan_read(Step& step, End& from, End& to);
  void plan_atomic(Step& step, End& from, End& to);
  void plan_datagram(Step& step, End& from, End& to);
  void aim(Step& step, const End& to, std::size_t size);

  Range take_scratch(End& end, std::size_t size);
  Ranges take_segments(End& end, std::size_t size);
  [[nodiscard]] std::size_t room(const End& end) const;
  Payload pattern(std::size_t size);
  std::size_t pick_size(std::size_t limit);
  std::size_t below(std::size_t bound) { return random_() % bound; }
  bool one_in(std::size_t odds) { return below(odds) == 0; }

  Rules rules_;
  std::mt19937_64 random_;
  std::array<End, 2> ends_;
  std::size_t size_limit_ = 0;  // of the script in hand
};

}  // namespace dapple::test::model
