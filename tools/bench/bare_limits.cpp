// What the machine allows with no library in the way. scripts/bench prints it beside each row.

#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <atomic>
#include <boost/align/aligned_allocator.hpp>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <system_error>

#include "cli/child.hpp"
#include "cli/text.hpp"
#include "net/socket.hpp"
#include "perf/pinning.hpp"
#include "perf/samples.hpp"

namespace dapple::tool {
namespace {

constexpr unsigned kSecondsOfGrace = 30;

struct Setup {
  std::size_t size;
  Seconds time;
  unsigned peer_cpu;
};

// Whole pages, as in dapple perf: some processors copy slowly between buffers that are askew.
using Buffer = std::vector<char, boost::alignment::aligned_allocator<char, 4096>>;

// Repeats a step for the time given, and prints the median and mean of its `legs` equal parts.
template <typename Step>
void time_steps(const Setup& setup, double legs, Step step) {
  Samples samples;
  const auto warm = std::chrono::steady_clock::now() + setup.time / 4;
  while (std::chrono::steady_clock::now() < warm) step();

  const double tick = samples.seconds_per_tick();
  const std::uint64_t start = ticks();
  const std::uint64_t end = start + static_cast<std::uint64_t>(setup.time.count() / tick);
  std::uint64_t before = start;
  double count = 0;
  do {
    step();
    const std::uint64_t after = ticks();
    samples.add(after - before);
    before = after;
    ++count;
  } while (before < end);

  const double microseconds = samples.seconds_per_tick() * 1e6 / legs;
  std::cout << static_cast<double>(samples.percentile(0.5)) * microseconds << ' '
            << static_cast<double>(before - start) / count * microseconds << '\n';
}

// A process that repeats a step on the other CPU until its owner ends it.
template <typename Step>
Child repeating_peer(const Setup& setup, Step step) {
  return Child([&]() -> int {
    pin_to_cpu(setup.peer_cpu);
    for (;;) step();
  });
}

// One line each way, as a ring for each direction has.
void cache_line(const Setup& setup) {
  struct Lines {
    alignas(128) std::atomic<std::uint64_t> out;
    alignas(128) std::atomic<std::uint64_t> back;
  };
  void* memory =
      mmap(nullptr, sizeof(Lines), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  auto* lines = new (memory) Lines;
  std::uint64_t turn = 0;
  const Child peer = repeating_peer(setup, [&] {
    while (lines->out.load(std::memory_order_acquire) == turn) {
    }
    lines->back.store(++turn, std::memory_order_release);
  });
  time_steps(setup, 2, [&] {
    lines->out.store(++turn, std::memory_order_release);
    while (lines->back.load(std::memory_order_acquire) != turn) {
    }
  });
}

void copy_memory(const Setup& setup) {
  const Buffer source(setup.size, 1);
  Buffer target(setup.size, 2);
  // Through a volatile pointer, so that the compiler cannot drop the copies.
  void* (*volatile copy)(void*, const void*, std::size_t) = std::memcpy;
  time_steps(setup, 1, [&] { copy(target.data(), source.data(), setup.size); });
}

void write_across(const Setup& setup) {
  Buffer buffer(setup.size, 1);
  const Child peer = repeating_peer(setup, [] { pause(); });
  const iovec range{buffer.data(), buffer.size()};
  time_steps(setup, 1, [&] {
    if (process_vm_writev(peer.pid(), &range, 1, &range, 1, 0) < 0) {
      throw std::system_error(errno, std::generic_category(), "process_vm_writev");
    }
  });
}

// Moves a whole buffer through a socket, spinning rather than sleeping.
template <typename Call>
void spin_through(const File& socket, Buffer& buffer, Call call) {
  for (std::size_t done = 0; done < buffer.size();) {
    const ssize_t size =
        call(socket.get(), &buffer[done], buffer.size() - done, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size == 0 || (size < 0 && errno != EAGAIN)) throw std::runtime_error("the socket closed");
    if (size > 0) done += static_cast<std::size_t>(size);
  }
}

void use_socket(const Setup& setup, bool echo) {
  const Address address = Address::resolve("127.0.0.1", AF_INET);
  const File listener = listen_socket(address, 0);
  sockaddr_in bound{};
  socklen_t length = sizeof bound;
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound), &length);
  const File near = connect_socket(address, ntohs(bound.sin_port), Seconds(5), Seconds(0));
  const File far = accept_socket(listener);

  Buffer buffer(setup.size, 1);
  const Child peer = repeating_peer(setup, [&] {
    spin_through(far, buffer, recv);
    if (echo) spin_through(far, buffer, send);
  });
  time_steps(setup, echo ? 2 : 1, [&] {
    spin_through(near, buffer, send);
    if (echo) spin_through(near, buffer, recv);
  });
}

// One sendto for each datagram, and a peer that spins on recv. Those that it drops count too.
void use_udp(const Setup& setup, bool echo) {
  const auto bound_socket = [](sockaddr_in& address) {
    File socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "cannot create a UDP socket");
    address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t length = sizeof address;
    if (bind(socket.get(), reinterpret_cast<sockaddr*>(&address), length) != 0 ||
        getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length) != 0) {
      throw std::system_error(errno, std::generic_category(), "bind");
    }
    return socket;
  };
  const auto send_to = [](const sockaddr_in& to) {
    return [&to](int socket, const void* data, std::size_t size, int flags) {
      return sendto(socket, data, size, flags, reinterpret_cast<const sockaddr*>(&to), sizeof to);
    };
  };
  sockaddr_in here{};
  sockaddr_in there{};
  const File near = bound_socket(here);
  const File far = bound_socket(there);

  Buffer buffer(setup.size, 1);
  const Child peer = repeating_peer(setup, [&] {
    spin_through(far, buffer, recv);
    if (echo) spin_through(far, buffer, send_to(here));
  });
  time_steps(setup, echo ? 2 : 1, [&] {
    spin_through(near, buffer, send_to(there));
    if (echo) spin_through(near, buffer, recv);
  });
}

int measure_limit(const std::vector<std::string>& words) {
  const std::map<std::string, std::function<void(const Setup&)>> limits{
      {"cache-line", cache_line},
      {"memcpy", copy_memory},
      {"process_vm_writev", write_across},
      {"socket", [](const Setup& setup) { use_socket(setup, true); }},
      {"socket-stream", [](const Setup& setup) { use_socket(setup, false); }},
      {"udp", [](const Setup& setup) { use_udp(setup, true); }},
      {"udp-stream", [](const Setup& setup) { use_udp(setup, false); }}};
  if (words.size() != 6 || !limits.contains(words[1])) {
    std::cerr << "Usage: bare_limits cache-line|memcpy|process_vm_writev|socket|socket-stream|\n"
                 "                   udp|udp-stream BYTES SECONDS CPU PEER_CPU\n"
                 "Prints the median and the mean, in microseconds for one message one way.\n";
    return kExitUsage;
  }
  const Setup setup{std::stoul(words[2]), Seconds(std::stod(words[3])),
                    static_cast<unsigned>(std::stoul(words[5]))};
  // The loops have no checks in them, so a dead peer is left to the alarm.
  alarm(static_cast<unsigned>(2 * setup.time.count()) + kSecondsOfGrace);
  pin_to_cpu(setup.peer_cpu);
  pin_to_cpu(static_cast<unsigned>(std::stoul(words[4])));
  limits.at(words[1])(setup);
  return 0;
}

}  // namespace
}  // namespace dapple::tool

int main(int argc, char** argv) {
  try {
    return dapple::tool::measure_limit({argv, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "bare_limits: " << error.what() << '\n';
    return dapple::tool::kExitFailure;
  }
}
