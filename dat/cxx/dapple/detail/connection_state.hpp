// What is behind Connection and Listener: transfers straight to and from the user's memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <dapple/detail/buffer.hpp>
#include <dapple/detail/link.hpp>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace dapple::detail {

struct Transfer {
  enum class Kind : std::uint8_t { receive, send, read, write, fetch_add, compare_swap };

  [[nodiscard]] bool atomic() const noexcept { return kind >= Kind::fetch_add; }
  [[nodiscard]] Lane lane() const noexcept {
    return kind == Kind::receive ? Lane::input : Lane::output;
  }

  Kind kind = Kind::send;
  std::span<const std::byte> local{};
  RemoteSpan remote{};
  std::uint64_t operand = 0;  // to add, or to compare with
  std::uint64_t desired = 0;
};

class ConnectionState final : public Link {
 public:
  using Link::Link;

  [[nodiscard]] const std::vector<std::byte>& peer_data() const noexcept { return peer_data_; }

  Progress post(const Transfer& transfer, error_code& error) {
    Queue& queue = queue_of(transfer);
    const bool receive = transfer.kind == Transfer::Kind::receive;
    if (!receive && phase_ == Phase::connecting) return Progress::waiting;
    if (phase_ == Phase::ended) {
      error = ending_;
    } else if (!receive && phase_ == Phase::fresh) {
      error = asio::error::not_connected;
    } else if (queue.posted - queue.taken == kDepth) {
      return Progress::waiting;
    } else {
      open();
      error = submit(transfer);
    }
    if (error) {
      if (queue.posted == queue.taken || (phase_ == Phase::ended && !was_established()))
        return Progress::done;
      error = {};  // it fails again once those before it have completed
      return Progress::waiting;
    }
    ++queue.posted;
    return Progress::posted;
  }

  // For the oldest operation. A receive whose memory goes before the connection is made may
  // complete ahead of it.
  Progress collect(const Transfer& transfer, error_code& error, std::uint64_t& result) {
    Queue& queue = queue_of(transfer);
    if (phase_ == Phase::ended && !was_established()) {
      error = ending_;
      return Progress::done;
    }
    if (queue.completed.empty() || !queue.completed.front()) return Progress::waiting;
    const DAT_DTO_COMPLETION_EVENT_DATA completion = *queue.completed.front();
    // The event that says why the handshake failed is still to come.
    if (completion.status != DAT_DTO_SUCCESS && !was_established()) return Progress::waiting;
    queue.completed.pop_front();
    const std::size_t slot = slot_of(queue.taken++);
    error = from_transfer(completion.status);
    if (error) return Progress::done;
    if (transfer.atomic()) {
      std::memcpy(&result, old_values_->bytes().data() + slot, sizeof result);
    } else {
      const bool receive = transfer.kind == Transfer::Kind::receive;
      result = receive ? completion.transfered_length : transfer.local.size();
    }
    return Progress::done;
  }

  void on_transfer(const DAT_EVENT& event) override {
    const DAT_DTO_COMPLETION_EVENT_DATA& completion = event.event_data.dto_completion_event_data;
    const std::uint64_t number = completion.user_cookie.as_64;
    Queue& queue = (number & kReceive) != 0 ? receives_ : requests_;
    const std::size_t place = (number & ~kReceive) - queue.taken;
    if (place >= queue.completed.size()) queue.completed.resize(place + 1);
    queue.completed[place] = completion;
  }

 private:
  struct Queue {
    std::uint64_t posted = 0;
    std::uint64_t taken = 0;
    std::deque<std::optional<DAT_DTO_COMPLETION_EVENT_DATA>> completed;  // from `taken` on
  };

  static constexpr std::size_t kDepth = 128;
  // A cookie is the operation's number in its queue, and for a receive this.
  static constexpr std::uint64_t kReceive = std::uint64_t{1} << 63;

  static std::size_t slot_of(std::uint64_t request) noexcept {
    return request % kDepth * sizeof(std::uint64_t);
  }

  Queue& queue_of(const Transfer& transfer) noexcept {
    return transfer.kind == Transfer::Kind::receive ? receives_ : requests_;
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

  void free_memory() noexcept override { old_values_.reset(); }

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
    const DAT_DTO_COOKIE request = cookie(requests_.posted);
    constexpr DAT_COMPLETION_FLAGS kFlags = DAT_COMPLETION_DEFAULT_FLAG;
    switch (transfer.kind) {
      case Kind::receive:
        return from_dat(
            dat_ep_post_recv(ep(), count, &local, cookie(kReceive | receives_.posted), kFlags));
      case Kind::send: return from_dat(dat_ep_post_send(ep(), count, &local, request, kFlags));
      case Kind::read:
        return from_dat(dat_ep_post_rdma_read(ep(), count, &local, request, &remote, kFlags));
      case Kind::write:
        return from_dat(dat_ep_post_rdma_write(ep(), count, &local, request, &remote, kFlags));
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
      segment = old_values_->segment(slot_of(requests_.posted), sizeof(std::uint64_t));
      return {};
    }
    if (transfer.local.empty()) return {};
    const std::size_t limit = hub_.device.limits().max_message_size;
    if (transfer.kind != Transfer::Kind::receive && transfer.local.size() > limit) {
      return asio::error::message_size;
    }
    return hub_.buffers.find(hub_.index,
                             transfer.local.first(std::min(transfer.local.size(), limit)), segment);
  }

  Queue receives_;
  Queue requests_;
  std::optional<Region> old_values_;  // where atomics put their results
  std::vector<std::byte> peer_data_;
};

struct TransferStep {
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

class ListenerState final : public Listening {
 public:
  using Listening::Listening;

  // It does not wait for the end of the handshake, so a slow peer holds up nobody behind it.
  Progress accept(Engine& engine, ConnectionState& connection, std::span<const std::byte> data,
                  error_code& error) {
    const Engine::NestedLock lock(engine_, engine);
    if (connection.closed()) {
      error = asio::error::operation_aborted;
    } else if (!connection.fresh()) {
      error = asio::error::already_open;
    } else if (data.size() > hub_.device.max_private_data()) {
      error = asio::error::message_size;
    }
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
