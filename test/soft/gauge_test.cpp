// Messages take the ring while it is quick, and are pulled while it is slow.
#include <boost/test/unit_test.hpp>
#include <chrono>
#include <numeric>

#include "device/soft/shm/rendezvous_threshold.hpp"
#include "soft/rig.hpp"

using namespace rig;
using namespace std::chrono_literals;
using soft::RendezvousThreshold;

namespace {

// While this lives, the steady clock moves by exactly one step at each reading.
class SteppedClock {
 public:
  explicit SteppedClock(std::chrono::nanoseconds each) {
    time = std::chrono::steady_clock::now();
    step = each;
  }
  SteppedClock(const SteppedClock&) = delete;
  ~SteppedClock() { step.reset(); }

  static inline thread_local std::chrono::steady_clock::time_point time;
  static inline thread_local std::optional<std::chrono::nanoseconds> step;
};

void time_copies(RendezvousThreshold& gauge, std::chrono::nanoseconds each_kib,
                 std::uint32_t count = RendezvousThreshold::kSamples) {
  for (std::uint32_t i = 0; i < count; ++i) gauge.note_copy(16 * 1024, 16 * each_kib);
}

// Sends messages of one size, checks each, and gives the number that passed through the ring.
unsigned count_through_ring(std::uint32_t size, unsigned count, std::chrono::nanoseconds step) {
  Host sender_host(false, size);
  Host receiver_host(false, size);
  Pair sender(sender_host);
  Pair receiver(receiver_host);
  const std::optional<soft::Channel> channel = connect(receiver, sender);
  const std::span source(reinterpret_cast<unsigned char*>(sender_host.data()), size);
  unsigned through_ring = 0;
  for (unsigned sent = 1; sent <= count; ++sent) {
    std::iota(source.begin(), source.end(), static_cast<unsigned char>(sent));
    channel->theirs().offer.unclaimed = 0;
    receiver.receive(0, size);
    {
      const SteppedClock clock(step);
      sender.post(Opcode::send, sender_host.segment(0, size));
    }
    BOOST_REQUIRE(poll_until({&receiver_host, &sender_host},
                             [&] { return sender_host.completions.all.size() == sent; }));
    BOOST_REQUIRE(receiver_host.completions.all.back().status == DAT_DTO_SUCCESS);
    BOOST_REQUIRE(std::memcmp(receiver_host.data(), source.data(), size) == 0);
    through_ring += channel->theirs().offer.unclaimed == 0 ? 1U : 0U;
  }
  BOOST_TEST(receiver_host.guards_intact());
  return through_ring;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" std::chrono::steady_clock::time_point __real__ZNSt6chrono3_V212steady_clock3nowEv();
extern "C" std::chrono::steady_clock::time_point __wrap__ZNSt6chrono3_V212steady_clock3nowEv() {
  if (!SteppedClock::step) return __real__ZNSt6chrono3_V212steady_clock3nowEv();
  return SteppedClock::time += *SteppedClock::step;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

BOOST_AUTO_TEST_SUITE(gauge)

BOOST_AUTO_TEST_CASE(the_slower_the_ring_the_shorter_the_messages_that_are_pulled) {
  RendezvousThreshold gauge;
  BOOST_TEST(!gauge.chooses_rendezvous(128 * 1024));
  time_copies(gauge, 150ns);
  BOOST_TEST(!gauge.chooses_rendezvous(29 * 1024));
  BOOST_TEST(gauge.chooses_rendezvous(30 * 1024));
  time_copies(gauge, 1s);
  BOOST_TEST(!gauge.chooses_rendezvous(RendezvousThreshold::kLeastSize - 1));
  BOOST_TEST(gauge.chooses_rendezvous(RendezvousThreshold::kLeastSize));
  time_copies(gauge, 40ns);
  BOOST_TEST(!gauge.chooses_rendezvous(128 * 1024));
}

BOOST_AUTO_TEST_CASE(the_page_faults_of_one_lap_decide_nothing) {
  constexpr std::uint32_t kLap = soft::Ring::kCapacity / RendezvousThreshold::kLeastSize;
  RendezvousThreshold gauge;
  time_copies(gauge, 1000ns, kLap);
  time_copies(gauge, 40ns, RendezvousThreshold::kSamples - kLap);
  BOOST_TEST(!gauge.chooses_rendezvous(128 * 1024));
}

BOOST_AUTO_TEST_CASE(a_slow_ring_gets_another_trial) {
  RendezvousThreshold gauge;
  time_copies(gauge, 500ns);
  std::uint32_t pulls = 0;
  while (pulls <= RendezvousThreshold::kMessagesPerTrial && gauge.chooses_rendezvous(64 * 1024))
    ++pulls;
  BOOST_TEST(pulls == RendezvousThreshold::kMessagesPerTrial);
}

BOOST_AUTO_TEST_CASE(messages_arrive_whole_as_their_route_changes) {
  constexpr unsigned kCount = 120;
  for (const std::uint32_t size :
       {RendezvousThreshold::kLeastSize, 16U * 1024 + 3, 23U * 1024 + 1}) {
    BOOST_TEST(count_through_ring(size, kCount, 1ns) == kCount);
    const unsigned while_slow = count_through_ring(size, kCount, 20us);
    BOOST_TEST(while_slow >= RendezvousThreshold::kSamples);
    BOOST_TEST(while_slow < kCount / 2);
  }
}

BOOST_AUTO_TEST_SUITE_END()
