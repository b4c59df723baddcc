#include <algorithm>
#include <array>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/use_future.hpp>
#include <cstring>
#include <deque>
#include <numeric>
#include <thread>

#include "support.hpp"

namespace dapple::test {

static_assert(!std::is_copy_constructible_v<Adapter> && !std::is_copy_constructible_v<Buffer> &&
              !std::is_copy_constructible_v<Listener> && !std::is_copy_constructible_v<Connection>);

struct Connected : TwoAdapters {
  Connected() {
    open_to_peers(remote.data(), remote.size());
    connect();
  }

  void connect() {
    Outcome accepted;
    Outcome connected;
    listener.async_accept(server, bytes_of("welcome"), accepted.handler());
    client.async_connect(listener.local_endpoint(), bytes_of("hello"), connected.handler());
    run();
    BOOST_REQUIRE_MESSAGE(!accepted.error, accepted.error.what());
    BOOST_REQUIRE_MESSAGE(!connected.error, connected.error.what());
  }

  Listener listener{far};
  Connection server{far};
  Connection client{near};
  Buffer local{near, 4096};
  Buffer remote{far, 4096, Access::remote_read | Access::remote_write};
};

BOOST_AUTO_TEST_SUITE(connection)

BOOST_FIXTURE_TEST_CASE(private_data_crosses_both_ways, Connected) {
  BOOST_TEST(text_of(server.peer_data()) == "hello");
  BOOST_TEST(text_of(client.peer_data()) == "welcome");
  BOOST_TEST((client.remote_endpoint() == listener.local_endpoint()));
  BOOST_TEST(client.is_open());
}

BOOST_FIXTURE_TEST_CASE(more_messages_than_the_queues_hold_arrive_in_order, Connected) {
  constexpr std::size_t kCount = 500;
  std::ranges::copy(random_bytes(local.size()), local.begin());
  std::deque<Outcome<>> received(kCount);
  std::deque<Outcome<>> sent(kCount);
  for (std::size_t i = 0; i < kCount; ++i) {
    client.async_send(local.bytes().subspan(8 * i, i % 9), sent[i].handler());
  }
  run_briefly();  // sends wait for their receives
  for (std::size_t i = 0; i < kCount; ++i) {
    server.async_receive(remote.bytes().subspan(8 * i, 8), received[i].handler());
  }
  run();
  for (std::size_t i = 0; i < kCount; ++i) {
    BOOST_REQUIRE(!sent[i].error && !received[i].error);
    BOOST_REQUIRE(sent[i].value == i % 9 && received[i].value == i % 9);
    BOOST_REQUIRE(std::memcmp(local.data() + 8 * i, remote.data() + 8 * i, i % 9) == 0);
  }
}

// One turn finds two messages and posts their handlers, and the next finds the third alone.
BOOST_FIXTURE_TEST_CASE(a_lone_handler_does_not_overtake_those_that_are_posted, Connected) {
  std::string order;
  for (const char name : {'a', 'b', 'c'}) {
    server.async_receive(remote.bytes().first(8), [&order, name](error_code error, std::size_t) {
      order += error ? '!' : name;
    });
  }
  client.send(local.bytes().first(8));
  client.send(local.bytes().first(8));
  io.restart();
  io.run_one_for(60s);
  client.send(local.bytes().first(8));
  run();
  BOOST_TEST(order == "abc");
}

BOOST_FIXTURE_TEST_CASE(more_writes_than_the_queue_holds_wait_their_turn, Connected) {
  std::ranges::copy(random_bytes(local.size()), local.begin());
  std::deque<Outcome<>> written(512);
  for (std::size_t i = 0; i < written.size(); ++i) {
    client.async_write(local.bytes().subspan(8 * i, 8), remote.remote().subspan(8 * i),
                       written[i].handler());
  }
  run();
  BOOST_TEST(std::ranges::all_of(written, [](const auto& one) { return one.value == 8; }));
  const Buffer back(near, local.size());
  client.read(back, remote.remote());
  BOOST_TEST(std::ranges::equal(back, local));
}

BOOST_FIXTURE_TEST_CASE(blocking_write_and_read_use_the_callers_memory, Connected) {
  std::vector<std::byte> own = random_bytes(200);
  const Buffer registered(near, own);
  BOOST_TEST(client.write(std::span(own).first(100), remote.remote().subspan(7)) == 100U);
  BOOST_TEST(client.read(std::span(own).last(100), remote.remote().subspan(7, 100)) == 100U);
  BOOST_TEST(std::memcmp(own.data(), own.data() + 100, 100) == 0);
  BOOST_TEST(std::memcmp(own.data(), remote.data() + 7, 100) == 0);
}

BOOST_FIXTURE_TEST_CASE(atomics_give_the_old_value_or_say_they_are_absent, Connected) {
  error_code error;
  if (!has(DAT_IB_ATTR_FETCH_AND_ADD)) {
    client.fetch_add(remote.remote(), 1, error);
    CHECK_ERROR(error, errc::operation_not_supported);
    return;
  }
  const Buffer word(far, 16, Access::remote_atomic);
  std::deque<Outcome<std::uint64_t>> sums(300);
  for (auto& sum : sums) client.async_fetch_add(word.remote(), 2, sum.handler());
  run();
  for (std::size_t i = 0; i < sums.size(); ++i) BOOST_REQUIRE_EQUAL(sums[i].value, 2 * i);
  BOOST_TEST(client.compare_swap(word.remote(), 1, 7) == 600U);
  BOOST_TEST(client.compare_swap(word.remote(), 600, 7) == 600U);
  BOOST_TEST(client.fetch_add(word.remote(), 0) == 7U);
  client.fetch_add(word.remote().subspan(4), 1, error);
  CHECK_ERROR(error, asio::error::invalid_argument);
}

BOOST_FIXTURE_TEST_CASE(bad_spans_are_refused_and_the_connection_lives, Connected) {
  error_code error;
  std::array<std::byte, 8> unregistered{};
  client.send(unregistered, error);
  CHECK_ERROR(error, Errc::not_registered);
  client.send(remote, error);
  CHECK_ERROR(error, Errc::not_registered);
  client.write(local, remote.remote().subspan(1), error);
  CHECK_ERROR(error, asio::error::message_size);
  BOOST_CHECK_THROW(client.send(unregistered), boost::system::system_error);
  BOOST_CHECK_THROW((void)remote.remote().subspan(4090, 7), std::out_of_range);
  BOOST_TEST(client.write(local, remote.remote(), error) == local.size());
  BOOST_TEST(!error);
}

BOOST_FIXTURE_TEST_CASE(memory_without_the_right_is_not_read, Connected) {
  const Buffer secret(far, 64, Access::remote_write);
  std::ranges::fill(secret, std::byte{1});
  error_code error;
  client.read(local.bytes().first(64), secret.remote(), error);
  // iWARP reports no more than that the connection was ended.
  BOOST_TEST((error == errc::permission_denied ||
              (error && near.attribute(DAPPLE_ATTR_TRANSPORT) == "iwarp")));
  BOOST_TEST((local.data()[0] == std::byte{0}));
}

BOOST_FIXTURE_TEST_CASE(failures_to_connect_name_their_cause, TwoAdapters) {
  Listener listener(far);
  const Endpoint where = listener.local_endpoint();
  BOOST_CHECK_EXCEPTION(Listener(near, where.qualifier()), boost::system::system_error,
                        [](const auto& e) { return e.code() == errc::address_in_use; });
  Connection client(near);
  const Buffer buffer(near, 8);
  error_code error;
  client.send(buffer, error);
  CHECK_ERROR(error, asio::error::not_connected);
  client.connect(where, random_bytes(257), error);
  CHECK_ERROR(error, asio::error::message_size);
  listener.accept(client, error);
  CHECK_ERROR(error, asio::error::invalid_argument);

  listener.close();
  Outcome early;
  client.async_receive(buffer, early.handler());
  client.connect(where, error);
  CHECK_ERROR(error, asio::error::connection_refused);
  run();
  CHECK_ERROR(early.error, asio::error::connection_refused);
  BOOST_TEST(!client.is_open());
}

BOOST_FIXTURE_TEST_CASE(closing_ends_both_sides_and_they_connect_again, Connected) {
  Outcome ours;
  Outcome theirs;
  client.async_receive(local, ours.handler());
  server.async_receive(remote, theirs.handler());
  run_briefly();
  client.close();
  BOOST_TEST(ours.calls == 0);
  run();
  CHECK_ERROR(ours.error, asio::error::operation_aborted);
  CHECK_ERROR(theirs.error, asio::error::connection_reset);
  server.close();
  connect();
  BOOST_TEST(client.write(local, remote.remote()) == local.size());
}

BOOST_FIXTURE_TEST_CASE(only_terminal_cancellation_ends_a_posted_send, Connected) {
  client.write(local, remote.remote());
  Outcome sent;
  client.async_send(local, sent.handler());
  sent.signal.emit(asio::cancellation_type::total);
  run_briefly();
  BOOST_TEST(sent.calls == 0);
  sent.signal.emit(asio::cancellation_type::terminal);
  run();
  CHECK_ERROR(sent.error, asio::error::operation_aborted);
  BOOST_TEST(!client.is_open());
}

BOOST_FIXTURE_TEST_CASE(cancelled_receives_lose_no_message_and_touch_no_memory, Connected) {
  constexpr std::size_t kSize = 100'000;
  const Buffer inbox(near, 3 * kSize);
  const Buffer outbox(far, kSize);
  std::array<Outcome<>, 3> received;
  for (std::size_t i = 0; i < 2; ++i) {
    client.async_receive(inbox.bytes().subspan(i * kSize, kSize), received[i].handler());
  }
  // With no signal of its own it would land in place, were it not behind the others.
  client.async_receive(inbox.bytes().last(kSize), Outcome<>::Handler{&received[2]});
  received[0].signal.emit(asio::cancellation_type::terminal);
  for (std::size_t i = 1; i <= 3; ++i) {
    std::ranges::fill(outbox, static_cast<std::byte>(i));
    server.send(outbox.bytes().first(kSize - i));
  }
  run();
  CHECK_ERROR(received[0].error, asio::error::operation_aborted);
  for (std::size_t i = 0; i < 3; ++i) {
    BOOST_TEST(received[i].value == (i == 0 ? 0 : kSize - i));
    BOOST_TEST(std::to_integer<std::size_t>(inbox.data()[i * kSize]) == i);
  }

  // The third is kept, though the connection ends.
  server.close();
  client.wait_for_disconnect();
  BOOST_TEST(client.receive(inbox) == kSize - 3);
  BOOST_TEST((inbox.data()[0] == std::byte{3}));
}

BOOST_FIXTURE_TEST_CASE(a_receive_times_out_and_the_connection_lives, Connected) {
  error_code error;
  for (const auto timeout : {0ms, 5ms}) {
    client.receive(local.bytes().first(8), timeout, error);
    CHECK_ERROR(error, asio::error::timed_out);
  }
  Outcome cancelled;
  client.async_receive(local, Outcome<>::Handler{&cancelled});
  client.cancel();

  std::vector<std::size_t> winners;
  const auto race = [&](std::chrono::milliseconds limit) -> asio::awaitable<void> {
    using namespace asio::experimental::awaitable_operators;
    asio::steady_timer timer(io, limit);
    const auto result = co_await (client.async_receive(local, asio::use_awaitable) ||
                                  timer.async_wait(asio::use_awaitable));
    winners.push_back(result.index());
  };
  asio::co_spawn(io, race(5ms), asio::detached);
  run();
  CHECK_ERROR(cancelled.error, asio::error::operation_aborted);
  BOOST_TEST(client.is_open());

  std::ranges::copy(random_bytes(remote.size()), remote.begin());
  server.send(remote);
  asio::co_spawn(io, race(60s), asio::detached);
  run();
  BOOST_TEST((winners == std::vector<std::size_t>{1, 0}));
  BOOST_TEST(std::ranges::equal(local, remote));
}

BOOST_FIXTURE_TEST_CASE(a_message_too_long_for_its_receive_ends_the_connection, Connected) {
  Outcome sent;
  server.async_send(remote.bytes().first(9), sent.handler());
  run_briefly();
  error_code error;
  client.receive(local.bytes().first(8), error);
  CHECK_ERROR(error, errc::message_size);
  server.wait_for_disconnect(60s);
  run();
}

BOOST_FIXTURE_TEST_CASE(immediate_data_comes_with_sends_and_writes_which_are_counted, Connected) {
  std::ranges::copy(random_bytes(local.size()), local.begin());
  const Buffer inbox(far, 16);
  std::array<Outcome<Message>, 3> received;
  for (auto& one : received) server.async_receive_message(inbox, one.handler());
  Outcome written;
  client.async_write(local.bytes().first(100), remote.remote(), 0xfedc'ba98, written.handler());
  client.send(local.bytes().first(5), 0);
  client.send(local.bytes().first(6));
  run();
  BOOST_TEST(written.value == 100U);
  BOOST_TEST(std::memcmp(local.data(), remote.data(), 100) == 0);
  const auto is = [](const Message& got, std::size_t size, std::size_t length,
                     std::optional<std::uint32_t> immediate) {
    return got.size == size && got.written == length && got.immediate == immediate;
  };
  BOOST_TEST(is(received[0].value, 0, 100, 0xfedc'ba98));
  BOOST_TEST(is(received[1].value, 5, 0, 0));
  BOOST_TEST(is(received[2].value, 6, 0, std::nullopt));

  client.read(local.bytes().first(7), remote.remote());
  const ConnectionCounters ours = client.counters();
  BOOST_TEST((ours.sends == 2 && ours.bytes_sent == 11 && ours.receives == 0));
  BOOST_TEST((ours.writes == 1 && ours.bytes_written == 100));
  BOOST_TEST((ours.reads == 1 && ours.bytes_read == 7));
  BOOST_TEST((server.counters().receives == 3 && server.counters().bytes_received == 11));
}

BOOST_FIXTURE_TEST_CASE(a_disconnect_can_be_awaited_or_seen, Connected) {
  DAT_EP_PARAM parameters{};
  BOOST_TEST(dat_ep_query(client.native_handle(), DAT_EP_FIELD_ALL, &parameters) == DAT_SUCCESS);
  BOOST_TEST(parameters.ep_state == DAT_EP_STATE_CONNECTED);
  BOOST_TEST((client.link().kind == LinkInfo::Kind::verbs) ==
             (near.attribute(DAPPLE_ATTR_TRANSPORT) != "soft"));
  error_code error;
  client.wait_for_disconnect(1ms, error);
  CHECK_ERROR(error, asio::error::timed_out);
  Connection(near).wait_for_disconnect(error);
  CHECK_ERROR(error, asio::error::not_connected);

  Outcome ended;
  client.async_wait_for_disconnect(ended.handler());
  client.write(local, remote.remote());
  run_briefly();
  BOOST_TEST(ended.calls == 0);
  server.close();
  run();
  BOOST_TEST((ended.calls == 1 && !ended.error && !client.is_open()));
  BOOST_TEST(server.native_handle() == nullptr);

  connect();
  server.close();
  await([&] { return !client.is_open(); });
}

BOOST_FIXTURE_TEST_CASE(a_request_can_be_inspected_and_then_rejected_or_accepted, TwoAdapters) {
  Listener listener(far);
  Connection client(near);
  Connection server;
  error_code error;
  BOOST_TEST(!listener.next_request(1ms, error));
  CHECK_ERROR(error, asio::error::timed_out);
  for (const std::string_view answer : {"full", "", "welcome"}) {
    Outcome connected;
    Outcome<ConnectionRequest> asked;
    client.async_connect(listener.local_endpoint(), bytes_of("token"), connected.handler());
    listener.async_next_request(asked.handler());
    run_until([&] { return asked.calls == 1; });
    ConnectionRequest& request = asked.value;
    BOOST_TEST(text_of(request.data()) == "token");
    BOOST_TEST((request.remote_endpoint().address() == near.address()));
    request.reject(random_bytes(257), error);
    CHECK_ERROR(error, asio::error::message_size);
    if (answer == "welcome") {
      request.accept(server, bytes_of(answer));
    } else if (answer == "full") {
      request.reject(bytes_of(answer));
    } else {
      request = {};
    }
    BOOST_TEST(!request);
    run();
    CHECK_ERROR(connected.error,
                answer == "welcome" ? error_code() : asio::error::connection_refused);
    BOOST_TEST(text_of(client.peer_data()) == answer);
  }
  BOOST_TEST((client.is_open() && server.is_open()));
}

BOOST_FIXTURE_TEST_CASE(a_receive_whose_buffer_goes_before_the_connect_fails_alone, Connected) {
  Outcome kept;
  Outcome lost;
  Outcome accepted;
  Outcome connected;
  Outcome sent;
  Connection early(far);
  Connection other(near);
  early.async_receive(remote, kept.handler());
  {
    Buffer brief(far, 64);
    early.async_receive(brief, lost.handler());
  }
  listener.async_accept(early, accepted.handler());
  other.async_connect(listener.local_endpoint(), connected.handler());
  other.async_send(local.bytes().first(5), sent.handler());
  run();
  BOOST_TEST((!kept.error && kept.value == 5));
  BOOST_TEST(lost.error.failed());
}

BOOST_FIXTURE_TEST_CASE(a_refused_transfer_completes_in_its_turn, Connected) {
  std::array<std::byte, 8> unregistered{};
  Outcome first;
  Outcome second;
  Outcome received;
  client.async_send(local, first.handler());
  client.async_send(unregistered, second.handler());
  run_briefly();
  BOOST_TEST(second.calls == 0);
  server.async_receive(remote, received.handler());
  run();
  BOOST_TEST(!first.error);
  CHECK_ERROR(second.error, Errc::not_registered);
}

// The sanitizers lose track of a stack that pthread_cancel unwinds.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
BOOST_FIXTURE_TEST_CASE(cancelling_a_blocked_thread_closes_only_its_connection, Connected) {
  std::thread blocked([this] { client.receive(local); });
  pthread_cancel(blocked.native_handle());
  blocked.join();
  BOOST_TEST(!client.is_open());
  server.close();
  connect();
  BOOST_TEST(client.write(local, remote.remote()) == local.size());
}
#endif

BOOST_FIXTURE_TEST_CASE(futures_and_deferred_are_tokens, Connected) {
  auto later = client.async_write(local, remote.remote(), asio::deferred);
  BOOST_TEST(io.poll() == 0U);
  std::future<std::size_t> written = std::move(later)(asio::use_future);
  run();
  BOOST_TEST(written.get() == local.size());
}

BOOST_AUTO_TEST_CASE(a_killed_peer_resets_the_connection, *needs_fork()) {
  Child child([](const Child::Announce& announce) {
    asio::io_context io;
    Listener listener(io);
    announce(listener.local_endpoint());
    Connection connection;
    listener.accept(connection);
    ::pause();
  });
  asio::io_context io;
  Connection connection(io);
  const Buffer buffer(io, 8);
  connection.connect(child.endpoint());
  child.kill();
  error_code error;
  connection.receive(buffer, error);
  CHECK_ERROR(error, asio::error::connection_reset);
}

// The handler owns a counter, so a leak or a second destruction shows.
BOOST_AUTO_TEST_CASE(objects_and_their_context_may_be_destroyed_in_any_order) {
  std::array<std::size_t, 6> order{};
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random(1);
  for (std::size_t round = 0; round < 18; ++round) {
    auto io = std::make_shared<asio::io_context>();
    auto adapter = std::make_shared<Adapter>(*io);
    auto buffer = std::make_shared<Buffer>(*adapter, 64, Access::remote_write);
    auto listener = std::make_shared<Listener>(*adapter);
    auto server = std::make_shared<Connection>(*adapter);
    auto client = std::make_shared<Connection>(*adapter);
    auto counter = std::make_shared<int>();
    {
      const auto handler = [counter](const error_code&, std::size_t = 0) { ++*counter; };
      listener->async_accept(*server, handler);
      client->connect(listener->local_endpoint());
      server->async_receive(*buffer, handler);
      client->async_receive(*buffer, handler);
    }
    if (round % 2 == 0) io->run_for(2ms);

    std::array<std::shared_ptr<void>, 6> objects{std::move(io),     std::move(adapter),
                                                 std::move(buffer), std::move(listener),
                                                 std::move(server), std::move(client)};
    std::ranges::shuffle(order, random);
    objects[round / 3].reset();  // each goes first in turn
    for (const std::size_t next : order) objects[next].reset();
    BOOST_TEST(counter.use_count() == 1);
  }
}

BOOST_FIXTURE_TEST_CASE(exceptions_say_what_failed_and_why, TwoAdapters) {
  const auto text = [](const std::function<void()>& action) -> std::string {
    try {
      action();
    } catch (const boost::system::system_error& failure) {
      return failure.what();
    }
    return "no exception";
  };
  Listener listener(far);
  const Endpoint where = listener.local_endpoint();
  BOOST_TEST(listener.tcp_port() == where.qualifier() + 1000);
  BOOST_TEST(text([&] { const Listener second(near, where.qualifier()); })
                 .starts_with("cannot listen on qualifier " + std::to_string(where.qualifier()) +
                              ": something else listens"));
  listener.close();
  BOOST_TEST(text([&] { Connection(near).connect(where); }) ==
             "cannot connect to " + to_string(where) + ": nobody listens there, or it refused");

  // These are the provider's words.
  const std::string unmapped =
      text([&] { const Buffer buffer(near, std::span(reinterpret_cast<std::byte*>(4096), 4096)); });
  BOOST_TEST((unmapped.starts_with("cannot register memory: ") &&
              unmapped.find("DAT_") == std::string::npos),
             unmapped);
}

BOOST_AUTO_TEST_CASE(error_codes_have_words) {
  BOOST_TEST(error_code(Errc::unknown_peer).message() == "the peer is not in the address table");
  const error_code in_use(static_cast<int>(DAT_CLASS_ERROR | DAT_RETURN{DAT_CONN_QUAL_IN_USE}),
                          dat_category());
  BOOST_TEST(in_use.message() ==
             "something else listens on that qualifier or its TCP port (DAT_CONN_QUAL_IN_USE)");
  CHECK_ERROR(error_code(DAT_DTO_ERR_LOCAL_LENGTH, transfer_category()), errc::message_size);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace dapple::test
