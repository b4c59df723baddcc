// A request that the target rejects fails in its turn, whatever else is under way.
#include <boost/test/unit_test.hpp>

#include "soft/rig.hpp"

using namespace rig;

namespace {

struct Rejection {
  static constexpr std::uint32_t kSize = 2 * 1024 * 1024;
  static constexpr std::uint32_t kLastWord = kSize - 8;

  explicit Rejection(bool tcp_only)
      : initiator_host(tcp_only, kSize), target_host(tcp_only, kSize) {
    connect(target, initiator);
    std::memset(initiator_host.data() + kLastWord, 1, 8);
  }

  // Follows what is posted with a write to a wrong key and a good one, and gives every status.
  std::vector<DAT_DTO_COMPLETION_STATUS> conclude(bool target_first = false) {
    const Segment source = initiator_host.segment(kLastWord, 8);
    const Segment good = target_host.segment(kLastWord, 8);
    initiator.post(Opcode::write, source, {good.virtual_address, 8, good.lmr_context ^ 1});
    initiator.post(Opcode::write, source, good);
    if (target_first) {
      BOOST_REQUIRE(poll_until({&target_host}, [this] { return target.down_orderly.has_value(); }));
    }
    BOOST_REQUIRE(poll_until({&initiator_host, &target_host},
                             [this] { return initiator.down_orderly && target.down_orderly; }));
    BOOST_TEST(!*initiator.down_orderly);
    BOOST_TEST(!*target.down_orderly);
    BOOST_TEST((target_host.data()[kLastWord] == kUntouched));
    std::vector<DAT_DTO_COMPLETION_STATUS> statuses;
    statuses.reserve(initiator_host.completions.all.size());
    for (const Completion& completion : initiator_host.completions.all) {
      statuses.push_back(static_cast<DAT_DTO_COMPLETION_STATUS>(completion.status));
    }
    return statuses;
  }

  Host initiator_host;
  Host target_host;
  Pair initiator{initiator_host};
  Pair target{target_host};
};

}  // namespace

BOOST_AUTO_TEST_SUITE(rejection)

BOOST_AUTO_TEST_CASE(earlier_reads_and_atomics_still_get_their_data) {
  const std::vector expected{DAT_DTO_SUCCESS, DAT_DTO_SUCCESS, DAT_DTO_ERR_REMOTE_ACCESS,
                             DAT_DTO_ERR_FLUSHED};
  for (const bool tcp_only : {false, true}) {
    Rejection r(tcp_only);
    constexpr std::uint32_t kRead = Rejection::kSize / 2;
    std::memset(r.target_host.data(), 7, 8 + kRead);
    r.initiator.post(Opcode::read, r.initiator_host.segment(8, kRead),
                     r.target_host.segment(8, kRead));
    r.initiator.post(Opcode::fetch_add, r.initiator_host.segment(0, 8),
                     r.target_host.segment(0, 8));
    BOOST_TEST(r.conclude() == expected, boost::test_tools::per_element());
    BOOST_TEST(std::count(r.initiator_host.data(), r.initiator_host.data() + 8 + kRead,
                          std::byte{7}) == 8 + kRead);
  }
}

BOOST_AUTO_TEST_CASE(an_answer_behind_a_send_that_has_no_receive_is_still_taken) {
  const std::vector expected{DAT_DTO_SUCCESS, DAT_DTO_ERR_REMOTE_ACCESS, DAT_DTO_ERR_FLUSHED};
  for (const bool tcp_only : {false, true}) {
    Rejection r(tcp_only);
    r.target.post(Opcode::send, r.target_host.segment(8, 8));
    r.initiator.post(Opcode::fetch_add, r.initiator_host.segment(0, 8),
                     r.target_host.segment(0, 8));
    BOOST_TEST(r.conclude() == expected, boost::test_tools::per_element());
  }
}

BOOST_AUTO_TEST_CASE(an_answer_behind_a_send_that_can_no_longer_be_pulled_is_still_taken) {
  const std::vector expected{DAT_DTO_SUCCESS, DAT_DTO_ERR_REMOTE_ACCESS, DAT_DTO_ERR_FLUSHED,
                             DAT_DTO_ERR_FLUSHED};
  constexpr std::uint32_t kLarge = Rejection::kSize / 2;
  Rejection r(false);
  r.initiator.receive(8, kLarge);
  r.target.post(Opcode::send, r.target_host.segment(8, kLarge));
  r.initiator.post(Opcode::fetch_add, r.initiator_host.segment(0, 8), r.target_host.segment(0, 8));
  BOOST_TEST(r.conclude(true) == expected, boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(the_error_waits_for_a_frame_that_is_half_sent) {
  const std::vector expected{DAT_DTO_ERR_REMOTE_ACCESS, DAT_DTO_ERR_FLUSHED};
  Rejection r(true);
  r.target.post(Opcode::write, r.target_host.segment(0, Rejection::kLastWord),
                r.initiator_host.segment(0, Rejection::kLastWord));
  BOOST_TEST(r.conclude() == expected, boost::test_tools::per_element());
}

BOOST_AUTO_TEST_SUITE_END()
