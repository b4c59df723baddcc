// What is behind Connection and Listener: transfers straight to and from the user's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <dapple/buffer.hpp>
#include <dapple/detail/link.hpp>
#include <dapple/detail/receive_queue.hpp>
#include <dapple/message.hpp>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace dapple::detail {

struct Transfer {
  enum class Kind : std::uint8_t { send, read, write, fetch_add, compare_swap };

  [[nodiscard]] bool atomic() const noexcept { return kind >= Kind::fetch_add; }

  Kind kind = Kind::send;
  std::span<const std::byte> local{};
  RemoteSpan remote{};
  std::optional<std::uint32_t> immediate{};
  std::uint64_t operand = 0;  // to add, or to compare with
  std::uint64_t desired = 0;
};

class ConnectionState final : public Link {
 public:
  using Link::Link;

  [[nodiscard]] const std::vector<std::byte>& peer_data() const noexcept { return peer_data_; }
  [[nodiscard]] const ConnectionCounters& counters() const noexcept { return counters_; }
  [[nodiscard]] bool is_alive() const noexcept { return is_open() && phase_ != Phase::ended; }

  [[nodiscard]] LinkInfo link() const {
    if (native_handle() == nullptr) return {};
    DAPPLE_LINK link{};
    check(dapple_ep_query_link(ep(), &link), "query the link");
    switch (link.kind) {
      case DAPPLE_LINK_SHM: return {LinkInfo::Kind::shared_memory, link.why};
      case DAPPLE_LINK_TCP: return {LinkInfo::Kind::tcp, link.why};
      case DAPPLE_LINK_VERBS: return {LinkInfo::Kind::verbs, link.why};
      default: return {LinkInfo::Kind::none, link.why};
    }
  }

  // Why a request cannot be accepted into this connection, with this data.
  [[nodiscard]] error_code obstacle_to_accept(std::span<const std::byte> data) const noexcept {
    if (closed()) return asio::error::operation_aborted;
    if (!fresh()) return asio::error::already_open;
    if (data.size() > hub_.device.max_private_data()) return asio::error::message_size;
    return {};
  }

  Progress await_disconnect(error_code& error) const noexcept {
    if (phase_ == Phase::fresh) {
      error = asio::error::not_connected;
    } else if (phase_ != Phase::ended) {
      return Progress::waiting;
    } else if (!was_established()) {
      error = ending_;
    }
    return Progress::done;
  }

  Progress post(const Transfer& transfer, error_code& error) {
    if (phase_ == Phase::connecting) return Progress::waiting;
    if (phase_ == Phase::ended) {
      error = ending_;
    } else if (phase_ == Phase::fresh) {
      error = asio::error::not_connected;
    } else if (posted_ - taken_ == kDepth) {
      return Progress::waiting;
    } else {
      error = submit(transfer);
    }
    if (error) return fail_in_turn(posted_ != taken_, error);
    ++posted_;
    return Progress::posted;
  }

  // For the oldest request.
  Progress collect(const Transfer& transfer, error_code& error, std::uint64_t& result) {
    if (outcomes_.empty() || !outcomes_.front()) return Progress::waiting;
    error = from_transfer(*outcomes_.front());
    outcomes_.pop_front();
    const std::size_t slot = slot_of(taken_++);
    if (error) return Progress::done;
    result = transfer.local.size();
    if (transfer.atomic()) std::memcpy(&result, old_values_->bytes().data() + slot, sizeof result);
    count(transfer);
    return Progress::done;
  }

  Progress post(Receive& receive, error_code& error) {
    if (phase_ == Phase::ended && !receives_.has_spare()) {
      error = ending_;
    } else if (!receives_.has_room(receive)) {
      return Progress::waiting;
    } else {
      open();
      error = receives_.post(ep(), receive);
    }
    return error ? fail_in_turn(receives_.has_operations(), error) : Progress::posted;
  }

  // For the oldest receive.
  Progress collect(const Receive& receive, error_code& error, Message& message) {
    if (failed_to_connect()) {
      error = ending_;
      return Progress::done;
    }
    if (!receives_.completed()) {
      if (!receives_.withdraw_if_unregistered(receive)) return Progress::waiting;
      error = Errc::not_registered;
      return Progress::done;
    }
    const bool adapter_failed = receives_.failed();
    // The event that says why the handshake failed is still to come.
    if (adapter_failed && !was_established()) return Progress::waiting;
    error = receives_.take(receive, message);
    if (!error) {
      ++counters_.receives;
      counters_.bytes_received += message.size;
    } else if (!adapter_failed) {
      disconnect();  // a message has been lost, and the adapter would have done this too
    }
    return Progress::done;
  }

  void withdraw(const Receive& receive) noexcept { receives_.withdraw(receive); }

  void on_transfer(const DAT_EVENT& event) override {
    const DAT_DTO_COMPLETION_EVENT_DATA& completion = event.event_data.dto_completion_event_data;
    const std::uint64_t number = completion.user_cookie.as_64;
    if ((number & ReceiveQueue::kCookie) != 0) return receives_.on_completion(event);
    const std::size_t place = number - taken_;
    if (place >= outcomes_.size()) outcomes_.resize(place + 1);
    outcomes_[place] = completion.status;
  }

 private:
  static constexpr std::size_t kDepth = ReceiveQueue::kDepth;

  static std::size_t slot_of(std::uint64_t request) noexcept {
    return request % kDepth * sizeof(std::uint64_t);
  }

  [[nodiscard]] bool failed_to_connect() const noexcept {
    return phase_ == Phase::ended && !was_established();
  }

  Progress fail_in_turn(bool others_are_ahead, error_code& error) const noexcept {
    if (!others_are_ahead || failed_to_connect()) return Progress::done;
    error = {};  // it fails again once they have completed
    return Progress::waiting;
  }

  void count(const Transfer& transfer) noexcept {
    const auto add = [&](std::uint64_t& operations, std::uint64_t& bytes) {
      ++operations;
      bytes += transfer.local.size();
    };
    switch (transfer.kind) {
      case Transfer::Kind::send: return add(counters_.sends, counters_.bytes_sent);
      case Transfer::Kind::read: return add(counters_.reads, counters_.bytes_read);
      case Transfer::Kind::write: return add(counters_.writes, counters_.bytes_written);
      default: ++counters_.atomics;
    }
  }

  void open() {
    if (ep() == nullptr) create_endpoint(hub_.device.endpoint_attributes(kDepth));
  }

  std::span<const std::byte> greeting(std::span<const std::byte> data) override {
    open();
    return data;
  }

  bool meet(std::span<const std::byte> data) override {
    peer_data_.assign(data.begin(), data.end());
    return true;
  }

  void on_rejected(std::span<const std::byte> data) override { meet(data); }

  void free_memory() noexcept override {
    receives_.free_memory();
    old_values_.reset();
  }

  error_code submit(const Transfer& transfer) {
    using Kind = Transfer::Kind;
    DAT_LMR_TRIPLET local{};
    if (const error_code error = locate(transfer, local)) return error;
    if (transfer.kind >= Kind::read && local.segment_length > transfer.remote.size) {
      return asio::error::message_size;
    }
    const DAT_COUNT count = local.segment_length == 0 ? 0 : 1;
    DAT_RMR_TRIPLET remote{transfer.remote.address, local.segment_length,
                           static_cast<DAT_RMR_CONTEXT>(transfer.remote.key)};
    const DAT_DTO_COOKIE request = cookie(posted_);
    constexpr DAT_COMPLETION_FLAGS kFlags = DAT_COMPLETION_DEFAULT_FLAG;
    switch (transfer.kind) {
      case Kind::send:
        return from_dat(transfer.immediate
                            ? dapple_post_send_immed(ep(), count, &local, nullptr, request,
                                                     *transfer.immediate, kFlags)
                            : dat_ep_post_send(ep(), count, &local, request, kFlags));
      case Kind::read:
        return from_dat(dat_ep_post_rdma_read(ep(), count, &local, request, &remote, kFlags));
      case Kind::write:
        return from_dat(
            transfer.immediate
                ? dat_ib_post_rdma_write_immed(ep(), count, &local, request, &remote,
                                               *transfer.immediate, kFlags)
                : dat_ep_post_rdma_write(ep(), count, &local, request, &remote, kFlags));
      case Kind::fetch_add:
        return from_dat(
            dat_ib_post_fetch_and_add(ep(), transfer.operand, &local, request, &remote, kFlags));
      case Kind::compare_swap:
        return from_dat(dat_ib_post_cmp_and_swap(ep(), transfer.operand, transfer.desired, &local,
                                                 request, &remote, kFlags));
    }
    return asio::error::invalid_argument;
  }

  error_code locate(const Transfer& transfer, DAT_LMR_TRIPLET& segment) {
    if (transfer.atomic()) {
      if (transfer.remote.address % sizeof(std::uint64_t) != 0)
        return asio::error::invalid_argument;
      if (!old_values_) old_values_.emplace(hub_.device, kDepth * sizeof(std::uint64_t), 0U);
      segment = old_values_->segment(slot_of(posted_), sizeof(std::uint64_t));
      return {};
    }
    if (transfer.local.empty()) return {};
    if (transfer.local.size() > hub_.device.limits().max_message_size) {
      return asio::error::message_size;
    }
    return hub_.buffers.find(hub_.index, transfer.local, segment);
  }

  ReceiveQueue receives_{hub_};
  // Requests are numbered, and the number is the cookie.
  std::uint64_t posted_ = 0;
  std::uint64_t taken_ = 0;
  std::deque<std::optional<DAT_DTO_COMPLETION_STATUS>> outcomes_;  // from `taken_` on
  std::optional<Region> old_values_;  // where atomics put their results
  std::vector<std::byte> peer_data_;
  ConnectionCounters counters_;
};

struct TransferStep {
  [[nodiscard]] bool can_withdraw() const noexcept { return !posted; }

  template <class Result>
  Progress operator()(ConnectionState& state, error_code& error, Result& result) {
    if (!posted) {
      const Progress progress = state.post(transfer, error);
      posted = progress == Progress::posted;
      return progress;
    }
    std::uint64_t value = 0;
    const Progress progress = state.collect(transfer, error, value);
    result = static_cast<Result>(value);
    return progress;
  }

  Transfer transfer;
  bool posted = false;
};

struct MessageStep {
  void set_cancellable() noexcept { receive.cancellable = true; }
  [[nodiscard]] bool can_withdraw() const noexcept { return !receive.posted || receive.staged; }
  void withdraw(ConnectionState& state) const noexcept {
    if (receive.posted) state.withdraw(receive);
  }

  Progress operator()(ConnectionState& state, error_code& error, Message& message) {
    return receive.posted ? state.collect(receive, error, message) : state.post(receive, error);
  }

  Progress operator()(ConnectionState& state, error_code& error, std::size_t& size) {
    Message message;
    const Progress progress = (*this)(state, error, message);
    size = message.size;
    return progress;
  }

  Receive receive;
};

struct DisconnectStep {
  Progress operator()(const ConnectionState& state, error_code& error, Nothing& /*result*/) const {
    return state.await_disconnect(error);
  }
};

class ListenerState final : public Listening {
 public:
  using Listening::Listening;

  // It does not wait for the end of the handshake, so a slow peer holds up nobody behind it.
  Progress accept(Engine& engine, ConnectionState& connection, std::span<const std::byte> data,
                  error_code& error) {
    const Engine::NestedLock lock(engine_, engine);
    error = connection.obstacle_to_accept(data);
    while (!error) {
      if (!has_request()) return Progress::waiting;
      if (connection.accept(next_request(), data, error)) break;
    }
    return Progress::done;
  }
};

struct AcceptStep {
  Progress operator()(ListenerState& listener, error_code& error, Nothing& /*result*/) const {
    if (connection) return listener.accept(*engine, *connection, data, error);
    error = asio::error::invalid_argument;
    return Progress::done;
  }

  Engine* engine = nullptr;                     // the connection's
  std::shared_ptr<ConnectionState> connection;  // null if it belongs to another adapter
  std::span<const std::byte> data;
};

}  // namespace dapple::detail
