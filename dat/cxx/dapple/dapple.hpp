// Reliable connections for Boost.Asio: send, receive, RDMA read and write, and atomics.
//
// Each call has a blocking form, and an async_ form that takes a completion token. Objects may be
// destroyed in any order, also after their execution context.
#pragma once

#include <cstddef>
#include <cstdint>
#include <dapple/detail/adapter.hpp>
#include <dapple/detail/buffer.hpp>
#include <dapple/detail/connection_state.hpp>
#include <dapple/detail/endpoint.hpp>
#include <dapple/detail/error.hpp>
#include <dapple/detail/handle.hpp>
#include <span>
#include <utility>
#include <vector>

namespace dapple {

// Local spans must lie inside a Buffer of the same adapter. Any number of operations may be
// outstanding: receives complete in the order in which they were started, and so do the others.
class Connection {
  using Kind = detail::Transfer::Kind;
  using State = detail::ConnectionState;

  // These come first because their return types are deduced.
  template <class Result>
  Result run(const detail::Transfer& transfer, OnError on_error, const char* name) {
    return handle_.run<Result>(transfer.lane(), detail::TransferStep{transfer}, on_error, name);
  }

  template <class Result, class Token>
  auto async_run(const detail::Transfer& transfer, Token&& token) {
    return handle_.async_run<Result>(transfer.lane(), detail::TransferStep{transfer},
                                     std::forward<Token>(token));
  }

 public:
  using executor_type = boost::asio::any_io_executor;

  Connection() = default;
  explicit Connection(const AdapterRef& adapter) : handle_(adapter) {}

  [[nodiscard]] executor_type get_executor() const noexcept { return handle_.executor(); }
  [[nodiscard]] bool is_open() const { return handle_ && handle_.locked(&State::is_open); }
  [[nodiscard]] Endpoint remote_endpoint() const { return handle_.locked(&State::remote_endpoint); }

  // What the peer passed to its connect or accept.
  [[nodiscard]] std::vector<std::byte> peer_data() const {
    return handle_.locked(&State::peer_data);
  }

  // Disconnects at once. Outstanding operations end with operation_aborted.
  void close() { handle_.close(); }

  // `data` goes to the peer with the request. A Connection that has ended may connect again.
  void connect(const Endpoint& peer, std::span<const std::byte> data, OnError on_error = {}) {
    handle_.prepare_to_connect();
    handle_.run<detail::Nothing>(detail::Lane::control, detail::ConnectStep{peer, data}, on_error,
                                 "connect");
  }
  void connect(const Endpoint& peer, OnError on_error = {}) { connect(peer, {}, on_error); }

  // void(error_code)
  template <detail::TokenFor<> Token = detail::DefaultToken>
  auto async_connect(const Endpoint& peer, std::span<const std::byte> data, Token&& token = {}) {
    handle_.prepare_to_connect();
    return handle_.async_run<detail::Nothing>(
        detail::Lane::control, detail::ConnectStep{peer, data}, std::forward<Token>(token));
  }
  template <detail::TokenFor<> Token = detail::DefaultToken>
  auto async_connect(const Endpoint& peer, Token&& token = {}) {
    return async_connect(peer, {}, std::forward<Token>(token));
  }

  // Sends one message, and completes once it has landed in one of the peer's receives.
  std::size_t send(std::span<const std::byte> message, OnError on_error = {}) {
    return run<std::size_t>({Kind::send, message}, on_error, "send");
  }
  // void(error_code, std::size_t)
  template <class Token = detail::DefaultToken>
  auto async_send(std::span<const std::byte> message, Token&& token = {}) {
    return async_run<std::size_t>({Kind::send, message}, std::forward<Token>(token));
  }

  // Receives one message and gives its size. It may be started before the connection is made.
  std::size_t receive(std::span<std::byte> into, OnError on_error = {}) {
    return run<std::size_t>({Kind::receive, into}, on_error, "receive");
  }
  // void(error_code, std::size_t)
  template <class Token = detail::DefaultToken>
  auto async_receive(std::span<std::byte> into, Token&& token = {}) {
    return async_run<std::size_t>({Kind::receive, into}, std::forward<Token>(token));
  }

  // Fills `into` from the start of `from`.
  std::size_t read(std::span<std::byte> into, const RemoteSpan& from, OnError on_error = {}) {
    return run<std::size_t>({Kind::read, into, from}, on_error, "read");
  }
  // void(error_code, std::size_t)
  template <class Token = detail::DefaultToken>
  auto async_read(std::span<std::byte> into, const RemoteSpan& from, Token&& token = {}) {
    return async_run<std::size_t>({Kind::read, into, from}, std::forward<Token>(token));
  }

  // Copies all of `from` to the start of `to`.
  std::size_t write(std::span<const std::byte> from, const RemoteSpan& to, OnError on_error = {}) {
    return run<std::size_t>({Kind::write, from, to}, on_error, "write");
  }
  // void(error_code, std::size_t)
  template <class Token = detail::DefaultToken>
  auto async_write(std::span<const std::byte> from, const RemoteSpan& to, Token&& token = {}) {
    return async_run<std::size_t>({Kind::write, from, to}, std::forward<Token>(token));
  }

  // The atomics work on the first 8 bytes of `word`, which must be aligned, and give the old value.
  std::uint64_t fetch_add(const RemoteSpan& word, std::uint64_t addend, OnError on_error = {}) {
    return run<std::uint64_t>({Kind::fetch_add, {}, word, addend}, on_error, "fetch_add");
  }
  // void(error_code, std::uint64_t)
  template <class Token = detail::DefaultToken>
  auto async_fetch_add(const RemoteSpan& word, std::uint64_t addend, Token&& token = {}) {
    return async_run<std::uint64_t>({Kind::fetch_add, {}, word, addend},
                                    std::forward<Token>(token));
  }

  std::uint64_t compare_swap(const RemoteSpan& word, std::uint64_t expected, std::uint64_t desired,
                             OnError on_error = {}) {
    return run<std::uint64_t>({Kind::compare_swap, {}, word, expected, desired}, on_error,
                              "compare_swap");
  }
  // void(error_code, std::uint64_t)
  template <class Token = detail::DefaultToken>
  auto async_compare_swap(const RemoteSpan& word, std::uint64_t expected, std::uint64_t desired,
                          Token&& token = {}) {
    return async_run<std::uint64_t>({Kind::compare_swap, {}, word, expected, desired},
                                    std::forward<Token>(token));
  }

 private:
  friend class Listener;

  detail::Handle<State> handle_;
};

class Listener {
  using State = detail::ListenerState;

 public:
  using executor_type = boost::asio::any_io_executor;

  Listener() = default;
  explicit Listener(const AdapterRef& adapter, Qualifier qualifier = 0) : handle_(adapter) {
    handle_.locked([&](State& state) { state.start_listening(qualifier); });
  }

  [[nodiscard]] executor_type get_executor() const noexcept { return handle_.executor(); }
  [[nodiscard]] bool is_open() const { return handle_ && !handle_.locked(&State::closed); }
  [[nodiscard]] Endpoint local_endpoint() const { return handle_.locked(&State::local_endpoint); }

  void cancel() { handle_.cancel(); }
  void close() { handle_.close(); }

  // Accepts the next request into a Connection of the same adapter. `data` goes to the peer.
  void accept(Connection& connection, std::span<const std::byte> data, OnError on_error = {}) {
    handle_.run<detail::Nothing>(detail::Lane::input, step(connection, data), on_error, "accept");
  }
  void accept(Connection& connection, OnError on_error = {}) { accept(connection, {}, on_error); }

  // void(error_code)
  template <detail::TokenFor<> Token = detail::DefaultToken>
  auto async_accept(Connection& connection, std::span<const std::byte> data, Token&& token = {}) {
    return handle_.async_run<detail::Nothing>(detail::Lane::input, step(connection, data),
                                              std::forward<Token>(token));
  }
  template <detail::TokenFor<> Token = detail::DefaultToken>
  auto async_accept(Connection& connection, Token&& token = {}) {
    return async_accept(connection, {}, std::forward<Token>(token));
  }

 private:
  detail::AcceptStep step(Connection& connection, std::span<const std::byte> data) const {
    if (!connection.handle_) connection.handle_ = {handle_.group(), handle_.executor()};
    if (&connection.handle_.group() != &handle_.group()) return {};
    connection.handle_.prepare_to_connect();
    return {connection.handle_.engine().get(), connection.handle_.state(), data};
  }

  detail::Handle<State> handle_;
};

}  // namespace dapple
