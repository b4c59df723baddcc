// Unreliable datagrams for Boost.Asio: one socket that talks to any number of peers.
#pragma once

#include <boost/asio/buffer.hpp>
#include <cstddef>
#include <cstdint>
#include <dapple/adapter.hpp>
#include <dapple/address_table.hpp>
#include <dapple/datagram_types.hpp>
#include <dapple/detail/datagram_state.hpp>
#include <dapple/detail/handle.hpp>
#include <dapple/endpoint.hpp>
#include <dapple/error.hpp>
#include <dapple/peer.hpp>
#include <dapple/timeout.hpp>
#include <optional>
#include <span>
#include <utility>

namespace dapple {

// Buffers are Asio's, singly or in sequences, over any memory.
class DatagramSocket {
  using State = detail::DatagramState;
  using Handle = detail::Handle<State>;

 public:
  using executor_type = boost::asio::any_io_executor;

  DatagramSocket() = default;

  // The socket keeps at least `capacity` datagrams that have not been received; more may be lost.
  explicit DatagramSocket(const AdapterRef& adapter, std::size_t capacity = 256) {
    peers_.handle_ = Handle(adapter);
    handle().set_up([&](State& state) { state.open(capacity); });
  }

  [[nodiscard]] executor_type get_executor() const noexcept { return handle().executor(); }
  [[nodiscard]] bool is_open() const { return handle() && !handle().locked(&State::closed); }
  [[nodiscard]] AddressTable& peers() noexcept { return peers_; }
  [[nodiscard]] const AddressTable& peers() const noexcept { return peers_; }
  [[nodiscard]] DatagramAddress address() const { return handle().locked(&State::address); }

  // The largest payloads that send_to and inject take.
  [[nodiscard]] std::size_t mtu() const { return handle().locked(&State::mtu); }
  [[nodiscard]] std::size_t max_inject() const { return handle().locked(&State::max_inject); }

  // Lets others insert this socket by host and qualifier, and gives the two. Handshakes are
  // answered while any operation on the adapter waits or polls, and as this socket sends.
  Endpoint listen(Qualifier qualifier = 0) {
    return handle().set_up([&](State& state) { return state.listen(qualifier); });
  }
  // The port that the qualifier gave, which is what a firewall must let in; 0 before listen.
  [[nodiscard]] std::uint16_t tcp_port() const { return handle().locked(&State::tcp_port); }

  // From the return of join, the socket receives what is sent to the group, by itself too.
  void join(const Group& group, OnError on_error = {}) {
    handle().set_up([&](State& state) {
      on_error.report(state.join(group), ("join " + to_string(group)).c_str());
    });
  }
  void leave(const Group& group, OnError on_error = {}) {
    handle().set_up([&](State& state) {
      on_error.report(state.leave(group), ("leave " + to_string(group)).c_str());
    });
  }

  [[nodiscard]] Drops drops() const { return handle().polled(&State::drops); }

  // The largest payload that gets there without IP fragments, as far as this host knows.
  [[nodiscard]] std::size_t path_payload(const Destination& to, OnError on_error = {}) {
    return handle().run<std::size_t>(detail::Lane::control, detail::PathStep{to}, on_error,
                                     "find the path's payload");
  }

  // For queries: the endpoint's work and events belong to this object. Null once it is closed.
  [[nodiscard]] DAT_EP_HANDLE native_handle() const {
    return handle() ? handle().locked(&State::native_handle) : nullptr;
  }

  void cancel() { handle().cancel(); }
  void close() { handle().close(); }

  // Sends the buffers as one datagram, and completes once they may be used again.
  template <class Buffers>
  std::size_t send_to(const Buffers& buffers, const Destination& to,
                      std::optional<std::uint32_t> immediate, OnError on_error = {}) {
    return handle().run<std::size_t>(detail::lane_for(to),
                                     detail::SendStep<const Buffers&>{buffers, to, immediate},
                                     on_error, "send a datagram");
  }
  template <class Buffers>
  std::size_t send_to(const Buffers& buffers, const Destination& to, OnError on_error = {}) {
    return send_to(buffers, to, std::nullopt, on_error);
  }

  // void(error_code, std::size_t)
  template <class Buffers, detail::TokenFor<std::size_t> Token = detail::DefaultToken>
  auto async_send_to(const Buffers& buffers, const Destination& to,
                     std::optional<std::uint32_t> immediate, Token&& token = {}) {
    return handle().async_run<std::size_t>(detail::lane_for(to),
                                           detail::SendStep<Buffers>{buffers, to, immediate},
                                           std::forward<Token>(token));
  }
  template <class Buffers, detail::TokenFor<std::size_t> Token = detail::DefaultToken>
  auto async_send_to(const Buffers& buffers, const Destination& to, Token&& token = {}) {
    return async_send_to(buffers, to, std::nullopt, std::forward<Token>(token));
  }

  // Sends them in order, and gives how many it sent: all, or those before the first that fails.
  std::size_t send_many(std::span<const OutgoingDatagram> datagrams, OnError on_error = {}) {
    return handle().run<std::size_t>(detail::lane_for(datagrams), detail::SendManyStep{datagrams},
                                     on_error, "send a datagram");
  }
  // void(error_code, std::size_t)
  template <class Token = detail::DefaultToken>
  auto async_send_many(std::span<const OutgoingDatagram> datagrams, Token&& token = {}) {
    return handle().async_run<std::size_t>(
        detail::lane_for(datagrams), detail::SendManyStep{datagrams}, std::forward<Token>(token));
  }

  // Sends a small datagram by the shortest path, and never waits. It returns false, having sent
  // nothing, if the adapter's queue is full, an endpoint has yet to answer, or there is an error.
  [[nodiscard]] bool inject(boost::asio::const_buffer payload, const Destination& to,
                            std::optional<std::uint32_t> immediate, OnError on_error = {}) {
    boost::system::error_code error;
    const bool sent = handle().locked([&](State& state) {
      const bool left = state.inject(payload, to, immediate, error);
      if (left) {
        handle().engine()->attend_to(state);
      } else {
        handle().engine()->poll();  // it may be an event that makes room
      }
      return left;
    });
    on_error.report(error, "inject a datagram");
    return sent;
  }
  [[nodiscard]] bool inject(boost::asio::const_buffer payload, const Destination& to,
                            OnError on_error = {}) {
    return inject(payload, to, std::nullopt, on_error);
  }

  // Receives one datagram. If it does not fit, its start is stored and the error is message_size.
  template <class Buffers>
  Datagram receive(const Buffers& buffers, Timeout timeout, OnError on_error = {}) {
    return handle().run<Datagram>(detail::Lane::input, detail::ReceiveStep<const Buffers&>{buffers},
                                  on_error, "receive a datagram", timeout);
  }
  template <class Buffers>
  Datagram receive(const Buffers& buffers, OnError on_error = {}) {
    return receive(buffers, Timeout::never(), on_error);
  }

  // void(error_code, Datagram)
  template <class Buffers, class Token = detail::DefaultToken>
  auto async_receive(const Buffers& buffers, Token&& token = {}) {
    return handle().async_run<Datagram>(detail::Lane::input, detail::ReceiveStep<Buffers>{buffers},
                                        std::forward<Token>(token));
  }

  // Waits for one datagram, takes as many more as have come and fit, and gives their number.
  std::size_t receive_many(std::span<IncomingDatagram> datagrams, Timeout timeout,
                           OnError on_error = {}) {
    handle().polled([](const State& /*state*/) {});
    return handle().run<std::size_t>(detail::Lane::input, detail::ReceiveManyStep{datagrams},
                                     on_error, "receive a datagram", timeout);
  }
  std::size_t receive_many(std::span<IncomingDatagram> datagrams, OnError on_error = {}) {
    return receive_many(datagrams, Timeout::never(), on_error);
  }
  // void(error_code, std::size_t)
  template <class Token = detail::DefaultToken>
  auto async_receive_many(std::span<IncomingDatagram> datagrams, Token&& token = {}) {
    return handle().async_run<std::size_t>(detail::Lane::input, detail::ReceiveManyStep{datagrams},
                                           std::forward<Token>(token));
  }

  // Polls: as receive, but gives nothing if no datagram has come.
  template <class Buffers>
  std::optional<Datagram> try_receive(const Buffers& buffers, OnError on_error = {}) {
    boost::system::error_code error;
    std::optional<Datagram> datagram;
    handle().group().sweep_if_due();
    handle().locked([&](State& state) {
      state.replenish();
      for (int events = 0; !state.readable(); ++events) {
        if (events == kEventsPerPoll || !handle().engine()->poll_one()) return;
      }
      state.receive(buffers, error, datagram.emplace());
    });
    if (error && error != boost::asio::error::message_size) datagram.reset();
    on_error.report(error, "receive a datagram");
    return datagram;
  }

 private:
  // Bounds the time spent on other objects' events.
  static constexpr int kEventsPerPoll = 1024;

  [[nodiscard]] const Handle& handle() const noexcept { return peers_.handle_; }

  AddressTable peers_;
};

}  // namespace dapple
