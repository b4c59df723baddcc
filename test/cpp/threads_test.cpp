// Threads that share one adapter.
#include <array>
#include <atomic>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <dapple/stream.hpp>
#include <future>
#include <thread>

#include "support.hpp"

namespace dapple::test {

constexpr auto kThreadPatience = 60s;

template <class Action>
auto on_thread(Action action) {
  return std::async(std::launch::async, std::move(action));
}

template <class Value>
bool is_ready(const std::future<Value>& future, std::chrono::seconds patience = kThreadPatience) {
  return future.wait_for(patience) == std::future_status::ready;
}

// Both ends of one connection.
struct Loopback {
  explicit Loopback(const Adapter& adapter) : client(adapter) {
    StreamAcceptor acceptor(adapter);
    client.connect(acceptor.local_endpoint());
    server = acceptor.accept();
  }

  Stream client;
  Stream server;
};

inline bool carries(Stream& from, Stream& to, std::uint32_t value) {
  std::uint32_t arrived = 0;
  asio::write(from, asio::buffer(&value, sizeof value));
  asio::read(to, asio::buffer(&arrived, sizeof arrived));
  return arrived == value;
}

// A write looks at its buffers under the stream's lock. These hold it there until told to go on.
struct Gate {
  [[nodiscard]] const asio::const_buffer* begin() const {
    if (!std::exchange(was_reached, true)) {
      reached.set_value();
      opened_in_time = is_ready(opened);
    }
    return &buffer;
  }
  [[nodiscard]] const asio::const_buffer* end() const { return &buffer + 1; }

  asio::const_buffer buffer{"x", 1};
  mutable std::promise<void> reached;
  mutable std::promise<void> open;
  std::future<void> opened = open.get_future();
  mutable bool was_reached = false;
  mutable bool opened_in_time = false;
};

// Checks that `work` finishes on this thread while another is inside a write on `held`.
inline void expect_parallel(Stream& held, const std::function<bool()>& work) {
  const Gate gate;
  const std::future<void> reached = gate.reached.get_future();
  auto holder = on_thread([&] { held.write_some(gate); });
  BOOST_TEST(is_ready(reached));
  BOOST_TEST(work());
  gate.open.set_value();
  holder.get();
  BOOST_TEST(gate.opened_in_time, "one thread had to wait for the other");
}

// This thread has the first engine, so another's objects go elsewhere.
struct SharedAdapter : TwoAdapters {
  // It returns only once somebody on `near` has answered.
  void connect_from_afar() {
    Stream caller(far);
    caller.connect(acceptor.local_endpoint());
  }

  StreamAcceptor acceptor{near};
};

BOOST_AUTO_TEST_SUITE(threads)

BOOST_FIXTURE_TEST_CASE(those_that_make_their_own_streams_run_in_parallel, SharedAdapter) {
  Loopback ours(near);
  Loopback theirs = on_thread([&] { return Loopback(near); }).get();
  expect_parallel(theirs.client, [&] { return carries(ours.client, ours.server, 7); });
  expect_parallel(ours.server, [&] { return carries(theirs.server, theirs.client, 8); });
}

BOOST_FIXTURE_TEST_CASE(a_stream_belongs_to_the_thread_that_connects_it, SharedAdapter) {
  Loopback ours(near);
  Stream theirs(near);
  on_thread([&] { theirs.connect(acceptor.local_endpoint()); }).get();
  expect_parallel(theirs, [&] { return carries(ours.client, ours.server, 7); });
}

BOOST_FIXTURE_TEST_CASE(a_servers_sessions_run_in_parallel, SharedAdapter) {
  std::array<Stream, 2> clients{Stream(far), Stream(far)};
  std::array<Stream, 2> sessions;
  for (std::size_t i = 0; i < sessions.size(); ++i) {
    auto connected = on_thread([&] { clients[i].connect(acceptor.local_endpoint()); });
    acceptor.accept(sessions[i]);
    connected.get();
    BOOST_TEST(on_thread([&] { return carries(clients[i], sessions[i], 1); }).get());
  }
  expect_parallel(sessions[0], [&] { return carries(clients[1], sessions[1], 2); });
}

BOOST_FIXTURE_TEST_CASE(a_blocked_thread_answers_anothers_handshakes, SharedAdapter) {
  Loopback theirs = on_thread([&] { return Loopback(near); }).get();
  char byte = 0;
  auto reader = on_thread([&] { theirs.server.read_some(asio::buffer(&byte, 1)); });
  BOOST_CHECK_NO_THROW(connect_from_afar());
  theirs.client.write_some(asio::buffer("x", 1));
  reader.get();
  BOOST_TEST(byte == 'x');
}

BOOST_FIXTURE_TEST_CASE(a_waiting_handler_answers_anothers_handshakes, SharedAdapter) {
  Loopback theirs = on_thread([&] { return Loopback(near); }).get();
  char byte = 0;
  Outcome read;
  theirs.server.async_read_some(asio::buffer(&byte, 1), read.handler());
  run_briefly();
  auto caller = on_thread([&] {
    connect_from_afar();
    theirs.client.write_some(asio::buffer("x", 1));
  });
  run();
  caller.get();
  BOOST_TEST((!read.error && byte == 'x'));
}

BOOST_FIXTURE_TEST_CASE(a_polling_thread_answers_anothers_handshakes, SharedAdapter) {
  const Loopback theirs = on_thread([&] { return Loopback(near); }).get();
  auto caller = on_thread([&] { connect_from_afar(); });
  std::size_t available = 0;
  while (!is_ready(caller, 0s)) available += theirs.server.available();
  BOOST_CHECK_NO_THROW(caller.get());
  BOOST_TEST(available == 0U);
}

// More threads than engines. Each takes whichever request comes, and all use one thread's Buffer.
BOOST_FIXTURE_TEST_CASE(many_accept_from_one_listener, TwoAdapters) {
  constexpr std::size_t kThreads = 10;
  Listener listener(near);
  const Buffer inbox(near, kThreads);
  const Buffer outbox(far, kThreads);
  std::vector<std::future<Connection>> ends;
  for (std::size_t i = 0; i < kThreads; ++i) {
    outbox.bytes()[i] = static_cast<std::byte>(i + 1);
    ends.push_back(on_thread([&] {
      Connection server(near);
      listener.accept(server);
      server.receive(
          inbox.bytes().subspan(std::to_integer<std::size_t>(server.peer_data().at(0)) - 1, 1));
      return server;
    }));
    ends.push_back(on_thread([&, i] {
      Connection client(far);
      client.connect(listener.local_endpoint(), outbox.bytes().subspan(i, 1));
      client.send(outbox.bytes().subspan(i, 1));
      return client;
    }));
  }
  std::vector<Connection> open;
  for (auto& end : ends) open.push_back(end.get());
  BOOST_TEST(std::ranges::equal(inbox, outbox));
}

BOOST_FIXTURE_TEST_CASE(closing_an_acceptor_ends_the_streams_that_it_holds, SharedAdapter) {
  Loopback handed_out(near);
  BOOST_TEST(on_thread([&] { return carries(handed_out.client, handed_out.server, 1); }).get());
  Stream client(near);
  client.connect(acceptor.local_endpoint());
  acceptor.close();
  char byte = 0;
  error_code error;
  client.read_some(asio::buffer(&byte, 1), error);
  BOOST_TEST((error == asio::error::eof || error == asio::error::connection_reset), error.what());
}

BOOST_FIXTURE_TEST_CASE(a_handled_signal_does_not_end_a_blocking_call, TwoAdapters) {
  static std::atomic<int> handled;
  struct sigaction action {};
  struct sigaction before {};
  action.sa_handler = [](int) { ++handled; };
  BOOST_REQUIRE(::sigaction(SIGUSR1, &action, &before) == 0);
  Loopback pair(near);
  char byte = 0;
  error_code error;
  std::thread reader([&] { pair.server.read_some(asio::buffer(&byte, 1), error); });
  const auto deadline = std::chrono::steady_clock::now() + kThreadPatience;
  while (handled < 20 && std::chrono::steady_clock::now() < deadline) {
    ::pthread_kill(reader.native_handle(), SIGUSR1);
    std::this_thread::sleep_for(2ms);
  }
  pair.client.write_some(asio::buffer("x", 1));
  reader.join();
  ::sigaction(SIGUSR1, &before, nullptr);
  BOOST_TEST((!error && byte == 'x'), error.what());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace dapple::test
