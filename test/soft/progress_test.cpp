// The progress thread. Its tick can be made endless, so that whatever relies on one shows.
#include "core/progress.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <boost/test/unit_test.hpp>

#include "base/unlocked.hpp"
#include "core/control.hpp"
#include "device/soft/shm/segment.hpp"
#include "soft/rig.hpp"

namespace {

std::atomic<bool> ticks_never_end{false};
std::atomic<bool> tick_has_begun{false};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" int __real_poll(pollfd* watched, nfds_t count, int timeout);
extern "C" int __wrap_poll(pollfd* watched, nfds_t count, int timeout) {
  if (ticks_never_end && timeout > 0) {
    tick_has_begun = true;
    timeout = -1;
  }
  return __real_poll(watched, count, timeout);
}
// NOLINTEND(bugprone-reserved-identifier)

BOOST_AUTO_TEST_SUITE(progress)

BOOST_AUTO_TEST_CASE(a_consumer_that_hands_over_does_not_wait_for_a_tick) {
  namespace core = dapple::core;
  rig::Host host(true);
  rig::Pair pair(host);
  rig::Descriptor socket = rig::connect_to_socket(pair);
  core::Lock lock;
  const auto unlocked_until = [&lock](const std::function<bool()>& condition) {
    return rig::poll_until({}, [&] {
      if (condition()) return true;
      const dapple::Unlocked unlocked(lock);
      std::this_thread::yield();
      return false;
    });
  };

  const core::LockRef named(lock);
  const std::atomic<std::uint32_t> bystanders{0};
  std::unique_lock guard(lock);
  ticks_never_end = true;
  core::Progress progress(named, *host.worker, true, bystanders);
  progress.poll(host.queue.get());
  BOOST_TEST(unlocked_until([] { return tick_has_begun.load(); }));
  progress.poll(host.queue.get());
  progress.hand_over();
  socket = {};
  BOOST_TEST(unlocked_until([&] { return pair.down_orderly.has_value(); }));
  guard.unlock();
  progress.stop();
  ticks_never_end = false;
}

BOOST_AUTO_TEST_CASE(neighbours_can_tell_that_the_process_has_run_another_program) {
  namespace core = dapple::core;
  namespace soft = rig::soft;
  std::array<int, 2> ends{};
  BOOST_REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  dapple::cm::QpInfo info;
  const pid_t child = ::fork();
  rig::Descriptor socket(ends[child == 0 ? 0 : 1]);
  ::close(ends[child == 0 ? 1 : 0]);
  if (child == 0) {
    rig::Host host;
    info = rig::Pair(host)->info();
    core::Lock lock;
    lock.lock();
    core::Control control(lock, *host.device);
    control.call_unlocked([&] { ::send(socket.get(), &info, sizeof info, 0); });
    lock.unlock();
    char go = 0;
    ::recv(socket.get(), &go, 1, 0);
    ::dup2(socket.get(), STDIN_FILENO);
    ::execlp("cat", "cat", nullptr);
    ::_exit(1);
  }
  BOOST_REQUIRE(::recv(socket.get(), &info, sizeof info, MSG_WAITALL) == sizeof info);
  const int number = static_cast<int>(soft::ShmAddress::of(info).segment_number);
  const soft::Mapping segment(
      soft::open_shared_file(child, number, soft::segment_name(info.gid), 0), 0, soft::kKeysOffset);
  const soft::LivenessMutex& liveness = segment.as<soft::ShmSegmentLayout>().liveness;
  BOOST_TEST(!liveness.lost());
  ::send(socket.get(), "", 1, MSG_NOSIGNAL);
  BOOST_TEST(rig::poll_until({}, [&] { return liveness.lost(); }));
  socket = {};
  int status = -1;
  ::waitpid(child, &status, 0);
  BOOST_TEST(status == 0);
}

BOOST_AUTO_TEST_SUITE_END()
