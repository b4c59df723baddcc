// When the small frames of a burst of posts leave for the socket.
#include <sys/socket.h>

#include <boost/test/unit_test.hpp>

#include "soft/rig.hpp"

using namespace rig;

namespace {

// The clock stands still, so that a busy machine cannot break a burst up.
struct BurstySender {
  BurstySender() { stopped_clock = std::chrono::steady_clock::now(); }
  BurstySender(const BurstySender&) = delete;
  BurstySender& operator=(const BurstySender&) = delete;
  ~BurstySender() { stopped_clock.reset(); }

  void post(unsigned count) const {
    while (count-- != 0) BOOST_REQUIRE(pair.post(Opcode::send, host.segment(0, 0)) == DAT_SUCCESS);
  }
  // How many frames have arrived since this was last asked.
  [[nodiscard]] unsigned arrived() const {
    unsigned count = 0;
    for (soft::Header header{}; ::recv(socket.get(), &header, sizeof header, 0) > 0;) ++count;
    return count;
  }

  Host host{true};
  Pair pair{host};
  Descriptor socket = connect_to_socket(pair);
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(tcp_bursts, BurstySender)

BOOST_AUTO_TEST_CASE(a_burst_waits_from_its_fourth_post_until_the_first_poll) {
  post(5);
  BOOST_TEST(arrived() == 3U);
  host.poll();
  BOOST_TEST(arrived() == 2U);
}

BOOST_AUTO_TEST_CASE(after_a_long_burst_only_the_first_post_leaves_at_once) {
  post(4);
  host.poll();
  host.poll();
  BOOST_TEST(arrived() == 4U);
  post(3);
  BOOST_TEST(arrived() == 1U);
}

BOOST_AUTO_TEST_CASE(a_burst_with_polls_in_it_waits_for_one_that_follows_no_post) {
  for (int posts = 0; posts < 6; ++posts) {
    post(1);
    host.poll();
  }
  BOOST_TEST(arrived() == 3U);
  host.poll();
  BOOST_TEST(arrived() == 3U);
}

BOOST_AUTO_TEST_CASE(a_burst_leaves_though_no_poll_comes) {
  post(5);
  BOOST_TEST(arrived() == 3U);
  stopped_clock.reset();
  BOOST_TEST(poll_until({}, [&] {
    host.worker->service_control();
    return arrived() == 2;
  }));
}

BOOST_AUTO_TEST_SUITE_END()
