// One end of one connection under test: its DAT objects, its model, and the thread that drives it.
#pragma once

#include <memory>

#include "model/memory.hpp"

namespace dapple::test::model {

// What the peer needs to reach an end in one round.
struct Keys {
  std::array<DAT_RMR_TRIPLET, kAreas> areas;
  DAT_RMR_CONTEXT window;
};

// What an Initiator and a Target work with.
struct LaneObjects {
  const Rules& rules;
  Memory memory;
  const SharedQueue* shared_queue;  // or null
  Endpoint rc;
  Endpoint ud;
  DAT_IB_ADDR_HANDLE ud_peer{};
  // A round binds one of the two while the peer uses the other.
  std::array<DAT_RMR_HANDLE, 2> windows{};
};

class Initiator;
class Target;

class Lane {
 public:
  Lane(Node& node, const Rules& rules, const SharedQueue* shared_queue, unsigned end,
       std::uint64_t seed, bool one_evd);
  ~Lane();

  [[nodiscard]] const Endpoint& rc() const { return objects_.rc; }
  [[nodiscard]] const Endpoint& ud() const { return objects_.ud; }
  void meet_ud_peer(const DAPPLE_UD_ADDRESS& address);

  // Plans the next round and posts its early receives. The peer may start once it has the keys.
  Keys prepare();
  // Runs the round. A Failure lists the steps of both ends.
  void run(const Keys& peer);

 private:
  void drive(const Keys& peer);
  void take_turn(Manner manner, bool all_posted);
  void dispatch(const std::optional<Event>& event);

  unsigned end_;
  Planner planner_;
  LaneObjects objects_;
  unsigned rounds_ = 0;
  DAT_RMR_CONTEXT window_key_ = 0;
  Round round_;
  std::unique_ptr<Initiator> initiator_;
  std::unique_ptr<Target> target_;
};

}  // namespace dapple::test::model
