// Jobs of several ranks, each a process, that use DAT as MPI libraries do and check every byte.
//
// DAPPLE_TEST_ROUNDS scales them. Only the soft device promises that the last byte of a write lands
// last; DAPPLE_TEST_LAST_BYTE_LAST=1 relies on it elsewhere too, to learn whether an adapter does.

#include <array>
#include <list>
#include <random>
#include <thread>

#include "mpi/communicator.hpp"
#include "mpi/heap.hpp"
#include "support/suite.hpp"

namespace dapple::test {
namespace {

constexpr std::chrono::seconds kJobPatience{500};

class Rank {
 public:
  Rank(const Job& job, const Channel& launcher) : job_(job), world_(job, launcher) {}

  void run() {
    for (const auto phase : {&Rank::flood_all, &Rank::pass_token, &Rank::shift_long_messages}) {
      (this->*phase)();
      world_.barrier();
    }
    const RegistrationCache::Counts& counts = world_.registrations();
    require(counts.hits > 0 && counts.stale > 0 && counts.evictions > 0,
            "the job left part of the registration cache unused");
  }

 private:
  [[nodiscard]] std::size_t after(std::size_t step) const {
    return (job_.rank + step) % job_.ranks;
  }
  [[nodiscard]] std::size_t before(std::size_t step) const { return after(job_.ranks - step); }

  static std::uint64_t seed_of(std::size_t from, std::size_t to, std::size_t number) {
    return number << 16 | from << 8 | to;
  }

  // Half are tiny, as most of an MPI program's are.
  static std::size_t eager_size(std::size_t number) {
    std::minstd_rand random(number + 1);
    random.discard(1);
    return random() % (number % 2 == 0 ? 65 : WriteRing::kLargestPayload + 1);
  }

  void send(std::size_t to, std::size_t number, std::size_t size) {
    Message message(size);
    fill(message, seed_of(job_.rank, to, number));
    world_.send(to, message);
  }

  void expect(std::size_t from, std::size_t number, std::size_t size) {
    Message message = world_.receive(from);
    require(message.size() == size && holds(message, seed_of(from, job_.rank, number)),
            "message " + std::to_string(number) + " from rank " + std::to_string(from) + ", of " +
                std::to_string(size) + " bytes, is wrong");
  }

  // Each sends to all, in bursts longer than a ring. One in turn computes while the rest send.
  void flood_all() {
    constexpr std::size_t kBurst = 40;
    for (std::size_t round = 0; round < job_.rounds; ++round) {
      if (round % job_.ranks == job_.rank) std::this_thread::sleep_for(1ms);
      for (std::size_t number = round * kBurst; number < (round + 1) * kBurst; ++number) {
        for (std::size_t step = 1; step < job_.ranks; ++step) {
          send(after(step), number, eager_size(number));
        }
      }
      for (std::size_t number = round * kBurst; number < (round + 1) * kBurst; ++number) {
        for (std::size_t step = 1; step < job_.ranks; ++step) {
          expect(before(step), number, eager_size(number));
        }
      }
    }
  }

  // One message goes round. For some laps each rank polls; for others it makes no DAT call.
  void pass_token() {
    for (std::size_t lap = 0; lap < 20 * job_.rounds; ++lap) {
      if (job_.rank == 0) send(after(1), lap, eager_size(lap));
      if (lap / 5 % 2 == 1) {
        world_.drain();  // nothing would post the backlog meanwhile
        world_.watch(before(1));
      }
      expect(before(1), lap, eager_size(lap));
      if (job_.rank != 0) send(after(1), lap, eager_size(lap));
    }
  }

  // By rendezvous: twice from a buffer that stays, and from ones that are freed at once.
  void shift_long_messages() {
    constexpr std::array kSizes{WriteRing::kLargestPayload + 1,
                                12 * kKiB + 1,
                                20 * kKiB,
                                48 * kKiB + 3,
                                kUnmapFrom + 5,
                                kUnmapFrom + 7,
                                300 * kKiB};
    Message kept(70 * kKiB);
    for (std::size_t round = 0; round < job_.rounds; ++round) {
      const std::size_t step = 1 + round % (job_.ranks - 1);
      for (const std::size_t number : {2 * round, 2 * round + 1}) {
        fill(kept, seed_of(job_.rank, after(step), number));
        world_.send(after(step), kept);
        expect(before(step), number, kept.size());
      }
      for (const std::size_t size : kSizes) {
        send(after(step), round + size, size);
        expect(before(step), round + size, size);
      }
    }
  }

  Job job_;
  Communicator world_;
};

const Role kRank("rank", [](const Channel& launcher) {
  Rank rank(launcher.hear<Job>(), launcher);
  rank.run();
  // No rank closes its connections until all have finished.
  launcher.notify();
  launcher.await(kJobPatience);
});

void run_job(std::size_t count) {
  const auto rounds = static_cast<std::size_t>(environment_number("DAPPLE_TEST_ROUNDS", 12));
  const bool last_byte_last =
      traits().soft() || environment_number("DAPPLE_TEST_LAST_BYTE_LAST", 0) != 0;
  std::list<Peer> ranks;
  for (std::size_t rank = 0; rank < count; ++rank) {
    ranks.emplace_back(kRank).tell(Job{count, rank, rounds, last_byte_last});
  }
  std::vector<Contact> contacts;
  for (const Peer& rank : ranks) contacts.push_back(rank.hear<Contact>());
  for (const Peer& rank : ranks) {
    for (const Contact& contact : contacts) rank.tell(contact);
  }
  for (const Peer& rank : ranks) rank.await(kJobPatience);
  for (const Peer& rank : ranks) rank.notify();
  for (Peer& rank : ranks) rank.finish();
}

}  // namespace

BOOST_AUTO_TEST_SUITE(jobs)

BOOST_AUTO_TEST_CASE(two_ranks) { run_job(2); }

BOOST_AUTO_TEST_CASE(three_ranks) { run_job(3); }

BOOST_AUTO_TEST_CASE(eight_ranks) { run_job(8); }

BOOST_AUTO_TEST_SUITE_END()

}  // namespace dapple::test
