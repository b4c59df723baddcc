// A UD endpoint's data path. Payloads are copied through slots of registered memory, so that the
// user's buffers may be any memory and datagrams are kept while no receive is outstanding.
#pragma once

#include <algorithm>
#include <array>
#include <boost/asio/buffer.hpp>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <dapple/datagram_types.hpp>
#include <dapple/detail/route_table.hpp>
#include <optional>
#include <span>
#include <vector>

namespace dapple::detail {

using Immediate = std::optional<std::uint32_t>;

class DatagramState final : public RouteTable {
 public:
  using RouteTable::RouteTable;

  void open(std::size_t capacity) {
    const Device& device = hub_.device;
    if (!device.announces(DAT_IB_ATTR_UD)) fail(not_supported(), "use datagrams on this adapter");
    if (capacity == 0 || capacity >= static_cast<std::size_t>(device.limits().max_dto_per_ep)) {
      throw Failure(asio::error::invalid_argument,
                    "give a datagram socket a capacity outside 1 to " +
                        std::to_string(device.limits().max_dto_per_ep - 1));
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

  // At most every millisecond, so that a stream of sends hardly pays for it.
  bool is_due_a_poll() noexcept {
    if (!expects_handshakes()) return false;
    const Clock::time_point now = Clock::now();
    if (now < next_poll_) return false;
    next_poll_ = now + std::chrono::milliseconds(1);
    return true;
  }

  [[nodiscard]] Drops drops() const {
    if (closed()) fail(asio::error::bad_descriptor, "count drops");
    DAPPLE_UD_DROPS counts{};
    check(dapple_ud_query_drops(ep(), &counts), "count drops");
    const auto count = [](DAT_UINT64 providers, std::uint64_t ours = 0) -> Drops::Count {
      if (providers != DAPPLE_NOT_COUNTED) return providers + ours;
      return ours == 0 ? std::nullopt : Drops::Count(ours);
    };
    return {.no_receive = count(counts.no_receive),
            .too_long = count(counts.too_long, truncated_),
            .wrong_key = count(counts.wrong_key),
            .inbox_full = count(counts.inbox_full),
            .socket_full = count(counts.socket_full),
            .unauthenticated = count(counts.unauthenticated),
            .stray = count(counts.stray),
            .peer_full = count(counts.peer_full),
            .unreachable = count(counts.unreachable, unresolved_),
            .send_error = count(counts.send_error)};
  }

  Progress path_payload(const Destination& to, Handshake& awaited, error_code& error,
                        std::size_t& payload) {
    Way way;
    if (find_way(to, 0, 0, awaited, way, error) == Progress::waiting) return Progress::waiting;
    if (!error && !way.exists) error = asio::error::host_unreachable;
    if (!error && !way.has_handle) error = address_sender(way.sender, way.handle);
    if (error) return Progress::done;
    DAT_COUNT bytes = 0;
    error = from_dat(dapple_ud_path_payload(ep(), &way.handle, &bytes));
    if (!way.has_handle) dat_ib_ud_ah_free(ep(), &way.handle);
    payload = static_cast<std::size_t>(bytes);
    return Progress::done;
  }

  // Returns whether the datagram has left.
  bool inject(asio::const_buffer payload, const Destination& to, const Immediate& immediate,
              error_code& error) {
    const Entry* entry = to.peer() == nullptr ? nullptr : entry_of(*to.peer());
    if (entry == nullptr || payload.size() > max_inject_ || failure_) [[unlikely]] {
      return inject_slowly(payload, to, immediate, error);
    }
    const DAT_RETURN status =
        dapple_inject(ep(), payload.data(), static_cast<DAT_SEG_LENGTH>(payload.size()),
                      &entry->handle, immediate ? &*immediate : nullptr);
    if (status != DAT_SUCCESS && !is_full(status)) error = from_dat(status);
    return status == DAT_SUCCESS;
  }

  template <class Buffers>
  Progress send(const Buffers& buffers, const Destination& to, const Immediate& immediate,
                Handshake& awaited, error_code& error, std::size_t& sent) {
    const std::size_t size = asio::buffer_size(buffers);
    Way way;
    if (find_way(to, size, mtu_, awaited, way, error) == Progress::waiting)
      return Progress::waiting;
    if (error) return Progress::done;
    if (!way.exists) {
      ++unresolved_;
    } else if (!post_send(buffers, size, way, immediate, error) && !error) {
      if (!free_sends_.empty()) stall();  // behind injects, whose leaving gives no event
      return Progress::waiting;
    }
    if (!error) sent = size;
    return Progress::done;
  }

  // Goes on from `sent`, and stops at the first that fails.
  Progress send_many(std::span<const OutgoingDatagram> datagrams, Handshake& awaited,
                     error_code& error, std::size_t& sent) {
    while (sent != datagrams.size() && !error) {
      const std::span<const OutgoingDatagram> rest = datagrams.subspan(sent);
      std::size_t count = awaited == 0 ? post_batch(rest) : 0;
      if (count == 0) {  // alone, it finds out why not
        std::size_t size = 0;
        const OutgoingDatagram& next = rest.front();
        if (send(next.payload, next.to, next.immediate, awaited, error, size) != Progress::done) {
          return Progress::waiting;
        }
        count = error ? 0 : 1;
      }
      sent += count;
      awaited = 0;
    }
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
    error = obstacle_to_receive();
    if (error) return Progress::done;
    spent_ = arrivals_[oldest_].slot;
    if (!take(buffers, datagram)) error = asio::error::message_size;
    return Progress::done;
  }

  Progress receive_many(std::span<IncomingDatagram> datagrams, error_code& error,
                        std::size_t& count) {
    replenish();
    if (datagrams.empty()) return Progress::done;
    if (!readable()) return Progress::waiting;
    error = obstacle_to_receive();
    while (!error && arrived_ != 0 && count != datagrams.size()) {
      std::array<DAT_LMR_TRIPLET, kBatch> segments;
      std::array<DAPPLE_UD_RECV, kBatch> receives;
      const std::size_t batch = std::min({kBatch, arrived_, datagrams.size() - count});
      for (std::size_t i = 0; i < batch; ++i) {
        const std::size_t slot = arrivals_[oldest_].slot;
        IncomingDatagram& datagram = datagrams[count++];
        datagram.truncated = !take(datagram.buffer, datagram);
        segments[i] = receive_segment(slot);
        receives[i] = {&segments[i], 1, cookie(slot)};
      }
      dapple_ud_post_recvs(ep(), receives.data(), static_cast<DAT_COUNT>(batch), nullptr);
    }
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
      note_sender(arrival.datagram.sender);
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

  // Where one datagram goes: to a handle, or else back to a sender.
  struct Way {
    bool exists = false;
    bool has_handle = false;
    DAT_IB_ADDR_HANDLE handle{};
    Peer sender;
  };

  static constexpr std::size_t kMostSendSlots = 64;
  static constexpr std::size_t kBatch = 64;
  static constexpr std::size_t kNoSlot = 0;

  void free_memory() noexcept override { slots_.reset(); }

  [[nodiscard]] std::size_t wrap(std::size_t index) const noexcept {
    return index < arrivals_.size() ? index : index - arrivals_.size();
  }

  [[nodiscard]] std::byte* memory_of(std::size_t slot) const noexcept {
    return slots_->bytes().data() + slot * slot_size_;
  }

  [[nodiscard]] DAT_LMR_TRIPLET receive_segment(std::size_t slot) const noexcept {
    return slots_->segment(slot * slot_size_, mtu_ + DAPPLE_UD_HEADER_SIZE);
  }

  DAT_RETURN post_receive(std::size_t slot) noexcept {
    DAT_LMR_TRIPLET segment = receive_segment(slot);
    return dat_ep_post_recv(ep(), 1, &segment, cookie(slot), DAT_COMPLETION_DEFAULT_FLAG);
  }

  [[nodiscard]] error_code obstacle_to_receive() const noexcept {
    if (closed()) return asio::error::bad_descriptor;
    return arrived_ == 0 ? failure_ : error_code();
  }

  // Copies the oldest datagram out, and returns whether it fitted.
  template <class Buffers>
  bool take(const Buffers& buffers, Datagram& datagram) {
    const Arrival& arrival = arrivals_[oldest_];
    oldest_ = wrap(oldest_ + 1);
    --arrived_;
    datagram = arrival.datagram;
    datagram.size = asio::buffer_copy(
        buffers,
        asio::const_buffer(memory_of(arrival.slot) + DAPPLE_UD_HEADER_SIZE, datagram.size));
    if (datagram.size == arrival.datagram.size) return true;
    ++truncated_;
    return false;
  }

  Progress find_way(const Destination& to, std::size_t size, std::size_t limit, Handshake& awaited,
                    Way& way, error_code& error) {
    if (closed() || size > limit || failure_) {
      error = failure_;
      if (size > limit) error = asio::error::message_size;
      if (closed()) error = asio::error::bad_descriptor;
    } else if (const Peer* peer = to.peer()) {
      way = way_to(*peer);
    } else if (const Group* group = to.group()) {
      if (const DAT_IB_ADDR_HANDLE* handle = handle_of(*group, error))
        way = {true, true, *handle, {}};
    } else {
      std::optional<Peer> listener;
      const Progress progress = resolve(*to.endpoint(), awaited, listener, error);
      if (listener) way = way_to(*listener);
      return progress;
    }
    return Progress::done;
  }

  Way way_to(const Peer& peer) {
    const Entry* entry = entry_of(peer);
    return entry == nullptr ? Way{true, false, {}, peer} : Way{true, true, entry->handle, {}};
  }

  [[gnu::noinline]] bool inject_slowly(asio::const_buffer payload, const Destination& to,
                                       const Immediate& immediate, error_code& error) {
    Handshake awaited = 0;
    Way way;
    if (find_way(to, payload.size(), max_inject_, awaited, way, error) != Progress::done || error) {
      return false;
    }
    if (!way.exists) ++unresolved_;
    return !way.exists || post_send(payload, payload.size(), way, immediate, error);
  }

  // Copies a payload into the free slot that is `place` from the last, and describes its send.
  template <class Buffers>
  DAPPLE_UD_SEND prepare_send(std::size_t place, const Buffers& buffers, std::size_t size,
                              const Way& way, const Immediate& immediate,
                              DAT_LMR_TRIPLET& segment) {
    const std::size_t slot = free_sends_[free_sends_.size() - 1 - place];
    asio::buffer_copy(asio::buffer(memory_of(slot), size), buffers);
    segment = slots_->segment(slot * slot_size_, size);
    return {.segments = &segment,
            .count = size == 0 ? 0 : 1,
            .flags = DAT_COMPLETION_DEFAULT_FLAG,
            .ah = way.has_handle ? &way.handle : nullptr,
            .sender = &way.sender.native_handle(),
            .immediate = immediate ? &*immediate : nullptr,
            .cookie = cookie(slot)};
  }

  // Single posts, unlike a batch of one, let the provider gather a burst.
  DAT_RETURN post_alone(const DAPPLE_UD_SEND& send) noexcept {
    if (send.ah == nullptr) {
      if (send.immediate != nullptr) return dapple_ud_post_sends(ep(), &send, 1, nullptr);
      return dapple_ud_post_reply(ep(), send.count, send.segments, send.sender, send.cookie,
                                  send.flags);
    }
    if (send.immediate == nullptr) {
      return dat_ib_post_send_ud(ep(), send.count, send.segments, send.ah, send.cookie, send.flags);
    }
    return dapple_post_send_immed(ep(), send.count, send.segments, send.ah, send.cookie,
                                  *send.immediate, send.flags);
  }

  // False, with no error, if there is no room.
  template <class Buffers>
  bool post_send(const Buffers& buffers, std::size_t size, const Way& way,
                 const Immediate& immediate, error_code& error) {
    if (free_sends_.empty()) return false;
    DAT_LMR_TRIPLET segment;
    const DAPPLE_UD_SEND send = prepare_send(0, buffers, size, way, immediate, segment);
    const DAT_RETURN status = post_alone(send);
    if (status == DAT_SUCCESS) {
      free_sends_.pop_back();
    } else if (!is_full(status)) {
      error = way.has_handle ? from_dat(status) : from_reply(status);
    }
    return status == DAT_SUCCESS;
  }

  // Posts as many from the front as can go at once, and gives their number.
  std::size_t post_batch(std::span<const OutgoingDatagram> datagrams) {
    std::array<Way, kMostSendSlots> ways;
    std::array<DAT_LMR_TRIPLET, kMostSendSlots> segments;
    std::array<DAPPLE_UD_SEND, kMostSendSlots> sends;
    std::size_t count = 0;
    for (; count < std::min(datagrams.size(), free_sends_.size()); ++count) {
      const OutgoingDatagram& next = datagrams[count];
      // Looking another address up may free a handle that this batch has already.
      if (count != 0 && next.to.peer() == nullptr && next.to != datagrams[0].to) break;
      const std::size_t size = next.payload.size();
      Handshake awaited = 0;
      error_code error;
      if (count != 0 && next.to.peer() == nullptr && size <= mtu_) {
        ways[count] = ways[0];
      } else {
        find_way(next.to, size, mtu_, awaited, ways[count], error);
      }
      if (!ways[count].exists) break;
      sends[count] =
          prepare_send(count, next.payload, size, ways[count], next.immediate, segments[count]);
    }
    DAT_COUNT posted = 0;
    if (count != 0)
      dapple_ud_post_sends(ep(), sends.data(), static_cast<DAT_COUNT>(count), &posted);
    free_sends_.resize(free_sends_.size() - static_cast<std::size_t>(posted));
    return static_cast<std::size_t>(posted);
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
  Clock::time_point next_poll_;
  std::uint64_t truncated_ = 0;
  std::uint64_t unresolved_ = 0;
};

// One that waits for an endpoint's handshake must not hold up the rest.
inline Lane lane_for(const Destination& to) noexcept {
  return to.endpoint() == nullptr ? Lane::output : Lane::routed;
}

inline Lane lane_for(std::span<const OutgoingDatagram> datagrams) noexcept {
  for (const OutgoingDatagram& datagram : datagrams) {
    if (lane_for(datagram.to) == Lane::routed) return Lane::routed;
  }
  return Lane::output;
}

template <class Buffers>
struct SendStep {
  Progress operator()(DatagramState& state, error_code& error, std::size_t& size) {
    return state.send(buffers, to, immediate, awaited, error, size);
  }
  Buffers buffers;
  Destination to;
  Immediate immediate;
  Handshake awaited = 0;
};

struct SendManyStep {
  Progress operator()(DatagramState& state, error_code& error, std::size_t& count) {
    return state.send_many(datagrams, awaited, error, count);
  }
  std::span<const OutgoingDatagram> datagrams;
  Handshake awaited = 0;
};

struct PathStep {
  Progress operator()(DatagramState& state, error_code& error, std::size_t& payload) {
    return state.path_payload(to, awaited, error, payload);
  }
  Destination to;
  Handshake awaited = 0;
};

struct ReceiveManyStep {
  Progress operator()(DatagramState& state, error_code& error, std::size_t& count) const {
    return state.receive_many(datagrams, error, count);
  }
  std::span<IncomingDatagram> datagrams;
};

template <class Buffers>
struct ReceiveStep {
  Progress operator()(DatagramState& state, error_code& error, Datagram& datagram) const {
    return state.receive(buffers, error, datagram);
  }
  Buffers buffers;
};

}  // namespace dapple::detail
