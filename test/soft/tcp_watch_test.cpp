// A socket that every poll tries leaves its epoll set, and must be back before anybody sleeps.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <boost/test/unit_test.hpp>

#include "device/soft/tcp/link.hpp"
#include "soft/rig.hpp"

using namespace rig;

namespace {

bool epoll_is_full = false;

struct TriedSocket {
  TriedSocket() {
    for (int count = 0; count < 4; ++count) pair.receive(0, 8);
    send_to(socket);
    host.poll();
    BOOST_TEST(host.completions.all.size() == 1U);
  }
  TriedSocket(const TriedSocket&) = delete;
  TriedSocket& operator=(const TriedSocket&) = delete;
  ~TriedSocket() { epoll_is_full = false; }

  static void send_to(const Descriptor& end, soft::FrameType type = soft::FrameType::send) {
    const soft::Header header{type, 0, 0, 0, 0, 0, 0};
    BOOST_REQUIRE(::send(end.get(), &header, sizeof header, 0) == sizeof header);
  }
  // Each poll finds something, so that no sweep puts the link to rest.
  void poll_steadily() const {
    for (unsigned count = 0; count < soft::TcpLink::kTriesBeforeLeavingEpoll; ++count) {
      send_to(socket, soft::FrameType::ack);
      host.poll();
    }
  }
  [[nodiscard]] bool wakes_sleeper() const {
    pollfd data{host.worker->data_descriptor(), POLLIN, 0};
    return ::poll(&data, 1, 0) == 1;
  }

  Host host{true};
  Pair pair{host};
  Descriptor socket = connect_to_socket(pair);
};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" int __real_epoll_ctl(int epoll, int operation, int descriptor, epoll_event* event);
extern "C" int __wrap_epoll_ctl(int epoll, int operation, int descriptor, epoll_event* event) {
  if (!epoll_is_full || operation != EPOLL_CTL_ADD) {
    return __real_epoll_ctl(epoll, operation, descriptor, event);
  }
  errno = ENOSPC;
  return -1;
}
// NOLINTEND(bugprone-reserved-identifier)

BOOST_FIXTURE_TEST_SUITE(tcp_watches, TriedSocket)

BOOST_AUTO_TEST_CASE(steady_polls_do_without_epoll_until_the_next_sleep) {
  poll_steadily();
  send_to(socket);
  BOOST_TEST(!wakes_sleeper());
  host.poll();
  BOOST_TEST(host.completions.all.size() == 2U);

  BOOST_REQUIRE(host.worker->arm());
  BOOST_TEST(!wakes_sleeper());
  send_to(socket);
  BOOST_TEST(wakes_sleeper());
}

BOOST_AUTO_TEST_CASE(polls_leave_the_socket_to_a_thread_that_is_asleep_on_it) {
  BOOST_REQUIRE(host.worker->arm());
  for (unsigned count = 0; count < soft::TcpLink::kTriesBeforeLeavingEpoll; ++count) host.poll();
  BOOST_TEST(!wakes_sleeper());
  send_to(socket);
  BOOST_TEST(wakes_sleeper());
}

BOOST_AUTO_TEST_CASE(the_socket_is_still_read_once_there_are_too_many_to_try) {
  poll_steadily();
  Pair second(host);
  Pair third(host);
  const std::array others{connect_to_socket(second), connect_to_socket(third)};
  for (const Pair* other : {&second, &third}) other->post(Opcode::send, host.segment(0, 0));
  for (std::size_t count = 2; count <= 3; ++count) {
    send_to(socket);
    host.poll();
    BOOST_TEST(host.completions.all.size() == count);
  }
}

BOOST_AUTO_TEST_CASE(a_timer_serves_a_socket_that_epoll_will_not_take_back) {
  poll_steadily();
  epoll_is_full = true;
  BOOST_REQUIRE(host.worker->arm());
  // Long enough for a watched socket to be left to epoll.
  for (int sweeps = 0; sweeps < 10; ++sweeps) {
    pollfd control{host.worker->control_descriptor(), POLLIN, 0};
    BOOST_REQUIRE(::poll(&control, 1, 20'000) == 1);
    if (sweeps == 9) send_to(socket);
    host.worker->service_control();
  }
  BOOST_TEST(host.completions.all.size() == 2U);
}

BOOST_AUTO_TEST_SUITE_END()
