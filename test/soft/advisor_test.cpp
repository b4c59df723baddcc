// Messages of middling size take whichever way the receiver has found to be quicker.
#include <boost/test/unit_test.hpp>
#include <chrono>
#include <numeric>

#include "device/soft/shm/rendezvous_advisor.hpp"
#include "soft/rig.hpp"

using namespace rig;
using namespace std::chrono_literals;
using soft::RendezvousAdvisor;

namespace {

struct WayTimes {
  std::chrono::nanoseconds ring;
  std::chrono::nanoseconds rendezvous;
};

// Plays a sender that follows the advice, and gives the number that went by rendezvous.
unsigned follow_advice(RendezvousAdvisor& advisor, std::uint32_t size, WayTimes times,
                       unsigned count) {
  unsigned by_rendezvous = 0;
  for (unsigned sent = 0; sent < count; ++sent) {
    const bool rendezvous = RendezvousAdvisor::advises_rendezvous(advisor.advice(), size);
    by_rendezvous += rendezvous ? 1 : 0;
    // Now and then the receiver is interrupted.
    const auto time = sent % 5 == 0 ? 1s : rendezvous ? times.rendezvous : times.ring;
    if (advisor.wants_time(size, rendezvous)) advisor.note_time(size, time);
  }
  return by_rendezvous;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(advisor)

BOOST_AUTO_TEST_CASE(each_band_settles_on_its_quicker_way_and_spends_little_on_the_other) {
  RendezvousAdvisor advisor;
  BOOST_TEST(follow_advice(advisor, 16 * 1024, {2us, 4us}, 20'000) < 200U);
  BOOST_TEST(follow_advice(advisor, 64 * 1024, {6us, 3us}, 20'000) > 19'800U);
  BOOST_TEST(advisor.advice() == 0b100U);
}

BOOST_AUTO_TEST_CASE(a_rendezvous_must_be_clearly_quicker) {
  RendezvousAdvisor advisor;
  BOOST_TEST(follow_advice(advisor, 32 * 1024, {4000ns, 3800ns}, 20'000) < 200U);
}

BOOST_AUTO_TEST_CASE(the_advice_follows_a_change_within_one_period) {
  constexpr std::uint32_t kSize = RendezvousAdvisor::kEndSize - 1;
  constexpr unsigned kSettling = RendezvousAdvisor::kLongestPeriod + 40;
  RendezvousAdvisor advisor;
  follow_advice(advisor, kSize, {20us, 9us}, 20'000);
  follow_advice(advisor, kSize, {20us, 30us}, kSettling);
  BOOST_TEST(follow_advice(advisor, kSize, {20us, 30us}, 1000) < 50U);
}

BOOST_AUTO_TEST_CASE(a_message_that_went_against_the_advice_is_not_timed) {
  RendezvousAdvisor advisor;
  for (int sent = 0; sent < 1000; ++sent) BOOST_REQUIRE(!advisor.wants_time(32 * 1024, true));
}

BOOST_AUTO_TEST_CASE(messages_arrive_whole_as_their_way_changes) {
  constexpr unsigned kCount = 60;
  for (const std::uint32_t size : {RendezvousAdvisor::kLeastSize, 16U * 1024 + 3, 23U * 1024 + 1}) {
    Host sender_host(false, size);
    Host receiver_host(false, size);
    Pair sender(sender_host);
    Pair receiver(receiver_host);
    const std::optional<soft::Channel> channel = connect(receiver, sender);
    const std::span source(reinterpret_cast<unsigned char*>(sender_host.data()), size);
    unsigned through_ring = 0;
    for (unsigned sent = 1; sent <= kCount; ++sent) {
      std::iota(source.begin(), source.end(), static_cast<unsigned char>(sent));
      channel->theirs().offer.unclaimed = 0;
      receiver.receive(0, size);
      sender.post(Opcode::send, sender_host.segment(0, size));
      BOOST_REQUIRE(poll_until({&receiver_host, &sender_host},
                               [&] { return sender_host.completions.all.size() == sent; }));
      BOOST_REQUIRE(receiver_host.completions.all.back().status == DAT_DTO_SUCCESS);
      BOOST_REQUIRE(std::memcmp(receiver_host.data(), source.data(), size) == 0);
      through_ring += channel->theirs().offer.unclaimed == 0 ? 1U : 0U;
    }
    BOOST_TEST(receiver_host.guards_intact());
    BOOST_TEST(through_ring >= 0U + RendezvousAdvisor::kFirstPeriod + RendezvousAdvisor::kSamples);
    BOOST_TEST(kCount - through_ring >= 0U + RendezvousAdvisor::kSamples);
  }
}

BOOST_AUTO_TEST_SUITE_END()
