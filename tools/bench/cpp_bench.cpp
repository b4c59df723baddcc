// Measures the C++ API beside raw DAT and beside Asio's TCP socket, between two pinned processes.
#include "cpp_bench.hpp"

#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <cstdio>
#include <dapple/datagram.hpp>
#include <dapple/stream.hpp>
#include <future>
#include <latch>
#include <string_view>
#include <vector>

#include "cpp_bench_echo.hpp"

namespace dapple::bench {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;

constexpr std::size_t kMessageSize = 64;
constexpr std::size_t kBlockSize = std::size_t{1} << 20;
constexpr unsigned kSecondsAllowed = 120;

// Takes the first or the last of the cores that the benchmark was started with.
void pin(bool first) {
  cpu_set_t allowed;
  if (::sched_getaffinity(::getppid(), sizeof allowed, &allowed) != 0) return;
  for (std::size_t i = 0; i < CPU_SETSIZE; ++i) {
    const std::size_t core = first ? i : CPU_SETSIZE - 1 - i;
    if (!CPU_ISSET(core, &allowed)) continue;
    CPU_ZERO(&allowed);
    CPU_SET(core, &allowed);
    ::sched_setaffinity(0, sizeof allowed, &allowed);
    return;
  }
}

double datagram_latency(const Side& side) {
  asio::io_context io;
  DatagramSocket socket(io);
  const Peer peer = socket.peers().insert(side.exchange(socket.address()));
  std::uint64_t message = 0;
  const asio::mutable_buffer buffer(&message, sizeof message);
  const double seconds = time_of(side, [&](std::size_t trips) {
    for (; trips != 0; --trips) {
      while (side.client && !socket.inject(buffer, peer)) {
      }
      while (!socket.try_receive(buffer)) {
      }
      while (!side.client && !socket.inject(buffer, peer)) {
      }
    }
  });
  return one_way_microseconds(side, seconds);
}

void join(const Side& side, asio::io_context& io, Stream& stream) {
  if (side.client) return stream.connect(side.exchange(Endpoint()));
  StreamAcceptor acceptor(io);
  (void)side.exchange(acceptor.local_endpoint());
  acceptor.accept(stream);
}

void join(const Side& side, asio::io_context& io, tcp::socket& socket) {
  const auto loopback = asio::ip::address_v4::loopback();
  if (side.client) {
    socket.connect({loopback, side.exchange(asio::ip::port_type{})});
  } else {
    tcp::acceptor acceptor(io, {loopback, 0});
    (void)side.exchange(acceptor.local_endpoint().port());
    acceptor.accept(socket);
  }
  socket.set_option(tcp::no_delay(true));
}

// Makes a number of transfers of one buffer, either all one way or by turns.
template <class Socket>
struct Transfers {
  void run_blocking() {
    for (; left != 0; --left, writing ^= by_turns) {
      writing ? asio::write(*socket, buffer) : asio::read(*socket, buffer);
    }
  }

  void operator()(const boost::system::error_code& error = {}, std::size_t /*size*/ = 0) {
    if (error) throw boost::system::system_error(error);
    if (left == 0) return;
    Transfers rest{socket, buffer, left - 1, writing != by_turns, by_turns};
    writing ? asio::async_write(*socket, buffer, rest) : asio::async_read(*socket, buffer, rest);
  }

  Socket* socket;
  asio::mutable_buffer buffer;
  std::size_t left;
  bool writing;
  bool by_turns;
};

enum class Style { blocking, async };

template <class Socket>
double stream_seconds(const Side& side, Style style, std::size_t size, bool by_turns) {
  asio::io_context io(1);
  Socket socket(io);
  join(side, io, socket);
  std::vector<char> data(size, 'x');
  return time_of(side, [&](std::size_t count) {
    Transfers<Socket> transfers{&socket, asio::buffer(data), by_turns ? 2 * count : count,
                                side.client, by_turns};
    if (style == Style::blocking) {
      transfers.run_blocking();
    } else {
      transfers();
      io.restart();
      io.run();
    }
    // The clock stops only once the reader has it all.
    Transfers<Socket>{&socket, asio::buffer(data, 1), by_turns ? 0U : 1U, !side.client, false}
        .run_blocking();
  });
}

template <class Socket, Style kStyle>
double stream_latency(const Side& side) {
  return one_way_microseconds(side, stream_seconds<Socket>(side, kStyle, kMessageSize, true));
}

template <class Socket, Style kStyle>
double stream_bandwidth(const Side& side) {
  const double gibibytes = static_cast<double>(side.count * kBlockSize) / (1 << 30);
  return gibibytes / stream_seconds<Socket>(side, kStyle, kBlockSize, false);
}

// Both ends of one stream, in the thread that calls it. Gives the seconds that its messages took.
double loopback_seconds(const Adapter& adapter, std::size_t count, std::latch& ready) {
  StreamAcceptor acceptor(adapter);
  Stream client(adapter);
  client.connect(acceptor.local_endpoint());
  Stream server = acceptor.accept();
  std::array<char, kMessageSize> message{};
  const auto exchange = [&](std::size_t messages) {
    for (std::size_t trips = messages / 2; trips != 0; --trips) {
      asio::write(client, asio::buffer(message));
      asio::read(server, asio::buffer(message));
      asio::write(server, asio::buffer(message));
      asio::read(client, asio::buffer(message));
    }
  };
  exchange(count / 10);
  ready.arrive_and_wait();
  const auto start = std::chrono::steady_clock::now();
  exchange(count);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Millions of messages a second, of all the threads on one adapter. It needs no second process.
template <int kThreads>
double thread_rate(const Side& side) {
  if (!side.client) return 0;
  asio::io_context io;
  const Adapter adapter(io);
  std::latch ready(kThreads);
  std::vector<std::future<double>> threads(kThreads);
  bool first = true;
  for (std::future<double>& thread : threads) {
    thread = std::async(std::launch::async, [&, first] {
      pin(first);
      return loopback_seconds(adapter, side.count, ready);
    });
    first = false;
  }
  double seconds = 0;
  for (std::future<double>& thread : threads) seconds = std::max(seconds, thread.get());
  return kThreads * static_cast<double>(side.count) / seconds / 1e6;
}

using Measurement = double (*)(const Side&);

struct Row {
  std::string_view name;
  Measurement ours;
  Measurement other;
  std::size_t count;
};

constexpr Row kRows[] = {
    {"datagram_latency_us", datagram_latency, raw_datagram_latency, 200'000},
    {"echo_round_trip_us", sparse_echo<DappleEcho, EchoFigure::round_trip>,
     sparse_echo<UdpEcho, EchoFigure::round_trip>, 300},
    {"echo_context_switches", sparse_echo<DappleEcho, EchoFigure::context_switches>,
     sparse_echo<UdpEcho, EchoFigure::context_switches>, 300},
    {"echo_system_calls", sparse_echo<DappleEcho, EchoFigure::system_calls>,
     sparse_echo<UdpEcho, EchoFigure::system_calls>, 300},
    {"stream_latency_us", stream_latency<Stream, Style::blocking>,
     stream_latency<tcp::socket, Style::blocking>, 20'000},
    {"stream_async_latency_us", stream_latency<Stream, Style::async>,
     stream_latency<tcp::socket, Style::async>, 20'000},
    {"stream_bandwidth_gib_s", stream_bandwidth<Stream, Style::blocking>,
     stream_bandwidth<tcp::socket, Style::blocking>, 1000},
    {"stream_async_bandwidth_gib_s", stream_bandwidth<Stream, Style::async>,
     stream_bandwidth<tcp::socket, Style::async>, 1000},
    {"thread_rate_m_s", thread_rate<2>, thread_rate<1>, 200'000},
};

[[noreturn]] void run_side(Measurement measurement, const Side& side, double& figure) {
  ::alarm(kSecondsAllowed);
  pin(side.client);
  try {
    const double result = measurement(side);
    if (side.client) figure = result;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cpp_bench: %s\n", error.what());
    ::_exit(1);
  }
  ::_exit(0);
}

double measure(Measurement measurement, std::size_t count) {
  static void* const shared =
      ::mmap(nullptr, sizeof(double), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  int ends[2];
  if (shared == MAP_FAILED || ::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) {
    throw std::runtime_error("cannot connect two processes");
  }
  double& figure = *static_cast<double*>(shared);
  for (const int end : {0, 1}) {
    if (::fork() != 0) continue;
    ::close(ends[1 - end]);
    run_side(measurement, {end == 0, ends[end], count}, figure);
  }
  for (const int end : ends) ::close(end);
  int succeeded = 0;
  for (int status = 0; ::wait(&status) > 0;) succeeded += status == 0 ? 1 : 0;
  if (succeeded != 2) throw std::runtime_error("a measurement failed");
  return figure;
}

double median(std::vector<double> figures) {
  std::ranges::sort(figures);
  return figures[figures.size() / 2];
}

void report(const Row& row, bool quick, bool once) {
  const std::size_t count = quick ? row.count / 100 : row.count;
  std::vector<double> ours;
  std::vector<double> other;
  for (int round = 0; round < (quick || once ? 1 : 7); ++round) {
    ours.push_back(measure(row.ours, count));
    other.push_back(measure(row.other, count));
    if (std::isnan(ours.back())) {
      std::fprintf(stderr, "cpp_bench: %s needs ptrace, which is forbidden\n", row.name.data());
      return;
    }
  }
  std::printf("%s %.4g %.4g\n", row.name.data(), median(ours), median(other));
  std::fflush(stdout);
}

constexpr const char* kUsage = R"(usage: cpp_bench [--quick | --once] [PREFIX]

Prints `name ours other` for each row whose name starts with PREFIX: the medians of seven rounds
in which the two take turns. The other is raw DAT for datagrams (8 bytes, polling), and Asio's TCP
socket on loopback for streams (64-byte messages, 1 MiB blocks). Latency is one way.
The echo rows set an asynchronous server, with a request every millisecond, beside one on Asio's
UDP socket: the median round trip, and what all the server's threads use for each request.
thread_rate sets two threads beside one, on one adapter; each drives both ends of its own stream.
--once makes one round, and --quick one a hundredth as long. DAPL_DEVICE chooses the device.
)";

int run(std::span<char*> arguments) {
  bool quick = false;
  bool once = false;
  std::string_view prefix;
  for (const std::string_view argument : arguments) {
    if (argument == "--help") return std::fputs(kUsage, stdout) < 0 ? 1 : 0;
    if (argument == "--quick") {
      quick = true;
    } else if (argument == "--once") {
      once = true;
    } else {
      prefix = argument;
    }
  }
  const auto chosen = [&](const Row& row) { return row.name.starts_with(prefix); };
  if (std::ranges::none_of(kRows, chosen)) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  for (const Row& row : kRows) {
    if (chosen(row)) report(row, quick, once);
  }
  return 0;
}

}  // namespace
}  // namespace dapple::bench

int main(int argc, char** argv) try {
  return dapple::bench::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "cpp_bench: %s\n", error.what());
  return 1;
}
