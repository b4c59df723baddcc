// What keeps idle connections from slowing a busy one.
#include "device/soft/poller.hpp"

#include <poll.h>

#include <boost/test/unit_test.hpp>

#include "soft/rig.hpp"

namespace {

struct CountingTask final : rig::soft::Task {
  bool progress() noexcept override {
    ++polls;
    return busy;
  }
  void rest() noexcept override {}
  void trim() noexcept override { trimmed = true; }
  void on_alarm() noexcept override { alarmed = true; }

  bool alarmed = false;
  bool busy = false;
  bool trimmed = false;
  unsigned polls = 0;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(poller)

BOOST_AUTO_TEST_CASE(an_idle_task_is_not_polled_until_it_is_woken) {
  dapple::Random random;
  rig::soft::ShmSegment segment(random);
  rig::soft::Poller poller(segment, 0);
  CountingTask idle;
  CountingTask active;
  active.busy = true;
  poller.wake(idle);
  poller.wake(active);
  BOOST_REQUIRE(rig::poll_until({}, [&] {
    poller.poll();
    return idle.trimmed;
  }));

  idle.polls = active.polls = 0;
  for (int i = 0; i < 1000; ++i) poller.poll();
  BOOST_TEST(idle.polls == 0U);
  BOOST_TEST(active.polls >= 1000U);
  poller.wake(idle);
  poller.poll();
  BOOST_TEST(idle.polls > 0U);
}

BOOST_AUTO_TEST_CASE(a_busy_task_cannot_put_off_the_alarm_of_another) {
  dapple::Random random;
  rig::soft::ShmSegment segment(random);
  rig::soft::Poller poller(segment, 0);
  CountingTask waiting;
  CountingTask active;
  poller.set_backstop(active);
  poller.set_backstop(waiting);
  poller.set_alarm(waiting);
  poller.postpone_backstops(rig::soft::Clock::now() + std::chrono::hours(1));
  BOOST_TEST(rig::poll_until({}, [&] {
    poller.service_control();
    return waiting.alarmed;
  }));
}

BOOST_AUTO_TEST_CASE(the_timer_of_a_hold_runs_until_the_last_holder_lets_go) {
  dapple::Random random;
  rig::soft::ShmSegment segment(random);
  rig::soft::Poller poller(segment, 0);
  const auto fires_within = [&](int milliseconds) {
    pollfd control{poller.control_descriptor(), POLLIN, 0};
    return ::poll(&control, 1, milliseconds) == 1;
  };
  poller.begin_hold(std::chrono::milliseconds(1));
  poller.begin_hold(std::chrono::hours(1));
  poller.end_hold();
  BOOST_TEST(fires_within(20'000));
  poller.end_hold();
  BOOST_TEST(!fires_within(0));

  poller.poll_within(std::chrono::milliseconds(2));
  poller.begin_hold(std::chrono::milliseconds(1));
  poller.end_hold();
  BOOST_TEST(fires_within(20'000));
}

BOOST_AUTO_TEST_SUITE_END()
