// The rules that keep a target that stops polling from holding its peers up, on a made-up clock.
#include <poll.h>

#include <boost/test/unit_test.hpp>

#include "core/crowding.hpp"
#include "core/poll_lease.hpp"
#include "device/soft/shm/eager_policy.hpp"
#include "device/soft/tcp/pause_detector.hpp"

using namespace std::chrono_literals;

namespace {

using dapple::core::PollLease;
using dapple::device::soft::EagerPolicy;
using Mode = EagerPolicy::Mode;

struct PolicyFixture {
  EagerPolicy policy;
  EagerPolicy::TimePoint now{1h};

  // How many writes in quick succession go in this mode.
  std::uint32_t run_of(Mode mode) {
    std::uint32_t writes = 0;
    for (; policy.mode() == mode && writes < 1'000'000; ++writes) {
      if (mode == Mode::direct) {
        policy.note_direct();
      } else {
        policy.note_time(now += 1us);
        policy.note_eager();
      }
    }
    return writes;
  }
};

struct LeaseFixture {
  PollLease lease;
  PollLease::Clock::time_point now{1h};

  // How many polls, `pause` apart, it takes to win the lease.
  std::uint32_t polls_to_take(std::chrono::nanoseconds pause = 100ns) {
    std::uint32_t polls = 0;
    while (lease.lapsed() && polls < 2000) {
      polls += PollLease::kPollsPerClockReading;
      lease.note_polls(now += pause);
    }
    return polls;
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(eager_policy, PolicyFixture)

BOOST_AUTO_TEST_CASE(unbroken_traffic_goes_unattended_after_its_probation) {
  BOOST_TEST(run_of(Mode::attended) == EagerPolicy::kProbation);
  BOOST_TEST(run_of(Mode::unattended) == 1'000'000U);
}

BOOST_AUTO_TEST_CASE(a_gap_in_which_a_write_may_have_waited_starts_the_probation_again) {
  run_of(Mode::attended);
  policy.note_time(now += 100us);
  BOOST_TEST(run_of(Mode::attended) == EagerPolicy::kProbation);
  policy.note_poll(now += 100us, false);
  BOOST_TEST(run_of(Mode::attended) == EagerPolicy::kProbation);
  policy.note_poll(now += 1us, false);
  policy.note_time(now += 1s);
  BOOST_TEST((policy.mode() == Mode::unattended));
}

BOOST_AUTO_TEST_CASE(misses_in_a_row_double_the_backoff_and_a_good_run_resets_it) {
  for (const std::uint32_t expected : {8U, 16U, 32U, 64U, 128U, 256U, 512U, 1024U, 1024U}) {
    policy.note_miss();
    BOOST_TEST(run_of(Mode::direct) == expected);
  }
  run_of(Mode::attended);
  policy.note_miss();
  BOOST_TEST(run_of(Mode::direct) == 8U);
}

BOOST_AUTO_TEST_CASE(each_stall_makes_the_next_rarer) {
  for (const std::uint32_t expected : {16'384U, 65'536U, 262'144U, 262'144U}) {
    policy.note_stall();
    BOOST_TEST(run_of(Mode::attended) == expected);
  }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(poll_lease, LeaseFixture)

BOOST_AUTO_TEST_CASE(steady_polls_take_it_and_their_end_wakes_the_thread) {
  BOOST_TEST(!lease.lapsed());
  lease.note_service(now, true);
  BOOST_REQUIRE(lease.lapsed());
  BOOST_TEST(polls_to_take() <= PollLease::kLeastRun + PollLease::kPollsPerClockReading);
  for (int i = 0; i < 100; ++i) {
    lease.note_polls(now += 10us);
    lease.update(now + 10us);
    BOOST_REQUIRE(!lease.lapsed());
  }
  pollfd timer{lease.descriptor(), POLLIN, 0};
  BOOST_TEST(::poll(&timer, 1, 20'000) == 1);
  lease.update(now + PollLease::kTerm);
  BOOST_TEST(lease.lapsed());
  BOOST_TEST(::poll(&timer, 1, 0) == 0);
  BOOST_TEST(lease.wants_naps(now + PollLease::kTerm));
  BOOST_TEST(!lease.wants_naps(now + 1ms));
}

BOOST_AUTO_TEST_CASE(polls_now_and_then_leave_the_thread_watching) {
  lease.note_service(now, true);
  polls_to_take(30us);
  lease.note_service(now, false);
  BOOST_TEST((lease.lapsed() && !lease.wants_naps(now)));
}

BOOST_AUTO_TEST_CASE(a_lease_that_ends_at_once_is_harder_to_take_again) {
  lease.note_service(now, true);
  polls_to_take();
  lease.update(now += PollLease::kTerm);
  BOOST_TEST(polls_to_take() >= 2 * PollLease::kLeastRun);
}

BOOST_AUTO_TEST_CASE(pauses_are_reported_only_if_they_keep_operations_waiting_often) {
  dapple::device::soft::PauseDetector pauses;
  const auto reports = [&](int operations, int pause_every) {
    int count = 0;
    for (int i = 1; i <= operations; ++i) {
      pauses.begin_poll(now += i % pause_every == 0 ? 100us : 1us);
      count += pauses.note_operation() ? 1 : 0;
    }
    return count;
  };
  pauses.note_call(now);
  BOOST_TEST(reports(3000, 300) == 0);
  BOOST_TEST(reports(1000, 100) == 10);
}

BOOST_AUTO_TEST_CASE(it_goes_out_of_use_sooner_if_nobody_was_kept_waiting) {
  for (const bool late : {false, true}) {
    lease.note_service(now, late);
    lease.update(now += PollLease::kUseAfterService);
    BOOST_TEST(lease.lapsed() == late);
    lease.update(now += PollLease::kUseAfterStall);
    BOOST_TEST(!lease.lapsed());
  }
}

BOOST_AUTO_TEST_CASE(only_a_consumer_that_waits_for_a_processor_is_given_longer) {
  using dapple::core::Crowding;
  Crowding crowding;
  Crowding::Usage usage{};
  // The patience, in milliseconds, after an absence of 2 ms.
  const auto come_back = [&](std::chrono::microseconds ran, long sleeps, long switched_out) {
    usage = {usage.at + 2ms, usage.on_processor + ran, usage.sleeps + sleeps,
             usage.switched_out + switched_out};
    const bool starved = crowding.note_poll(2ms, [&] { return usage; });
    BOOST_TEST(starved == (crowding.patience().count() != 0));
    return crowding.patience().count();
  };
  BOOST_TEST(come_back(10us, 0, 1) == 0);  // there is nothing to compare it with
  BOOST_TEST(come_back(10us, 0, 1) == 32);
  BOOST_TEST(come_back(10us, 0, 1) == 48);
  BOOST_TEST(come_back(10us, 0, 1) == 64);
  BOOST_TEST(come_back(2ms, 0, 1) == 0);   // it was computing
  BOOST_TEST(come_back(10us, 1, 0) == 0);  // it was asleep

  BOOST_TEST(come_back(10us, 0, 1) == 32);
  bool read_usage = false;
  for (int looks = 0; looks < 12; ++looks) {
    BOOST_TEST(!crowding.note_poll(1us, [&] {
      read_usage = true;
      return usage;
    }));
  }
  BOOST_TEST(crowding.patience().count() == 0);
  BOOST_TEST(!read_usage);
}

BOOST_AUTO_TEST_SUITE_END()
