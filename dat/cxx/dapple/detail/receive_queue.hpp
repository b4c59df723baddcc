// A Connection's posted receives.
//
// RDMA cannot take a posted receive back. So one that may be cancelled is *staged*: the adapter is
// given memory of ours, and the message is copied out. Cancelling leaves that slot posted, as a
// *spare* for the next receive. Slots and operations are both in order, and the oldest operation
// takes the oldest slot, so a cancellation moves those behind it up by one. That is why nothing is
// posted in place behind a receive that can be cancelled alone.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <dapple/detail/channel.hpp>
#include <dapple/message.hpp>
#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace dapple::detail {

struct Receive {
  std::span<std::byte> into;
  bool cancellable = false;  // by a signal or a timeout of its own
  bool posted = false;
  bool staged = false;
  DAT_LMR_CONTEXT key = 0;  // tells its Buffer from a later one at the same address
};

class ReceiveQueue {
 public:
  static constexpr std::size_t kDepth = 128;
  // A cookie is the receive's number, and this.
  static constexpr std::uint64_t kCookie = std::uint64_t{1} << 63;

  explicit ReceiveQueue(Hub& hub) : hub_(hub) {}

  [[nodiscard]] bool has_spare() const noexcept { return spares_ != 0; }
  [[nodiscard]] bool has_operations() const noexcept { return slots_.size() != spares_; }
  // These two are about the oldest operation.
  [[nodiscard]] bool completed() const noexcept { return slots_.front().completed; }
  [[nodiscard]] bool failed() const noexcept { return slots_.front().status != DAT_DTO_SUCCESS; }

  [[nodiscard]] bool has_room(const Receive& receive) const noexcept {
    if (has_spare()) return true;
    if (slots_.size() == kDepth) return false;
    return !needs_stage(receive) || staged_bytes_ == 0 ||
           staged_bytes_ + receive.into.size() <= kMostStaged;
  }

  error_code post(DAT_EP_HANDLE ep, Receive& receive) {
    receive.into = receive.into.first(std::min(receive.into.size(), longest_message()));
    DAT_LMR_TRIPLET segment{};
    if (const error_code error = locate(receive, segment)) return error;
    receive.key = segment.lmr_context;
    receive.staged = has_spare() || needs_stage(receive);
    if (has_spare()) {
      --spares_;
    } else if (const error_code error = add_slot(ep, receive, segment)) {
      return error;
    }
    receive.posted = true;
    cancellable_ += receive.cancellable ? 1 : 0;
    return {};
  }

  // For a staged receive.
  void withdraw(const Receive& receive) noexcept {
    ++spares_;
    cancellable_ -= receive.cancellable ? 1 : 0;
  }

  // Withdraws the oldest operation if its Buffer has been destroyed, and that can be done.
  bool withdraw_if_unregistered(const Receive& receive) {
    if (!receive.staged || in_place_ != 0 || store(receive, {})) return false;
    withdraw(receive);
    return true;
  }

  void on_completion(const DAT_EVENT& event) noexcept {
    const DAT_DTO_COMPLETION_EVENT_DATA& data = event.event_data.dto_completion_event_data;
    Slot& slot = slots_[(data.user_cookie.as_64 & ~kCookie) - taken_];
    slot.completed = true;
    slot.status = data.status;
    const auto operation = static_cast<int>(data.operation);
    const bool write = operation == DAT_IB_DTO_RECV_IMMED;
    (write ? slot.message.written : slot.message.size) = data.transfered_length;
    if (write || operation == DAT_IB_DTO_RECV_MSG_IMMED) {
      slot.message.immediate = extension_of(event).val.immed.data;
    }
  }

  // For the oldest operation, once it has completed.
  error_code take(const Receive& receive, Message& message) {
    Slot slot = std::move(slots_.front());
    slots_.pop_front();
    ++taken_;
    cancellable_ -= receive.cancellable ? 1 : 0;
    error_code error = from_transfer(slot.status);
    if (!slot.stage) {
      --in_place_;
    } else {
      if (!error) error = copy_out(receive, slot.stage->bytes().first(slot.message.size));
      staged_bytes_ -= slot.stage->bytes().size();
      idle_bytes_ += slot.stage->bytes().size();
      idle_.push_back(std::move(slot.stage));
    }
    if (!error) message = slot.message;
    return error;
  }

  // Once the endpoint is gone.
  void free_memory() noexcept {
    slots_.clear();
    idle_.clear();
  }

 private:
  struct Slot {
    std::unique_ptr<Region> stage;  // null if the message lands in place
    bool completed = false;
    DAT_DTO_COMPLETION_STATUS status = DAT_DTO_SUCCESS;
    Message message;
  };

  // Up to this size a copy costs little beside the transfer, so every receive can be cancelled.
  static constexpr std::size_t kSmall = std::size_t{64} << 10;
  static constexpr std::size_t kMostStaged = std::size_t{16} << 20;

  [[nodiscard]] std::size_t longest_message() const noexcept {
    return hub_.device.limits().max_message_size;
  }

  [[nodiscard]] bool needs_stage(const Receive& receive) const noexcept {
    return receive.cancellable || cancellable_ != 0 || receive.into.size() <= kSmall;
  }

  error_code locate(const Receive& receive, DAT_LMR_TRIPLET& segment) {
    if (receive.into.empty()) return {};
    return hub_.buffers.find(hub_.index, receive.into, segment);
  }

  error_code add_slot(DAT_EP_HANDLE ep, const Receive& receive, DAT_LMR_TRIPLET segment) {
    longest_receive_ = std::max(longest_receive_, receive.into.size());
    Slot slot;
    if (receive.staged) {
      // What follows a timeout may be another kind of message, for a larger receive.
      const bool roomy = receive.cancellable && slots_.empty();
      slot.stage = take_stage(roomy ? std::max(kSmall, longest_receive_) : receive.into.size());
      segment = slot.stage->whole();
    }
    slots_.push_back(std::move(slot));
    const DAT_RETURN status = dat_ep_post_recv(ep, segment.segment_length == 0 ? 0 : 1, &segment,
                                               cookie(kCookie | (taken_ + slots_.size() - 1)),
                                               DAT_COMPLETION_DEFAULT_FLAG);
    if (status != DAT_SUCCESS) {
      slots_.pop_back();
    } else if (receive.staged) {
      staged_bytes_ += segment.segment_length;
    } else {
      ++in_place_;
    }
    return from_dat(status);
  }

  std::unique_ptr<Region> take_stage(std::size_t size) {
    const auto fits = [size](const auto& stage) { return stage->bytes().size() >= size; };
    if (const auto found = std::find_if(idle_.rbegin(), idle_.rend(), fits);
        found != idle_.rend()) {
      std::swap(*found, idle_.back());
      std::unique_ptr<Region> stage = std::move(idle_.back());
      idle_.pop_back();
      idle_bytes_ -= stage->bytes().size();
      return stage;
    }
    // All are too small. Dropping one for each that is made keeps their number within kDepth.
    while (!idle_.empty()) {
      idle_bytes_ -= idle_.back()->bytes().size();
      idle_.pop_back();
      if (staged_bytes_ + idle_bytes_ + size <= kMostStaged) break;
    }
    constexpr std::size_t kPage = 4096;
    const std::size_t pages = std::max<std::size_t>((size + kPage - 1) / kPage, 1);
    return std::make_unique<Region>(hub_.device, std::min(pages * kPage, longest_message()), 0U);
  }

  error_code copy_out(const Receive& receive, std::span<const std::byte> message) {
    if (message.size() > receive.into.size()) return from_transfer(DAT_DTO_ERR_LOCAL_LENGTH);
    return store(receive, message) ? error_code() : Errc::not_registered;
  }

  // False if the receive's Buffer is gone.
  bool store(const Receive& receive, std::span<const std::byte> message) {
    return receive.into.empty() ||
           hub_.buffers.store(hub_.index, receive.into, receive.key, message);
  }

  Hub& hub_;
  std::deque<Slot> slots_;
  std::uint64_t taken_ = 0;
  std::size_t spares_ = 0;       // the newest slots, which no operation has
  std::size_t in_place_ = 0;     // slots
  std::size_t cancellable_ = 0;  // posted operations
  std::size_t longest_receive_ = 0;
  std::size_t staged_bytes_ = 0;
  std::vector<std::unique_ptr<Region>> idle_;
  std::size_t idle_bytes_ = 0;
};

}  // namespace dapple::detail
