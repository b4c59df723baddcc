// Unreliable datagrams for Boost.Asio: one socket that talks to any number of peers.
#pragma once

#include <boost/asio/buffer.hpp>
#include <cstddef>
#include <cstdint>
#include <dapple/detail/adapter.hpp>
#include <dapple/detail/datagram_state.hpp>
#include <dapple/detail/endpoint.hpp>
#include <dapple/detail/error.hpp>
#include <dapple/detail/handle.hpp>
#include <dapple/detail/peer.hpp>
#include <optional>
#include <utility>

namespace dapple {

// The peers that one socket can send to.
class AddressTable {
  using State = detail::DatagramState;

 public:
  // Enters a peer from its DatagramSocket::address, with no handshake. The peer is not told.
  Peer insert(const DatagramAddress& address, OnError on_error = {}) {
    boost::system::error_code error;
    const Peer peer = handle_.locked([&](State& state) { return state.insert(address, error); });
    on_error.report(error, "insert");
    return peer;
  }

  // Enters a peer that listens, by a handshake that also enters this socket in the peer's table.
  Peer insert(const Endpoint& endpoint, OnError on_error = {}) {
    return handle_.run<Peer>(detail::Lane::control, detail::InsertStep{endpoint}, on_error,
                             "insert");
  }

  // void(error_code, Peer)
  template <class Token = detail::DefaultToken>
  auto async_insert(const Endpoint& endpoint, Token&& token = {}) {
    return handle_.async_run<Peer>(detail::Lane::control, detail::InsertStep{endpoint},
                                   std::forward<Token>(token));
  }

  // Returns whether the peer was there.
  bool remove(const Peer& peer) {
    return handle_.locked([&](State& state) { return state.remove(peer); });
  }

  [[nodiscard]] bool contains(const Peer& peer) const {
    return handle_.locked([&](const State& state) { return state.contains(peer); });
  }

  // Gives nothing for an unknown peer, or for one written in plain DAT that came by a handshake.
  [[nodiscard]] std::optional<DatagramAddress> lookup(const Peer& peer) const {
    return handle_.locked([&](const State& state) { return state.lookup(peer); });
  }

  [[nodiscard]] std::size_t size() const { return handle_.locked(&State::size); }

 private:
  friend class DatagramSocket;

  AddressTable() = default;
  AddressTable(AddressTable&&) noexcept = default;
  AddressTable& operator=(AddressTable&&) noexcept = default;
  ~AddressTable() = default;

  detail::Handle<State> handle_;
};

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
    handle().locked([&](State& state) { state.open(capacity); });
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
  // answered while any operation on the adapter waits or polls.
  Endpoint listen(Qualifier qualifier = 0) {
    return handle().locked([&](State& state) { return state.listen(qualifier); });
  }

  void cancel() { handle().cancel(); }
  void close() { handle().close(); }

  // Sends the buffers as one datagram, and completes once they may be used again.
  template <class Buffers>
  std::size_t send_to(const Buffers& buffers, const Peer& peer,
                      std::optional<std::uint32_t> immediate, OnError on_error = {}) {
    return handle().run<std::size_t>(detail::Lane::output,
                                     detail::SendStep<const Buffers&>{buffers, peer, immediate},
                                     on_error, "send_to");
  }
  template <class Buffers>
  std::size_t send_to(const Buffers& buffers, const Peer& peer, OnError on_error = {}) {
    return send_to(buffers, peer, std::nullopt, on_error);
  }

  // void(error_code, std::size_t)
  template <class Buffers, detail::TokenFor<std::size_t> Token = detail::DefaultToken>
  auto async_send_to(const Buffers& buffers, const Peer& peer,
                     std::optional<std::uint32_t> immediate, Token&& token = {}) {
    return handle().async_run<std::size_t>(detail::Lane::output,
                                           detail::SendStep<Buffers>{buffers, peer, immediate},
                                           std::forward<Token>(token));
  }
  template <class Buffers, detail::TokenFor<std::size_t> Token = detail::DefaultToken>
  auto async_send_to(const Buffers& buffers, const Peer& peer, Token&& token = {}) {
    return async_send_to(buffers, peer, std::nullopt, std::forward<Token>(token));
  }

  // Sends a small datagram by the shortest path, and never waits. It returns false, having sent
  // nothing, if the adapter's queue is full or there is an error.
  [[nodiscard]] bool inject(boost::asio::const_buffer payload, const Peer& peer,
                            std::optional<std::uint32_t> immediate, OnError on_error = {}) {
    boost::system::error_code error;
    const bool sent = handle().locked(
        [&](State& state) { return state.inject(payload, peer, immediate, error); });
    on_error.report(error, "inject");
    return sent;
  }
  [[nodiscard]] bool inject(boost::asio::const_buffer payload, const Peer& peer,
                            OnError on_error = {}) {
    return inject(payload, peer, std::nullopt, on_error);
  }

  // Receives one datagram. If it does not fit, its start is stored and the error is message_size.
  template <class Buffers>
  Datagram receive(const Buffers& buffers, OnError on_error = {}) {
    return handle().run<Datagram>(detail::Lane::input, detail::ReceiveStep<const Buffers&>{buffers},
                                  on_error, "receive");
  }

  // void(error_code, Datagram)
  template <class Buffers, class Token = detail::DefaultToken>
  auto async_receive(const Buffers& buffers, Token&& token = {}) {
    return handle().async_run<Datagram>(detail::Lane::input, detail::ReceiveStep<Buffers>{buffers},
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
    on_error.report(error, "try_receive");
    return datagram;
  }

 private:
  // Bounds the time spent on other objects' events.
  static constexpr int kEventsPerPoll = 1024;

  [[nodiscard]] const Handle& handle() const noexcept { return peers_.handle_; }

  AddressTable peers_;
};

}  // namespace dapple
