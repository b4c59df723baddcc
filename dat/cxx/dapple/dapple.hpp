// Reliable connections for Boost.Asio: send, receive, RDMA read and write, and atomics.
//
// Each call has a blocking form, and an async_ form that takes a completion token. Objects may be
// destroyed in any order, also after their execution context.
#pragma once

#include <cstddef>
#include <cstdint>
#include <dapple/adapter.hpp>
#include <dapple/buffer.hpp>
#include <dapple/detail/connection_state.hpp>
#include <dapple/detail/handle.hpp>
#include <dapple/endpoint.hpp>
#include <dapple/error.hpp>
#include <dapple/message.hpp>
#include <dapple/timeout.hpp>
#include <memory>
#include <optional>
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
  Result run(const detail::Transfer& transfer, OnError on_error, const char* action) {
    return handle_.run<Result>(detail::Lane::output, detail::TransferStep{transfer}, on_error,
                               action);
  }

  template <class Result, class Token>
  auto async_run(const detail::Transfer& transfer, Token&& token) {
    return handle_.async_run<Result>(detail::Lane::output, detail::TransferStep{transfer},
                                     std::forward<Token>(token));
  }

 public:
  using executor_type = boost::asio::any_io_executor;

  Connection() = default;
  explicit Connection(const AdapterRef& adapter) : handle_(adapter) {}

  [[nodiscard]] executor_type get_executor() const noexcept { return handle_.executor(); }
  // From the connect or accept until either side closes, or the connection fails.
  [[nodiscard]] bool is_open() const { return handle_ && handle_.polled(&State::is_alive); }
  [[nodiscard]] Endpoint remote_endpoint() const { return handle_.locked(&State::remote_endpoint); }

  [[nodiscard]] ConnectionCounters counters() const { return handle_.locked(&State::counters); }
  [[nodiscard]] LinkInfo link() const { return handle_.polled(&State::link); }

  // Null until the first connect, accept or receive, and once closed. It is for queries: the
  // endpoint's work and events belong to this object.
  [[nodiscard]] DAT_EP_HANDLE native_handle() const {
    return handle_ ? handle_.locked(&State::native_handle) : nullptr;
  }

  // What the peer passed to its connect, accept or reject.
  [[nodiscard]] std::vector<std::byte> peer_data() const {
    return handle_.locked(&State::peer_data);
  }

  // Disconnects at once. Outstanding operations end with operation_aborted.
  void close() { handle_.close(); }

  // Ends outstanding operations with operation_aborted. It closes the connection only if the
  // adapter has the memory of one: a send, read, write or atomic, or a large receive in place.
  void cancel() { handle_.cancel(); }

  // Completes once the peer has closed or died, or the connection has failed.
  void wait_for_disconnect(Timeout timeout, OnError on_error = {}) {
    handle_.run<detail::Nothing>(detail::Lane::control, detail::DisconnectStep{}, on_error,
                                 "wait for a disconnect", timeout);
  }
  void wait_for_disconnect(OnError on_error = {}) {
    wait_for_disconnect(Timeout::never(), on_error);
  }
  // void(error_code)
  template <class Token = detail::DefaultToken>
  auto async_wait_for_disconnect(Token&& token = {}) {
    return handle_.async_run<detail::Nothing>(detail::Lane::control, detail::DisconnectStep{},
                                              std::forward<Token>(token));
  }

  // `data` goes to the peer with the request. A Connection that has ended may connect again.
  void connect(const Endpoint& peer, std::span<const std::byte> data, OnError on_error = {}) {
    handle_.prepare_to_connect();
    handle_.run<detail::Nothing>(detail::Lane::control, detail::ConnectStep{peer, data}, on_error,
                                 detail::connect_action(peer).c_str());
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
  template <detail::TokenFor<std::size_t> Token = detail::DefaultToken>
  auto async_send(std::span<const std::byte> message, Token&& token = {}) {
    return async_run<std::size_t>({Kind::send, message}, std::forward<Token>(token));
  }

  // The same, with 32 bits that the peer's receive_message gives.
  std::size_t send(std::span<const std::byte> message, std::uint32_t immediate,
                   OnError on_error = {}) {
    return run<std::size_t>({Kind::send, message, {}, immediate}, on_error, "send");
  }
  // void(error_code, std::size_t)
  template <detail::TokenFor<std::size_t> Token = detail::DefaultToken>
  auto async_send(std::span<const std::byte> message, std::uint32_t immediate, Token&& token = {}) {
    return async_run<std::size_t>({Kind::send, message, {}, immediate}, std::forward<Token>(token));
  }

  // Receives one message and gives its size. It may be started before the connection is made. If
  // it times out or is cancelled, the next receive gets the message.
  std::size_t receive(std::span<std::byte> into, Timeout timeout, OnError on_error = {}) {
    return receive_message(into, timeout, on_error).size;
  }
  std::size_t receive(std::span<std::byte> into, OnError on_error = {}) {
    return receive_message(into, on_error).size;
  }
  // void(error_code, std::size_t)
  template <class Token = detail::DefaultToken>
  auto async_receive(std::span<std::byte> into, Token&& token = {}) {
    return handle_.async_run<std::size_t>(detail::Lane::input, detail::MessageStep{{into}},
                                          std::forward<Token>(token));
  }

  // The same, and it also gives any immediate data.
  Message receive_message(std::span<std::byte> into, Timeout timeout, OnError on_error = {}) {
    return handle_.run<Message>(detail::Lane::input, detail::MessageStep{{into}}, on_error,
                                "receive", timeout);
  }
  Message receive_message(std::span<std::byte> into, OnError on_error = {}) {
    return receive_message(into, Timeout::never(), on_error);
  }
  // void(error_code, Message)
  template <class Token = detail::DefaultToken>
  auto async_receive_message(std::span<std::byte> into, Token&& token = {}) {
    return handle_.async_run<Message>(detail::Lane::input, detail::MessageStep{{into}},
                                      std::forward<Token>(token));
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
  template <detail::TokenFor<std::size_t> Token = detail::DefaultToken>
  auto async_write(std::span<const std::byte> from, const RemoteSpan& to, Token&& token = {}) {
    return async_run<std::size_t>({Kind::write, from, to}, std::forward<Token>(token));
  }

  // The same, and then it completes one of the peer's receives, which gives `immediate`.
  std::size_t write(std::span<const std::byte> from, const RemoteSpan& to, std::uint32_t immediate,
                    OnError on_error = {}) {
    return run<std::size_t>({Kind::write, from, to, immediate}, on_error, "write");
  }
  // void(error_code, std::size_t)
  template <detail::TokenFor<std::size_t> Token = detail::DefaultToken>
  auto async_write(std::span<const std::byte> from, const RemoteSpan& to, std::uint32_t immediate,
                   Token&& token = {}) {
    return async_run<std::size_t>({Kind::write, from, to, immediate}, std::forward<Token>(token));
  }

  // The atomics work on the first 8 bytes of `word`, which must be aligned, and give the old value.
  std::uint64_t fetch_add(const RemoteSpan& word, std::uint64_t addend, OnError on_error = {}) {
    return run<std::uint64_t>({Kind::fetch_add, {}, word, {}, addend}, on_error, "fetch and add");
  }
  // void(error_code, std::uint64_t)
  template <class Token = detail::DefaultToken>
  auto async_fetch_add(const RemoteSpan& word, std::uint64_t addend, Token&& token = {}) {
    return async_run<std::uint64_t>({Kind::fetch_add, {}, word, {}, addend},
                                    std::forward<Token>(token));
  }

  std::uint64_t compare_swap(const RemoteSpan& word, std::uint64_t expected, std::uint64_t desired,
                             OnError on_error = {}) {
    return run<std::uint64_t>({Kind::compare_swap, {}, word, {}, expected, desired}, on_error,
                              "compare and swap");
  }
  // void(error_code, std::uint64_t)
  template <class Token = detail::DefaultToken>
  auto async_compare_swap(const RemoteSpan& word, std::uint64_t expected, std::uint64_t desired,
                          Token&& token = {}) {
    return async_run<std::uint64_t>({Kind::compare_swap, {}, word, {}, expected, desired},
                                    std::forward<Token>(token));
  }

 private:
  friend class ConnectionRequest;
  friend class Listener;

  // False if it belongs to another adapter.
  bool prepare_to_accept(detail::EngineGroup& group, const executor_type& executor) {
    if (!handle_) handle_ = {group, executor};
    if (&handle_.group() != &group) return false;
    handle_.prepare_to_connect();
    return true;
  }

  detail::Handle<State> handle_;
};

// A request that a Listener has taken and that is yet to be answered. Destroying it rejects it.
class ConnectionRequest {
 public:
  ConnectionRequest() = default;
  ConnectionRequest(ConnectionRequest&&) noexcept = default;
  ConnectionRequest& operator=(ConnectionRequest&& other) noexcept {
    ConnectionRequest old(std::move(other));
    std::swap(remote_, old.remote_);
    data_.swap(old.data_);
    engine_.swap(old.engine_);
    listener_.swap(old.listener_);
    request_.swap(old.request_);
    return *this;
  }
  ~ConnectionRequest() = default;

  // Whether it is still to be answered.
  explicit operator bool() const noexcept { return request_ != nullptr; }
  [[nodiscard]] const Endpoint& remote_endpoint() const noexcept { return remote_; }
  // What the peer passed to its connect.
  [[nodiscard]] std::span<const std::byte> data() const noexcept { return data_; }

  // Neither of these waits. `data` goes to the peer.
  void accept(Connection& connection, std::span<const std::byte> data, OnError on_error = {}) {
    if (!request_) return on_error.report(boost::asio::error::bad_descriptor, "accept");
    detail::EngineGroup& group = detail::EngineGroup::of(*engine_);
    const auto executor = [this] {
      const detail::Engine::Lock lock(*engine_);  // another thread may be destroying the Listener
      return listener_->executor;
    }();
    if (!connection.prepare_to_accept(group, executor ? executor : group.executor())) {
      return on_error.report(boost::asio::error::invalid_argument, "accept on another adapter");
    }
    connection.handle_.set_up([&](detail::ConnectionState& state) {
      boost::system::error_code error = state.obstacle_to_accept(data);
      if (!error && !state.accept(request_.release(), data, error) && !error) {
        error = boost::asio::error::connection_aborted;
      }
      on_error.report(error, "accept");
    });
  }
  void accept(Connection& connection, OnError on_error = {}) { accept(connection, {}, on_error); }

  // The peer's connect fails with connection_refused, and `data` becomes its peer_data().
  void reject(std::span<const std::byte> data, OnError on_error = {}) {
    if (!request_) return on_error.report(boost::asio::error::bad_descriptor, "reject");
    const detail::Device& device = detail::EngineGroup::of(*engine_).device();
    if (data.size() > device.max_private_data()) {
      return on_error.report(boost::asio::error::message_size, "reject");
    }
    const detail::CauseTrap trap(device.ia());
    DAT_CR_HANDLE request = request_.release();
    const DAT_RETURN status = dat_cr_reject(request, static_cast<DAT_COUNT>(data.size()),
                                            const_cast<std::byte*>(data.data()));
    if (status != DAT_SUCCESS) request_.reset(request);
    on_error.report(detail::from_dat(status), "reject");
  }
  void reject(OnError on_error = {}) { reject({}, on_error); }

 private:
  friend class Listener;

  struct Reject {
    void operator()(DAT_CR_HANDLE request) const noexcept { detail::reject(request); }
  };

  void take_from(detail::Engine& engine, detail::ListenerState& listener) {
    engine_ = engine.share();
    listener_ = listener.shared_from_this();
    request_.reset(listener.next_request());
    DAT_CR_PARAM parameters{};
    detail::check(dat_cr_query(request_.get(), DAT_CR_FIELD_ALL, &parameters), "query a request");
    remote_ = {detail::to_address(parameters.remote_ia_address_ptr), parameters.remote_port_qual};
    const auto data = detail::private_data(parameters.private_data, parameters.private_data_size);
    data_.assign(data.begin(), data.end());
  }

  Endpoint remote_;
  std::vector<std::byte> data_;
  std::shared_ptr<detail::Engine> engine_;  // keeps the adapter open
  detail::ChannelPointer listener_;
  std::unique_ptr<void, Reject> request_;
};

class Listener {
  using State = detail::ListenerState;

  struct RequestStep {
    detail::Progress operator()(State& state, boost::system::error_code& /*error*/,
                                ConnectionRequest& request) const {
      if (!state.has_request()) return detail::Progress::waiting;
      request.take_from(*engine, state);
      return detail::Progress::done;
    }

    detail::Engine* engine;
  };

 public:
  using executor_type = boost::asio::any_io_executor;

  Listener() = default;
  explicit Listener(const AdapterRef& adapter, Qualifier qualifier = 0) : handle_(adapter) {
    handle_.set_up([&](State& state) { state.start_listening(qualifier); });
  }

  [[nodiscard]] executor_type get_executor() const noexcept { return handle_.executor(); }
  [[nodiscard]] bool is_open() const { return handle_ && !handle_.locked(&State::closed); }
  [[nodiscard]] Endpoint local_endpoint() const { return handle_.locked(&State::local_endpoint); }
  // The port that the qualifier gave, which is what a firewall must let in.
  [[nodiscard]] std::uint16_t tcp_port() const { return handle_.locked(&State::tcp_port); }

  void cancel() { handle_.cancel(); }
  void close() { handle_.close(); }

  // Takes the next request without answering it.
  ConnectionRequest next_request(Timeout timeout, OnError on_error = {}) {
    return handle_.run<ConnectionRequest>(detail::Lane::input, RequestStep{handle_.engine().get()},
                                          on_error, "take a connection request", timeout);
  }
  ConnectionRequest next_request(OnError on_error = {}) {
    return next_request(Timeout::never(), on_error);
  }
  // void(error_code, ConnectionRequest)
  template <class Token = detail::DefaultToken>
  auto async_next_request(Token&& token = {}) {
    return handle_.async_run<ConnectionRequest>(
        detail::Lane::input, RequestStep{handle_.engine().get()}, std::forward<Token>(token));
  }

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
    if (!connection.prepare_to_accept(handle_.group(), handle_.executor())) return {};
    return {connection.handle_.engine().get(), connection.handle_.state(), data};
  }

  detail::Handle<State> handle_;
};

}  // namespace dapple
