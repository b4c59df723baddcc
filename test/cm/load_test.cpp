#include <malloc.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

#include <fstream>
#include <set>
#include <thread>

#include "cm/socket/socket.hpp"
#include "fixture.hpp"

namespace dapple::cm::test {
BOOST_AUTO_TEST_SUITE(load_tests)

boost::unit_test::decorator::precondition needs_descriptors(std::size_t count) {
  const auto allowed = [count] {
    rlimit files{};
    return ::getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur >= count + 100;
  };
  return dapple::test::skip_unless(allowed, "it needs a higher descriptor limit (ulimit -n)");
}

constexpr std::size_t kStorm = 2000;

BOOST_FIXTURE_TEST_CASE(a_storm_of_2000_gets_through_a_queue_of_8, Pair,
                        *needs_descriptors(2 * kStorm)) {
  int room = 8;
  server.admit_with([&room](const Request&) {
    if (room == 0) return Admission::later;
    --room;
    return Admission::taken;
  });
  for (std::size_t at = 0; at < kStorm; ++at) {
    client.connect(client_qp, qualifier, std::to_string(at));
  }

  std::set<std::string> served;
  std::size_t established = 0;
  while (established < kStorm) {
    const Event event = server.any();
    BOOST_REQUIRE(event.kind != Event::Kind::ended);
    if (event.kind == Event::Kind::established) {
      ++established;
      continue;
    }
    server.call([&](Manager& cm) {
      cm.accept(event.connection, server_qp, bytes(event.data));
      ++room;
      cm.resume(listener);
    });
  }
  for (std::size_t at = 0; at < kStorm; ++at) served.insert(client.established().data);
  BOOST_TEST(served.size() == kStorm);
}

BOOST_AUTO_TEST_CASE(the_backlog_is_as_long_as_the_system_allows) {
  unsigned allowed = 0;
  std::ifstream("/proc/sys/net/core/somaxconn") >> allowed;
  const Socket socket = Socket::open(AF_INET);
  BOOST_REQUIRE(socket.listen(loopback(), 30s) == 0);
  tcp_info info{};
  socklen_t size = sizeof info;
  BOOST_REQUIRE(::getsockopt(socket.descriptor(), IPPROTO_TCP, TCP_INFO, &info, &size) == 0);
  // For a listener, Linux reports the backlog in this field.
  BOOST_TEST(info.tcpi_sacked == std::min(allowed, 65535U));
}

constexpr std::size_t kCount = 2000;

BOOST_AUTO_TEST_CASE(idle_connections_cost_a_descriptor_and_little_else,
                     *needs_descriptors(2 * kCount)) {
  Pair pair({.ready_time = 1h});
  pair.server.keeps_traces = pair.client.keeps_traces = false;
  const std::size_t descriptors = open_descriptors();
  const std::size_t heap = ::mallinfo2().uordblks;
  for (std::size_t at = 0; at < kCount; ++at) {
    pair.establish();
    pair.server_qp.steps = pair.client_qp.steps = "";
  }
  BOOST_TEST(open_descriptors() == descriptors + 2 * kCount);
  const std::size_t each = (::mallinfo2().uordblks - heap) / (2 * kCount);
  BOOST_TEST_MESSAGE("heap bytes for each idle connection: " << each);
  BOOST_TEST(each <= 1024U);

  const auto wake_ups = [] {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
  };
  const long before = wake_ups();
  std::this_thread::sleep_for(500ms);
  BOOST_TEST(wake_ups() - before < 20);
}

BOOST_FIXTURE_TEST_CASE(cycles_leak_nothing, Pair) {
  server.keeps_traces = client.keeps_traces = false;
  const auto cycle = [this](int count) {
    for (int at = 0; at < count; ++at) {
      client.close(establish().client);
      server.ended(Ending::disconnected);
      server_qp.steps = client_qp.steps = "";
    }
  };
  cycle(100);
  const std::size_t descriptors = open_descriptors();
  const std::size_t heap = ::mallinfo2().uordblks;
  cycle(5000);
  BOOST_TEST(open_descriptors() == descriptors);
  BOOST_TEST(::mallinfo2().uordblks < heap + 50'000);
}

BOOST_AUTO_TEST_SUITE_END()
}  // namespace dapple::cm::test
