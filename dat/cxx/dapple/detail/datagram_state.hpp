// A UD endpoint's data path. Payloads are copied through slots of registered memory, so that the
// user's buffers may be any memory and datagrams are kept while no receive is outstanding.
#pragma once

#include <algorithm>
#include <boost/asio/buffer.hpp>
#include <cstddef>
#include <cstdint>
#include <dapple/detail/peer.hpp>
#include <dapple/detail/peer_table.hpp>
#include <optional>
#include <vector>

namespace dapple::detail {

using Immediate = std::optional<std::uint32_t>;

class DatagramState final : public PeerTable {
 public:
  using PeerTable::PeerTable;

  void open(std::size_t capacity) {
    const Device& device = hub_.device;
    if (!device.announces(DAT_IB_ATTR_UD)) fail(not_supported(), "use datagrams on this adapter");
    if (capacity == 0 || capacity >= static_cast<std::size_t>(device.limits().max_dto_per_ep)) {
      OnError().report(asio::error::invalid_argument, "datagram socket capacity");
    }
    mtu_ = device.mtu();
    max_inject_ = std::min<std::size_t>(mtu_, device.number(DAPPLE_ATTR_MAX_INJECT));
    slot_size_ = (mtu_ + DAPPLE_UD_HEADER_SIZE + 63) / 64 * 64;
    send_slots_ = std::min(capacity, kMostSendSlots);
    arrivals_.resize(capacity + 1);  // one slot is always in hand
    slots_.emplace(device, (send_slots_ + arrivals_.size()) * slot_size_, 0U);

    DAT_EP_ATTR attributes = device.endpoint_attributes(static_cast<DAT_COUNT>(arrivals_.size()));
    attributes.service_type = static_cast<DAT_SERVICE_TYPE>(DAT_IB_SERVICE_TYPE_UD);
    attributes.max_message_size = static_cast<DAT_SEG_LENGTH>(mtu_);
    attributes.max_request_dtos =
        static_cast<DAT_COUNT>(4 * send_slots_);  // the rest is for injects
    create_endpoint(attributes);
    export_address();
    for (std::size_t slot = 0; slot < send_slots_; ++slot) free_sends_.push_back(slot);
    for (std::size_t i = 0; i < arrivals_.size(); ++i) {
      check(post_receive(send_slots_ + i), "post a receive");
    }
  }

  [[nodiscard]] std::size_t mtu() const noexcept { return mtu_; }
  [[nodiscard]] std::size_t max_inject() const noexcept { return max_inject_; }
  [[nodiscard]] bool readable() const noexcept { return arrived_ != 0 || failure_ || closed(); }

  // Returns whether the datagram has left.
  bool inject(asio::const_buffer payload, const Peer& peer, const Immediate& immediate,
              error_code& error) {
    const DAT_IB_ADDR_HANDLE* handle = destination(peer, payload.size(), max_inject_, error);
    if (handle == nullptr) return false;
    const DAT_RETURN status =
        dapple_inject(ep(), payload.data(), static_cast<DAT_SEG_LENGTH>(payload.size()), handle,
                      immediate ? &*immediate : nullptr);
    if (status != DAT_SUCCESS && !is_full(status)) error = from_dat(status);
    return status == DAT_SUCCESS;
  }

  template <class Buffers>
  Progress send(const Buffers& buffers, const Peer& peer, const Immediate& immediate,
                error_code& error, std::size_t& sent) {
    const std::size_t size = asio::buffer_size(buffers);
    DAT_IB_ADDR_HANDLE* handle = destination(peer, size, mtu_, error);
    if (handle == nullptr) return Progress::done;
    if (free_sends_.empty()) return Progress::waiting;
    asio::buffer_copy(asio::buffer(memory_of(free_sends_.back()), size), buffers);
    const DAT_RETURN status = post_send(size, *handle, immediate);
    if (is_full(status)) {  // of injects, whose leaving gives no event
      stall();
      return Progress::waiting;
    }
    error = from_dat(status);
    if (!error) sent = size;
    return Progress::done;
  }

  // The slot of the last datagram is posted again only now, so that a reply is not kept waiting.
  void replenish() noexcept {
    if (spent_ != kNoSlot && !closed()) post_receive(std::exchange(spent_, kNoSlot));
  }

  template <class Buffers>
  Progress receive(const Buffers& buffers, error_code& error, Datagram& datagram) {
    replenish();
    if (!readable()) return Progress::waiting;
    if (closed() || arrived_ == 0) {
      error = closed() ? asio::error::bad_descriptor : failure_;
      return Progress::done;
    }
    const Arrival& arrival = arrivals_[oldest_];
    oldest_ = wrap(oldest_ + 1);
    --arrived_;
    spent_ = arrival.slot;
    datagram = arrival.datagram;
    datagram.size = asio::buffer_copy(
        buffers, asio::const_buffer(memory_of(spent_) + DAPPLE_UD_HEADER_SIZE, datagram.size));
    if (datagram.size < arrival.datagram.size) error = asio::error::message_size;
    return Progress::done;
  }

  void on_transfer(const DAT_EVENT& event) override {
    const DAT_DTO_COMPLETION_EVENT_DATA& completion = event.event_data.dto_completion_event_data;
    const auto slot = static_cast<std::size_t>(completion.user_cookie.as_64);
    if (completion.status == DAT_DTO_ERR_FLUSHED) failure_ = asio::error::network_down;
    if (slot < send_slots_) {
      free_sends_.push_back(slot);
    } else if (completion.status == DAT_DTO_SUCCESS) {
      Arrival& arrival = arrivals_[wrap(oldest_ + arrived_++)];
      arrival.slot = slot;
      arrival.datagram.size = completion.transfered_length - std::size_t{DAPPLE_UD_HEADER_SIZE};
      arrival.datagram.sender = Peer(dapple_ud_sender(&event));
      arrival.datagram.immediate.reset();
      if (static_cast<int>(completion.operation) == DAT_IB_DTO_RECV_UD_IMMED) {
        arrival.datagram.immediate = extension_of(event).val.immed.data;
      }
    } else if (!failure_ && !closed()) {
      post_receive(slot);  // one datagram is lost, as any may be
    }
  }

 private:
  struct Arrival {
    std::size_t slot = 0;
    Datagram datagram;
  };

  static constexpr std::size_t kMostSendSlots = 64;
  static constexpr std::size_t kNoSlot = 0;

  void free_memory() noexcept override { slots_.reset(); }

  [[nodiscard]] std::size_t wrap(std::size_t index) const noexcept {
    return index < arrivals_.size() ? index : index - arrivals_.size();
  }

  [[nodiscard]] std::byte* memory_of(std::size_t slot) const noexcept {
    return slots_->bytes().data() + slot * slot_size_;
  }

  DAT_IB_ADDR_HANDLE* destination(const Peer& peer, std::size_t size, std::size_t limit,
                                  error_code& error) {
    DAT_IB_ADDR_HANDLE* handle = handle_of(peer);
    if (handle == nullptr) {
      error = closed() ? error_code(asio::error::bad_descriptor) : Errc::unknown_peer;
    } else if (size > limit) {
      error = asio::error::message_size;
    } else if (failure_) {
      error = failure_;
    } else {
      return handle;
    }
    return nullptr;
  }

  DAT_RETURN post_receive(std::size_t slot) noexcept {
    DAT_LMR_TRIPLET segment = slots_->segment(slot * slot_size_, mtu_ + DAPPLE_UD_HEADER_SIZE);
    return dat_ep_post_recv(ep(), 1, &segment, cookie(slot), DAT_COMPLETION_DEFAULT_FLAG);
  }

  DAT_RETURN post_send(std::size_t size, DAT_IB_ADDR_HANDLE& handle, const Immediate& immediate) {
    const std::size_t slot = free_sends_.back();
    DAT_LMR_TRIPLET segment = slots_->segment(slot * slot_size_, size);
    const DAT_COUNT count = size == 0 ? 0 : 1;
    constexpr DAT_COMPLETION_FLAGS kFlags = DAT_COMPLETION_DEFAULT_FLAG;
    const DAT_RETURN status =
        immediate ? dapple_post_send_immed(ep(), count, &segment, &handle, cookie(slot), *immediate,
                                           kFlags)
                  : dat_ib_post_send_ud(ep(), count, &segment, &handle, cookie(slot), kFlags);
    if (status == DAT_SUCCESS) free_sends_.pop_back();
    return status;
  }

  std::size_t mtu_ = 0;
  std::size_t max_inject_ = 0;
  std::size_t slot_size_ = 0;
  std::size_t send_slots_ = 0;  // they come first
  std::optional<Region> slots_;
  std::vector<std::size_t> free_sends_;
  std::vector<Arrival> arrivals_;  // a ring
  std::size_t oldest_ = 0;
  std::size_t arrived_ = 0;
  std::size_t spent_ = kNoSlot;
  error_code failure_;
};

template <class Buffers>
struct SendStep {
  Progress operator()(DatagramState& state, error_code& error, std::size_t& size) const {
    return state.send(buffers, peer, immediate, error, size);
  }
  Buffers buffers;
  Peer peer;
  Immediate immediate;
};

template <class Buffers>
struct ReceiveStep {
  Progress operator()(DatagramState& state, error_code& error, Datagram& datagram) const {
    return state.receive(buffers, error, datagram);
  }
  Buffers buffers;
};

}  // namespace dapple::detail
