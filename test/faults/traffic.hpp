// One end of a connection that carries checksummed operations of every kind, in both directions.
#pragma once

#include <deque>
#include <random>

#include "support/node.hpp"
#include "support/peer.hpp"

namespace dapple::test {

// Throws Failure as soon as a completion is missing, repeated or out of order, or a successful one
// has the wrong bytes. Both ends take the same seed.
class Traffic {
 public:
  Traffic(Node& node, unsigned seed);
  Traffic(const Traffic&) = delete;
  Traffic& operator=(const Traffic&) = delete;
  ~Traffic();

  // Whether writes land in memory from dapple_mem_alloc, which peers reach by another path.
  static bool uses_allocator(unsigned seed) { return seed % 3 == 0; }
  // A seed with this bit makes no reads and no atomics.
  static constexpr unsigned kNoFetches = 1U << 31;

  void connect(const Contact& contact);
  void accept(DAT_CR_HANDLE request);

  // Posts what there is room for, and takes one event. With no limit it polls.
  void step(std::chrono::microseconds limit = 10ms);
  void run_for(std::chrono::microseconds duration);
  void run_until_established(Where where = {});
  // Until this many more operations have succeeded in each direction.
  void advance(std::uint64_t operations, Where where = {});
  // Linux 6.12's siw frees a listener that is still in use if its requester is stopped or killed
  // during the TCP connect (siw_cm_work_handler, SIW_CM_WORK_PEER_CLOSE), which can crash the
  // guest. verbs/iwarp.cpp covers both sides of that moment.
  void outlast_iwarp_connect(Where where = {});
  // Until the connection's last event, whose number it gives, once all work is accounted for.
  std::uint32_t run_to_the_end(std::chrono::seconds limit = kPatience, Where where = {});
  // Disconnects, and accounts for all work.
  void stop(Where where = {});

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }

 private:
  enum class Kind : std::uint8_t { send, send_immediate, write_immediate, write, read, add, swap };
  struct Operation {
    Kind kind;
    std::size_t size;
    std::uint64_t expected;  // by an atomic
  };
  // What the peer may touch. It travels as private data.
  struct Offer {
    DAT_RMR_TRIPLET landing;
    DAT_RMR_TRIPLET reference;
    DAT_RMR_TRIPLET counter;
  };

  [[nodiscard]] Operation message(std::uint64_t number) const;
  [[nodiscard]] std::size_t size_from(std::uint64_t bits) const;
  [[nodiscard]] std::string offer() const;
  void post_receive();
  void post_request();
  void take(const Event& event);
  void take_receive(const Event& event);
  void take_request(const Event& event);
  [[nodiscard]] bool succeeded(const Event& event, bool& failed_before);

  unsigned seed_;
  std::mt19937_64 random_;
  std::size_t slot_;
  void* allocation_ = nullptr;
  DAT_IA_HANDLE ia_;
  Buffer outbox_, inbox_, landing_, reference_, counter_;
  Endpoint endpoint_;
  Offer peer_{};
  bool active_ = false;
  bool established_ = false;
  std::uint32_t ending_ = 0;

  std::deque<Operation> pending_;
  std::uint64_t requests_done_ = 0;
  std::uint64_t messages_sent_ = 0;
  std::uint64_t counter_value_ = 0;
  std::uint64_t receives_posted_ = 0;
  std::uint64_t receives_done_ = 0;
  bool request_failed_ = false;
  bool receive_failed_ = false;
  bool blamed_transport_ = false;
};

// The far end: hears a seed and a Contact, connects, and runs until the connection ends.
void serve_traffic(const Channel& test);
extern const Role kTrafficClient;

// Has a peer that runs serve_traffic connect to `traffic`, which was made with `seed`.
void attach(const Peer& peer, Traffic& traffic, unsigned seed, const Listener& listener,
            Where where = {});

}  // namespace dapple::test
