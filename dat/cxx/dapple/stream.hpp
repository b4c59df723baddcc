// A reliable byte stream over RDMA, which takes the place of boost::asio::ip::tcp::socket.
#pragma once

#include <boost/asio/buffer.hpp>
#include <boost/asio/socket_base.hpp>
#include <boost/beast/core/role.hpp>
#include <cstddef>
#include <dapple/adapter.hpp>
#include <dapple/detail/acceptor_state.hpp>
#include <dapple/detail/handle.hpp>
#include <dapple/detail/stream_state.hpp>
#include <dapple/endpoint.hpp>
#include <dapple/error.hpp>
#include <memory>
#include <thread>
#include <utility>

namespace dapple {

// What Stream and StreamAcceptor have in common with Asio's sockets.
template <class State>
class BasicSocket {
 public:
  using executor_type = boost::asio::any_io_executor;
  using endpoint_type = Endpoint;

  [[nodiscard]] executor_type get_executor() const noexcept { return handle_.executor(); }

  // Ends outstanding operations with operation_aborted.
  void cancel(OnError on_error = {}) {
    handle_.cancel();
    on_error.report({}, "cancel");
  }

  // Does not block. A stream's peer still reads all that was written, and then eof.
  void close(OnError on_error = {}) {
    handle_.close();
    on_error.report({}, "close");
  }

 protected:
  BasicSocket() = default;
  explicit BasicSocket(const AdapterRef& adapter) : handle_(adapter) {}
  BasicSocket(BasicSocket&&) noexcept = default;
  BasicSocket& operator=(BasicSocket&&) noexcept = default;
  ~BasicSocket() = default;

  detail::Handle<State> handle_;
};

// Meets Asio's SyncReadStream, SyncWriteStream, AsyncReadStream and AsyncWriteStream. Buffers may
// be any memory. A read or write that is cancelled has moved no byte.
class Stream : public BasicSocket<detail::StreamState> {
  using State = detail::StreamState;

 public:
  using lowest_layer_type = Stream;
  using shutdown_type = boost::asio::socket_base::shutdown_type;
  static constexpr shutdown_type shutdown_receive = boost::asio::socket_base::shutdown_receive;
  static constexpr shutdown_type shutdown_send = boost::asio::socket_base::shutdown_send;
  static constexpr shutdown_type shutdown_both = boost::asio::socket_base::shutdown_both;

  Stream() = default;
  explicit Stream(const AdapterRef& adapter) : BasicSocket(adapter) {}

  [[nodiscard]] Stream& lowest_layer() noexcept { return *this; }
  [[nodiscard]] const Stream& lowest_layer() const noexcept { return *this; }
  [[nodiscard]] bool is_open() const { return handle_ && handle_.locked(&State::is_open); }
  [[nodiscard]] Endpoint remote_endpoint() const { return handle_.locked(&State::remote_endpoint); }

  // How many bytes can be read without waiting.
  [[nodiscard]] std::size_t available() const { return handle_.polled(&State::available); }

  // After shutdown_send the peer reads what was written and then eof, and may go on writing.
  void shutdown(shutdown_type what, OnError on_error = {}) {
    const boost::system::error_code error = handle_.locked([&](State& state) {
      return state.shut_down(what != shutdown_send, what != shutdown_receive);
    });
    on_error.report(error, "shut the stream down");
  }

  // A Stream that has ended may connect again.
  void connect(const Endpoint& peer, OnError on_error = {}) {
    handle_.prepare_to_connect();
    handle_.run<detail::Nothing>(detail::Lane::control, detail::ConnectStep{peer, {}}, on_error,
                                 detail::connect_action(peer).c_str());
  }

  // void(error_code)
  template <class Token = detail::DefaultToken>
  auto async_connect(const Endpoint& peer, Token&& token = {}) {
    handle_.prepare_to_connect();
    return handle_.async_run<detail::Nothing>(detail::Lane::control, detail::ConnectStep{peer, {}},
                                              std::forward<Token>(token));
  }

  template <class Buffers>
  std::size_t read_some(const Buffers& buffers, OnError on_error = {}) {
    return handle_.run<std::size_t>(detail::Lane::input, detail::ReadStep<const Buffers&>{buffers},
                                    on_error, "read");
  }

  // void(error_code, std::size_t)
  template <class Buffers, class Token = detail::DefaultToken>
  auto async_read_some(const Buffers& buffers, Token&& token = {}) {
    return handle_.async_run<std::size_t>(detail::Lane::input, detail::ReadStep<Buffers>{buffers},
                                          std::forward<Token>(token));
  }

  template <class Buffers>
  std::size_t write_some(const Buffers& buffers, OnError on_error = {}) {
    return handle_.run<std::size_t>(detail::Lane::output,
                                    detail::WriteStep<const Buffers&>{buffers}, on_error, "write");
  }

  // void(error_code, std::size_t)
  template <class Buffers, class Token = detail::DefaultToken>
  auto async_write_some(const Buffers& buffers, Token&& token = {}) {
    return handle_.async_run<std::size_t>(detail::Lane::output, detail::WriteStep<Buffers>{buffers},
                                          std::forward<Token>(token));
  }

 private:
  friend class StreamAcceptor;
};

// Beast's WebSocket finds these. Closing loses nothing that was written, so it is all they need do.
inline void beast_close_socket(Stream& stream) { stream.close(); }

inline void teardown(boost::beast::role_type /*role*/, Stream& stream,
                     boost::system::error_code& error) {
  stream.close(error);
}

template <class Handler>
void async_teardown(boost::beast::role_type /*role*/, Stream& stream, Handler&& handler) {
  stream.close();
  const auto executor = boost::asio::get_associated_executor(handler, stream.get_executor());
  boost::asio::post(executor, detail::Completion<std::decay_t<Handler>, detail::Nothing>{
                                  std::forward<Handler>(handler), {}, {}});
}

class StreamAcceptor : public BasicSocket<detail::AcceptorState> {
  using State = detail::AcceptorState;

  // Puts the next connection in a new Stream, or in `target`.
  struct Step {
    template <class Result>
    detail::Progress operator()(State& state, boost::system::error_code& error, Result& result) {
      if (placeholder && placeholder->closed()) {  // `target` may have been destroyed
        error = boost::asio::error::operation_aborted;
      } else if (target != nullptr && !(placeholder && placeholder->fresh())) {
        error = boost::asio::error::already_open;
      } else if (auto [engine, stream] = state.take(caller, error); stream) {
        destination(result).handle_.adopt(*engine, std::move(stream), executor);
      } else if (!error) {
        return detail::Progress::waiting;
      }
      return detail::Progress::done;
    }

    static Stream& destination(Stream& result) noexcept { return result; }
    Stream& destination(detail::Nothing& /*result*/) const noexcept { return *target; }

    std::thread::id caller;
    boost::asio::any_io_executor executor;
    Stream* target = nullptr;
    std::shared_ptr<detail::StreamState> placeholder = nullptr;  // the target's, unless open
  };

 public:
  StreamAcceptor() = default;
  explicit StreamAcceptor(const AdapterRef& adapter, Qualifier qualifier = 0)
      : BasicSocket(adapter) {
    handle_.set_up([&](State& state) { state.start_listening(qualifier); });
  }

  [[nodiscard]] bool is_open() const { return handle_ && !handle_.locked(&State::closed); }
  [[nodiscard]] Endpoint local_endpoint() const { return handle_.locked(&State::local_endpoint); }
  // The port that the qualifier gave, which is what a firewall must let in.
  [[nodiscard]] std::uint16_t tcp_port() const { return handle_.locked(&State::tcp_port); }

  Stream accept(OnError on_error = {}) {
    return handle_.run<Stream>(detail::Lane::input, step(get_executor()), on_error, "accept");
  }

  // `stream` keeps its executor, and takes this acceptor's adapter.
  void accept(Stream& stream, OnError on_error = {}) {
    handle_.run<detail::Nothing>(detail::Lane::input, step(stream), on_error, "accept");
  }

  // void(error_code, Stream)
  template <detail::TokenFor<Stream> Token = detail::DefaultToken>
  auto async_accept(Token&& token = {}) {
    return async_accept(get_executor(), std::forward<Token>(token));
  }

  // void(error_code, Stream), with `executor`, such as a strand, for the new stream.
  template <detail::TokenFor<Stream> Token = detail::DefaultToken>
  auto async_accept(const executor_type& executor, Token&& token = {}) {
    return handle_.async_run<Stream>(detail::Lane::input, step(executor),
                                     std::forward<Token>(token));
  }

  // void(error_code). `stream` must not be moved meanwhile.
  template <detail::TokenFor<> Token = detail::DefaultToken>
  auto async_accept(Stream& stream, Token&& token = {}) {
    return handle_.async_run<detail::Nothing>(detail::Lane::input, step(stream),
                                              std::forward<Token>(token));
  }

 private:
  [[nodiscard]] Step step(const executor_type& executor) const {
    if (!executor) detail::throw_unusable();
    detail::Service::of(executor).watch(handle_.group().share());
    return {std::this_thread::get_id(), executor};
  }

  [[nodiscard]] Step step(Stream& stream) const {
    Step result = step(stream.get_executor() ? stream.get_executor() : get_executor());
    result.target = &stream;
    if (stream.is_open()) return result;
    stream.handle_ = {*handle_.engine(), result.executor};  // so that the step holds its lock
    result.placeholder = stream.handle_.state();
    return result;
  }
};

}  // namespace dapple
