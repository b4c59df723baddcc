// The timed loops of `dapple perf`.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

#include "net/endpoint.hpp"
#include "perf/samples.hpp"
#include "perf/trial.hpp"

namespace dapple::tool {

// What the client saw of one round. A lost datagram ends a round early.
struct Round {
  std::uint64_t sent = 0;
  std::uint64_t completed = 0;  // round trips made, or messages known to have arrived
  Seconds elapsed{0};           // until the last of those
};

// One side of a trial. Like ucx_perftest, it sends every message from one buffer and into another.
// A round is prepare() on both sides, lead() on the client beside follow() on the server, then
// verify() on both.
class Traffic {
 public:
  enum class Side { kClient, kServer };

  // `interrupted` is asked now and then while nothing arrives. It throws if the peer has failed,
  // and returns true if the round is over.
  Traffic(const Device& adapter, const Trial& trial, Side side, std::function<bool()> interrupted);

  [[nodiscard]] Endpoint& endpoint() { return endpoint_; }
  // The memory that the peer writes or reads.
  [[nodiscard]] DAT_RMR_TRIPLET exposed() const;
  void aim_at(const DAT_RMR_TRIPLET& target) { target_ = target; }

  void prepare();
  Round lead(std::uint64_t count, Samples& samples);
  void follow(std::uint64_t count);
  // Throws unless what arrived in this round is what was sent.
  void verify() const;
  // The messages that arrived in this round.
  [[nodiscard]] std::uint64_t received() const { return received_; }

 private:
  using Clock = std::chrono::steady_clock;

  // The state of one wait, which only a long wait touches.
  struct Stall {
    Clock::time_point began;
    Clock::time_point checked;
  };

  Round lead_messages(std::uint64_t count, Samples& samples);
  Round lead_writes(std::uint64_t count, Samples& samples);
  Round lead_reads(std::uint64_t count, Samples& samples);
  Round lead_stream(std::uint64_t count);
  Round lead_credited_stream(std::uint64_t count);
  void follow_messages(std::uint64_t count);
  void follow_writes(std::uint64_t count);
  void follow_stream(std::uint64_t count);

  DAT_COMPLETION_FLAGS number_request();
  void post_payload();
  void post_empty();
  void post_last_payload();
  void announce_end();
  void make_room();
  void repost_receive();
  void record(const DAT_EVENT& event);
  bool take_event(bool may_be_lost);
  bool await_receives(std::uint64_t count);
  void poll_event();
  void await_marker(std::byte marker, bool polling);
  void await_write(std::uint64_t number, std::byte marker);
  void await_end();
  [[nodiscard]] const Region& exposed_buffer() const;
  bool keep_waiting(Stall& stall, bool may_be_lost);

  Trial trial_;
  Side side_;
  bool credited_;
  std::uint32_t signal_interval_;
  std::uint32_t credit_batch_;
  std::function<bool()> interrupted_;
  Region outbox_;
  Region inbox_;
  Endpoint endpoint_;
  DAT_LMR_TRIPLET source_;
  DAT_LMR_TRIPLET sink_;
  DAT_RMR_TRIPLET target_{};
  std::byte last_pattern_byte_{};

  std::uint64_t posted_ = 0;    // the cookie of the latest request; receives have cookie 0
  std::uint64_t finished_ = 0;  // requests up to this cookie are complete
  std::uint32_t until_signal_;
  std::uint64_t received_ = 0;
  std::uint64_t received_bytes_ = 0;
  std::uint64_t reposted_ = 0;
};

}  // namespace dapple::tool
