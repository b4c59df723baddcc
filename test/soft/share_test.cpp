// A polling target copies half of a large write or read, and is never needed for it.
#include <boost/test/unit_test.hpp>

#include "device/soft/shm/eager_record.hpp"
#include "soft/cross_memory.hpp"
#include "soft/rig.hpp"
#include "support/skips.hpp"

using namespace rig;

namespace {

struct SharingPeers {
  static constexpr std::uint32_t kSize = 300 * 1024 + 5;

  Host target_host{false, kSize};
  Host host{false, kSize};
  Pair target{target_host};
  Pair initiator{host};
  soft::Channel channel = *connect(target, initiator);
  CrossMemory copies;

  SharingPeers() {
    BOOST_REQUIRE(poll_until({&target_host}, [this] {
      if (channel.theirs().polling != 0) return true;
      initiator.post(Opcode::read, host.segment(0, 1), target_host.segment(0, 1));
      return false;
    }));
    host.completions.all.clear();
  }

  void transfer(Opcode opcode) {
    const Host& source = opcode == Opcode::write ? host : target_host;
    std::generate_n(source.data(), kSize, [next = 0]() mutable { return std::byte(++next % 199); });
    copies.bytes = 0;
    initiator.post(opcode, host.segment(0, kSize), target_host.segment(0, kSize));
    BOOST_REQUIRE(poll_until({&host}, [this] { return !host.completions.all.empty(); }));
    BOOST_TEST(host.completions.all.front().status == DAT_DTO_SUCCESS);
    BOOST_TEST(std::memcmp(host.data(), target_host.data(), kSize) == 0);
    BOOST_TEST((host.guards_intact() && target_host.guards_intact()));
    BOOST_TEST(copies.bytes == kSize);
    host.completions.all.clear();
  }

  void expect_late_target_to_copy_nothing() {
    std::memset(target_host.data(), static_cast<int>(kUntouched), kSize);
    for (int polls = 0; polls < 100; ++polls) target_host.poll();
    BOOST_TEST(target_host.untouched());
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(share, SharingPeers,
                         *dapple::test::skip_unless(soft::can_place_eager_writes,
                                                    "this process has no restartable sequences"))

BOOST_AUTO_TEST_CASE(a_polling_target_copies_the_back_half_but_for_the_last_word) {
  for (const Opcode opcode : {Opcode::write, Opcode::read}) {
    const Host& sink = opcode == Opcode::write ? target_host : host;
    std::memset(sink.data(), static_cast<int>(kUntouched), kSize);
    copies.meanwhile = [&] {
      BOOST_REQUIRE(poll_until({&target_host}, [this] { return copies.bytes != 0; }));
      BOOST_TEST((copies.bytes > kSize / 3 && copies.bytes < kSize / 2));
      BOOST_TEST((sink.data()[0] == kUntouched && sink.data()[kSize - 9] != kUntouched &&
                  sink.data()[kSize - 8] == kUntouched));
    };
    transfer(opcode);
  }
}

BOOST_AUTO_TEST_CASE(an_offer_that_is_not_taken_in_time_is_void) {
  transfer(Opcode::write);
  BOOST_TEST(channel.ours().share != 0U);
  expect_late_target_to_copy_nothing();
}

BOOST_AUTO_TEST_CASE(a_claim_that_is_never_carried_out_is_taken_back) {
  copies.meanwhile = [this] { ++channel.ours().share; };
  transfer(Opcode::write);
  expect_late_target_to_copy_nothing();
}

BOOST_AUTO_TEST_CASE(nothing_completes_while_the_target_may_be_in_its_system_call) {
  soft::AccessHazard& hazard = channel.theirs().hazard;
  copies.meanwhile = [&] {
    hazard.vectors[0].iov_len = 1;
    hazard.state =
        std::uint64_t{static_cast<std::uint32_t>(::gettid())} << 33 | ++channel.ours().share;
  };
  initiator.post(Opcode::write, host.segment(0, kSize), target_host.segment(0, kSize));
  BOOST_REQUIRE(poll_until({&host}, [&] { return hazard.vectors[0].iov_len == 0; }));
  for (int polls = 0; polls < 100; ++polls) host.poll();
  BOOST_TEST(host.completions.all.empty());
  hazard.state = 0;
  BOOST_TEST(poll_until({&host}, [this] { return !host.completions.all.empty(); }));
}

// The initiator takes the part back just as the target's call is about to start.
BOOST_AUTO_TEST_CASE(a_target_that_has_lost_its_claim_does_not_try_again) {
  copies.meanwhile = [this] {
    copies.meanwhile = [this] {
      channel.ours().share -= 2;
      channel.theirs().hazard.vectors[0].iov_len = 0;
    };
    BOOST_REQUIRE(poll_until({&target_host}, [this] { return copies.bytes != 0; }));
    BOOST_TEST(target_host.untouched());
    copies.bytes = 0;
  };
  transfer(Opcode::write);
}

BOOST_AUTO_TEST_CASE(a_target_checks_the_key_for_itself) {
  copies.meanwhile = [this] {
    soft::RingReader reader(channel.outbound());
    soft::Record offer;
    for (soft::Record record = reader.front(); !record.empty(); record = reader.front()) {
      offer = record;
      reader.pop(record, false);
    }
    reinterpret_cast<soft::EagerRecord*>(offer.data())->key ^= 1;
    for (int polls = 0; polls < 100; ++polls) target_host.poll();
    BOOST_TEST(copies.bytes == 0U);
  };
  transfer(Opcode::write);
}

BOOST_AUTO_TEST_SUITE_END()
