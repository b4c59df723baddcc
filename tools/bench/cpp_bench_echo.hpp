// An asynchronous echo server that gets a request every millisecond, so that it sleeps for each.
// It is a header because a second file that compiled Asio would double the build.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <boost/asio/ip/udp.hpp>
#include <cmath>
#include <dapple/datagram.hpp>
#include <functional>
#include <thread>
#include <vector>

#include "cpp_bench.hpp"
#include "system_calls.hpp"

namespace dapple::bench {

struct DappleEcho {
  DappleEcho(boost::asio::io_context& io, const Side& side) : socket(io) {
    const DatagramAddress other = side.exchange(socket.address());
    if (side.client) peer = socket.peers().insert(other);
  }

  template <class Handler>
  void async_receive(boost::asio::mutable_buffer buffer, Handler handler) {
    socket.async_receive(buffer, [this, handler](const auto& error, const Datagram& request) {
      peer = request.sender;
      handler(error);
    });
  }

  DatagramSocket socket;
  Peer peer;
};

struct UdpEcho {
  UdpEcho(boost::asio::io_context& io, const Side& side)
      : socket(io, {boost::asio::ip::address_v4::loopback(), 0}),
        peer(side.exchange(socket.local_endpoint())) {}

  template <class Handler>
  void async_receive(boost::asio::mutable_buffer buffer, Handler handler) {
    socket.async_receive_from(buffer, peer,
                              [handler](const auto& error, std::size_t) { handler(error); });
  }

  boost::asio::ip::udp::socket socket;
  boost::asio::ip::udp::endpoint peer;
};

enum class EchoFigure { round_trip, context_switches, system_calls };

template <class Echo>
class SparseEcho {
 public:
  explicit SparseEcho(const Side& side) : side_(side), echo_(io_, side) { side.meet(); }

  // The median round trip, in microseconds.
  double ask() {
    std::vector<double> trips;
    for (std::size_t i = 0; i <= kWarmUp + side_.count; ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      const auto start = std::chrono::steady_clock::now();
      echo_.socket.send_to(buffer(), echo_.peer);
      echo_.socket.receive(buffer());
      const std::chrono::duration<double, std::micro> trip =
          std::chrono::steady_clock::now() - start;
      if (i > kWarmUp) trips.push_back(trip.count());
    }
    std::ranges::sort(trips);
    return trips[trips.size() / 2];
  }

  // What the meter counts for each request.
  double serve(std::function<std::uint64_t()> meter) {
    meter_ = std::move(meter);
    receive();
    io_.run();
    return static_cast<double>(used_) / static_cast<double>(side_.count);
  }

 private:
  static constexpr std::size_t kWarmUp = 64;

  boost::asio::mutable_buffer buffer() { return {&message_, sizeof message_}; }

  void receive() {
    echo_.async_receive(buffer(), [this](const boost::system::error_code& error) {
      if (error) throw boost::system::system_error(error);
      echo_.socket.async_send_to(buffer(), echo_.peer, [this](const auto& failure, std::size_t) {
        if (failure) throw boost::system::system_error(failure);
        if (served_ == kWarmUp) used_ = meter_();
        if (served_++ != kWarmUp + side_.count) return receive();
        used_ = meter_() - used_;
      });
    });
  }

  const Side& side_;
  boost::asio::io_context io_{1};
  Echo echo_;
  std::uint64_t message_ = 0;
  std::size_t served_ = 0;
  std::function<std::uint64_t()> meter_;
  std::uint64_t used_ = 0;
};

inline std::uint64_t context_switches() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::uint64_t>(usage.ru_nvcsw + usage.ru_nivcsw);
}

// The counts are those of all the server's threads. Where it cannot be traced, it gives NaN.
template <class Echo, EchoFigure kFigure>
double sparse_echo(const Side& side) {
  const bool traced = kFigure == EchoFigure::system_calls && !side.client;
  const std::atomic<std::uint64_t>* calls = traced ? count_system_calls() : nullptr;
  SparseEcho<Echo> echo(side);
  double own = 0;
  if (side.client) {
    own = echo.ask();
  } else {
    own = echo.serve([calls] { return calls != nullptr ? calls->load() : context_switches(); });
    if (traced && calls == nullptr) own = std::nan("");
  }
  const double servers = side.exchange(own);
  return kFigure == EchoFigure::round_trip ? own : servers;
}

}  // namespace dapple::bench
