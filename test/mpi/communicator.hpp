// One rank of a small message-passing library, which uses DAT as MVAPICH2 does. A short message is
// a packet in a write ring. A long one goes by rendezvous:
//
//   request_to_send ->   <- clear_to_send   RDMA write ->   finished ->
//
// It posts no send and no receive, never waits in DAT, and dequeues on every turn of its loop.
#pragma once

#include "mpi/registration_cache.hpp"
#include "mpi/write_ring.hpp"
#include "support/peer.hpp"

namespace dapple::test {

struct Job {
  std::size_t ranks;
  std::size_t rank;
  std::size_t rounds;
  bool last_byte_last;
};

class Communicator {
 public:
  // Tells the launcher where it listens, hears where all do, and connects to each.
  Communicator(const Job& job, const Channel& launcher);

  // Returns once the message may be changed or freed.
  void send(std::size_t to, Message& message);
  Message receive(std::size_t from);
  // Spins until there is something from that rank, with no DAT call.
  void watch(std::size_t from) const;
  void barrier();
  // Returns once all that was sent has completed.
  void drain();

  [[nodiscard]] const RegistrationCache::Counts& registrations() const { return cache_.counts(); }

 private:
  struct Partner {
    std::unique_ptr<WriteRing> ring;  // null for this rank
    std::deque<Message> arrived;
    Message arriving;  // by rendezvous
    Buffer arriving_buffer;
    std::optional<DAT_RMR_TRIPLET> destination;  // of our own rendezvous
  };

  [[nodiscard]] std::string greeting_for(std::size_t rank) const;
  std::size_t meet(const std::string& greeting);
  void connect_to(std::size_t rank, const Contact& contact);
  void accept_one(const Listener& listener);
  void progress();
  void progress_until(const std::function<bool()>& condition);
  void handle(Partner& partner, Parcel parcel);

  Job job_;
  Node node_;
  Endpoint dispatchers_;  // every connection shares them
  RegistrationCache cache_{node_};
  std::vector<Partner> partners_;
};

}  // namespace dapple::test
