#include <array>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/strand.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/stream_traits.hpp>
#include <boost/beast/websocket/teardown.hpp>
#include <dapple/stream.hpp>
#include <fstream>
#include <future>
#include <thread>

#include "checksum.hpp"
#include "support.hpp"

namespace dapple::test {

static_assert(boost::beast::is_sync_stream<Stream>::value);
static_assert(boost::beast::is_async_stream<Stream>::value);

constexpr std::size_t kMiB = std::size_t{1} << 20;

struct Streams : TwoAdapters {
  Streams() {
    Outcome accepted;
    Outcome connected;
    acceptor.async_accept(server, accepted.handler());
    client.async_connect(acceptor.local_endpoint(), connected.handler());
    run();
    BOOST_REQUIRE_MESSAGE(!accepted.error, accepted.error.what());
    BOOST_REQUIRE_MESSAGE(!connected.error, connected.error.what());
  }

  StreamAcceptor acceptor{far};
  Stream server{far};
  Stream client{near};
};

inline void write_text(Stream& stream, std::string_view text) {
  asio::write(stream, asio::const_buffer(text.data(), text.size()));
}

// Reads until there is an error.
inline std::string read_all(Stream& stream, error_code& error) {
  std::string text;
  std::vector<char> piece(65536);
  do {
    text.append(piece.data(), stream.read_some(asio::buffer(piece), error));
  } while (!error);
  return text;
}

// As likely to be under 16 bytes as over 64 KiB.
inline std::size_t random_size(std::minstd_rand& random) {
  const std::size_t bound = std::size_t{2} << random() % 20;
  return 1 + random() % bound;
}

// Writes `total` bytes in pieces of random size, and then the end of the stream.
inline std::uint64_t pour(Stream& stream, std::size_t total, unsigned seed) {
  const std::vector<std::byte> source = random_bytes(2 * kMiB, seed);
  std::minstd_rand random(seed);
  Checksum checksum;
  while (total != 0) {
    const std::size_t offset = random() % kMiB;
    const auto piece = std::span(source).subspan(offset, std::min(total, random_size(random)));
    total -= asio::write(stream, asio::const_buffer(piece.data(), piece.size()));
    checksum.add(piece);
  }
  stream.shutdown(Stream::shutdown_send);
  return checksum.value();
}

// Reads asynchronously, in pieces of random size, until there is an error.
struct Drain {
  struct Handler {
    void operator()(const error_code& code, std::size_t size) const {
      drain->checksum.add(std::span(drain->piece).first(size));
      drain->total += size;
      drain->error = code;
      if (!code) drain->start();
    }
    Drain* drain;
  };

  void start() { stream.async_read_some(asio::buffer(piece, random_size(random)), Handler{this}); }

  Stream& stream;
  std::vector<std::byte> piece = std::vector<std::byte>(kMiB);
  std::minstd_rand random{7};
  Checksum checksum{};
  std::size_t total = 0;
  error_code error{};
};

inline std::size_t resident_bytes() {
  std::size_t size = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
}

BOOST_AUTO_TEST_SUITE(stream)

BOOST_FIXTURE_TEST_CASE(a_gibibyte_arrives_whole, Streams) {
  const std::size_t total = setting("DAPPLE_TEST_STREAM_MIB", 1024) * kMiB;
  auto written = std::async(std::launch::async, [&] { return pour(client, total, 1); });
  Drain drain{server};
  drain.start();
  io.restart();
  io.run();
  CHECK_ERROR(drain.error, asio::error::eof);
  BOOST_TEST(drain.total == total);
  BOOST_TEST(drain.checksum.value() == written.get());
}

// Blocking writers and asynchronous readers share both adapters, on four threads.
BOOST_FIXTURE_TEST_CASE(both_directions_flow_at_once, Streams) {
  constexpr std::size_t kTotal = 8 * kMiB;
  auto up = std::async(std::launch::async, [&] { return pour(client, kTotal, 2); });
  auto down = std::async(std::launch::async, [&] { return pour(server, kTotal, 3); });
  Drain at_server{server};
  Drain at_client{client};
  at_server.start();
  at_client.start();
  io.restart();
  std::jthread helper([&] { io.run(); });
  io.run();
  helper.join();
  BOOST_TEST(at_server.checksum.value() == up.get());
  BOOST_TEST(at_client.checksum.value() == down.get());
}

// Single bytes use up receives long before the rings fill. Each adapter has two blocked threads.
BOOST_FIXTURE_TEST_CASE(tiny_writes_both_ways_never_run_out_of_credit, Streams) {
  const std::string text = text_of(random_bytes(3000));
  const auto trickle = [&](Stream* stream) {
    for (const char& byte : text) write_text(*stream, {&byte, 1});
    stream->shutdown(Stream::shutdown_send);
  };
  auto up = std::async(std::launch::async, trickle, &client);
  auto down = std::async(std::launch::async, trickle, &server);
  error_code errors[2];
  auto at_server = std::async(std::launch::async, [&] { return read_all(server, errors[0]); });
  BOOST_TEST((read_all(client, errors[1]) == text));
  BOOST_TEST((at_server.get() == text));
}

BOOST_FIXTURE_TEST_CASE(a_slow_reader_holds_the_writer_back, Streams) {
  const std::vector<std::byte> source = random_bytes(kMiB);
  const std::vector<asio::const_buffer> lots(64, asio::buffer(source));
  const std::size_t before = resident_bytes();
  Outcome written;
  asio::async_write(client, lots, written.handler());

  std::vector<std::byte> piece(kMiB / 4);
  constexpr std::size_t kPieces = 8;
  for (std::size_t i = 0; i < kPieces; ++i) {
    for (int naps = 0; naps == 0 || server.available() < piece.size(); ++naps) {
      BOOST_REQUIRE(naps < 1000);
      run_briefly();
    }
    asio::read(server, asio::buffer(piece));
    BOOST_REQUIRE(std::equal(piece.begin(), piece.end(), &source[i % 4 * piece.size()]));
  }
  BOOST_TEST(written.calls == 0);
  BOOST_TEST(resident_bytes() < before + 24 * kMiB);  // room for a sanitizer's own needs

  written.signal.emit(asio::cancellation_type::partial);
  run();
  CHECK_ERROR(written.error, asio::error::operation_aborted);
  BOOST_TEST(written.value <= kPieces * piece.size() + kMiB / 2);
  client.close();
  error_code error;
  BOOST_TEST(kPieces * piece.size() + read_all(server, error).size() == written.value);
}

BOOST_FIXTURE_TEST_CASE(half_close_leaves_the_other_direction_open, Streams) {
  write_text(client, "question");
  client.shutdown(Stream::shutdown_send);
  error_code error;
  BOOST_TEST(read_all(server, error) == "question");
  CHECK_ERROR(error, asio::error::eof);
  client.write_some(asio::buffer("more"), error);
  CHECK_ERROR(error, asio::error::broken_pipe);

  auto written = std::async(std::launch::async, [&] { return pour(server, 2 * kMiB, 4); });
  Checksum checksum;
  checksum.add(bytes_of(read_all(client, error)));
  BOOST_TEST(checksum.value() == written.get());
}

BOOST_FIXTURE_TEST_CASE(scatters_and_gathers_and_empty_buffers_do_not_wait, Streams) {
  BOOST_TEST(server.read_some(asio::mutable_buffer()) == 0U);
  BOOST_TEST(client.write_some(asio::const_buffer()) == 0U);
  const std::array<asio::const_buffer, 3> pieces{{{"ab", 2}, {}, {"cde", 3}}};
  BOOST_TEST(client.write_some(pieces) == 5U);
  std::string head(1, '.');
  std::string tail(5, '.');
  BOOST_TEST(server.read_some(std::array{asio::buffer(head), asio::buffer(tail)}) == 5U);
  BOOST_TEST(head + tail == "abcde.");
}

BOOST_FIXTURE_TEST_CASE(handlers_run_later_and_on_their_own_executor, Streams) {
  asio::io_context other;
  const auto strand = asio::make_strand(other);
  int calls = 0;
  auto handler = asio::bind_executor(strand, [&](const error_code& error, std::size_t) {
    BOOST_TEST((!error && strand.running_in_this_thread()));
    ++calls;
  });
  char byte = 0;
  server.async_read_some(asio::buffer(&byte, 1), handler);
  other.poll();
  BOOST_TEST(!other.stopped());  // the waiting read is work for it
  client.async_write_some(asio::buffer("x", 1), handler);
  run();
  BOOST_TEST(calls == 0);
  other.run();
  BOOST_TEST(calls == 2);
}

BOOST_FIXTURE_TEST_CASE(a_cancelled_read_loses_no_byte, Streams) {
  char text[8] = {};
  Outcome by_slot;
  Outcome by_call;
  server.async_read_some(asio::buffer(text), by_slot.handler());
  run_briefly();
  by_slot.signal.emit(asio::cancellation_type::total);
  run();
  CHECK_ERROR(by_slot.error, asio::error::operation_aborted);

  server.async_read_some(asio::buffer(text), by_call.handler());
  by_slot.signal.emit(asio::cancellation_type::all);  // too late: it must not touch the new read
  run_briefly();
  BOOST_TEST(by_call.calls == 0);
  server.cancel();
  write_text(client, "kept");
  run();
  CHECK_ERROR(by_call.error, asio::error::operation_aborted);
  BOOST_TEST(server.read_some(asio::buffer(text)) == 4U);
}

BOOST_FIXTURE_TEST_CASE(a_waiting_read_uses_no_processor_and_wakes, Streams) {
  char byte = 0;
  Outcome read;
  server.async_read_some(asio::buffer(&byte, 1), read.handler());
  run_briefly();
  BOOST_TEST(io.run_for(200ms) <= 2U);
  write_text(client, "x");
  run();
  BOOST_TEST(byte == 'x');
}

BOOST_FIXTURE_TEST_CASE(closing_wakes_a_blocked_thread, Streams) {
  error_code error;
  std::jthread reader([&] { read_all(server, error); });
  std::this_thread::sleep_for(100ms);
  boost::beast::close_socket(server);
  reader.join();
  BOOST_TEST((error == asio::error::operation_aborted || error == asio::error::bad_descriptor));
}

// The blocked thread is the one that sees the event for the asynchronous read.
BOOST_FIXTURE_TEST_CASE(a_blocked_thread_does_not_keep_run_from_returning, Streams) {
  char byte = 0;
  Outcome read;
  server.async_read_some(asio::buffer(&byte, 1), read.handler());
  error_code error;
  const std::jthread blocked([&] { acceptor.accept(error); });
  run_briefly();
  write_text(client, "x");
  io.run_for(60s);
  BOOST_TEST((io.stopped() && byte == 'x'));
  acceptor.close();
}

BOOST_FIXTURE_TEST_CASE(accepts_and_connects_can_be_cancelled, TwoAdapters) {
  StreamAcceptor acceptor(far);
  Outcome<Stream> accepted;
  acceptor.async_accept(accepted.handler());
  run_briefly();
  accepted.signal.emit(asio::cancellation_type::total);
  run();
  CHECK_ERROR(accepted.error, asio::error::operation_aborted);

  Stream client(near);
  Outcome connected;
  client.async_connect(acceptor.local_endpoint(), connected.handler());
  connected.signal.emit(asio::cancellation_type::terminal);
  run();
  CHECK_ERROR(connected.error, asio::error::operation_aborted);

  acceptor.async_accept(asio::make_strand(io), accepted.handler());
  client.async_connect(acceptor.local_endpoint(), connected.handler());
  run();
  write_text(client, "second try");
  using boost::beast::websocket::teardown;
  error_code error;
  teardown(boost::beast::role_type::client, client, error);
  BOOST_TEST(read_all(accepted.value, error) == "second try");
}

BOOST_AUTO_TEST_CASE(more_clients_than_the_backlog_are_all_accepted) {
  asio::io_context io;
  StreamAcceptor acceptor(io);
  std::vector<Stream> clients;
  std::array<Outcome<>, 36> connected;
  for (auto& outcome : connected) {
    clients.emplace_back(io).async_connect(acceptor.local_endpoint(), outcome.handler());
  }
  Stream server(io);
  for (std::size_t i = 0; i < clients.size(); ++i) {
    acceptor.accept(server);
    Stream session(std::move(server));
    write_text(session, "hi");
  }
  io.run();
  for (Stream& client : clients) {
    error_code error;
    BOOST_TEST(read_all(client, error) == "hi");
    CHECK_ERROR(error, asio::error::eof);
  }
}

BOOST_FIXTURE_TEST_CASE(peers_that_are_not_streams_are_refused, TwoAdapters) {
  StreamAcceptor acceptor(near);
  Connection connection(near);
  error_code error;
  connection.connect(acceptor.local_endpoint(), bytes_of("GET / HTTP/1.1\r\n\r\n"), error);
  CHECK_ERROR(error, asio::error::connection_refused);

  Listener listener(near);
  Outcome accepted;
  listener.async_accept(connection, accepted.handler());
  Stream stream(near);
  stream.read_some(asio::buffer(&accepted.value, 1), error);
  CHECK_ERROR(error, asio::error::not_connected);
  stream.connect(listener.local_endpoint(), error);
  CHECK_ERROR(error, errc::protocol_error);
  run();
}

BOOST_AUTO_TEST_CASE(what_was_written_outlives_the_writers_process, *needs_fork()) {
  const std::string text = text_of(random_bytes(kMiB / 2));
  Child child([&](const Child::Announce& announce) {
    asio::io_context io;
    StreamAcceptor acceptor(io);
    announce(acceptor.local_endpoint());
    Stream stream = acceptor.accept();
    write_text(stream, text);
  });
  asio::io_context io;
  Stream stream(io);
  stream.connect(child.endpoint());
  BOOST_TEST(child.wait() == 0);
  error_code error;
  BOOST_TEST((read_all(stream, error) == text));
  CHECK_ERROR(error, asio::error::eof);
}

BOOST_AUTO_TEST_CASE(a_killed_peer_is_a_reset_and_never_an_end_of_file, *needs_fork()) {
  Child child([](const Child::Announce& announce) {
    asio::io_context io;
    StreamAcceptor acceptor(io);
    announce(acceptor.local_endpoint());
    Stream stream = acceptor.accept();
    write_text(stream, "last words");
    ::pause();
  });
  asio::io_context io;
  Stream stream(io);
  stream.connect(child.endpoint());
  char first = 0;
  stream.read_some(asio::buffer(&first, 1));
  const std::vector<std::byte> source(kMiB);
  Outcome written;
  asio::async_write(stream, std::vector<asio::const_buffer>{asio::buffer(source)},
                    written.handler());
  io.run_for(500ms);
  BOOST_TEST(written.calls == 0);

  child.kill();
  io.run_for(60s);
  BOOST_TEST(written.error.failed());
  error_code error;
  BOOST_TEST(read_all(stream, error) == "ast words");
  CHECK_ERROR(error, asio::error::connection_reset);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace dapple::test
