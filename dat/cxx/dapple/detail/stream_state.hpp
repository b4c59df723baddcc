// The byte stream's protocol.
//
// Each side has a ring that its peer fills by RDMA write with immediate data. The length of a write
// says how many bytes came, and its immediate value carries:
//
//   bit 31       the end of the stream
//   bits 22-30   receives that have been posted again, of which each write uses up one
//   bits 0-21    bytes that have been read, and may be overwritten
//
// Nothing is written without credit for both, so what is written arrives whatever the peer's
// program is doing. Bytes are staged at the same offset in a ring of our own: credit for them
// shows that they have left it.
#pragma once

#include <algorithm>
#include <array>
#include <boost/asio/buffer.hpp>
#include <boost/endian/buffers.hpp>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <dapple/detail/link.hpp>
#include <functional>
#include <optional>
#include <span>
#include <utility>

namespace dapple::detail {

// Calls `move` on each buffer of a sequence until it falls short, and gives the total.
template <class Buffers, class Move>
std::size_t for_each_buffer(const Buffers& buffers, Move move) {
  std::size_t total = 0;
  const auto end = asio::buffer_sequence_end(buffers);
  for (auto next = asio::buffer_sequence_begin(buffers); next != end; ++next) {
    const std::size_t size = asio::const_buffer(*next).size();
    const std::size_t moved = move(*next);
    total += moved;
    if (moved < size) break;
  }
  return total;
}

class StreamState final : public Link {
 public:
  static constexpr std::size_t kRingSize = std::size_t{512} * 1024;
  static constexpr std::uint32_t kReceives = 256;

  using Link::Link;

  [[nodiscard]] std::size_t available() const noexcept { return closed() ? 0 : unread_; }

  template <class Buffers>
  Progress read(const Buffers& buffers, error_code& error, std::size_t& size) {
    size = for_each_buffer(buffers, [this](asio::mutable_buffer into) { return take(into); });
    if (size != 0) {
      return_credit();
    } else if (asio::buffer_size(buffers) != 0) {
      error = was_established() ? read_error_ : unconnected_error();
      if (!error) return Progress::waiting;
    }
    return Progress::done;
  }

  template <class Buffers>
  Progress write(const Buffers& buffers, error_code& error, std::size_t& size) {
    if (asio::buffer_size(buffers) == 0) return Progress::done;
    if (can_write()) {
      size = for_each_buffer(buffers, [this](asio::const_buffer from) { return stage(from); });
      flush();
    }
    error = was_established() ? write_error() : unconnected_error();
    if (error) size = 0;
    return size == 0 && !error ? Progress::waiting : Progress::done;
  }

  error_code shut_down(bool reading, bool writing) {
    if (closed()) return asio::error::bad_descriptor;
    if (!was_established()) return asio::error::not_connected;
    if (reading && !read_error_) read_error_ = asio::error::eof;
    if (writing) send_end();
    advance();
    return {};
  }

  void on_transfer(const DAT_EVENT& event) override {
    if (closed()) return;
    const DAT_DTO_COMPLETION_EVENT_DATA& completion = event.event_data.dto_completion_event_data;
    const error_code error = from_transfer(completion.status);
    if (completion.user_cookie.as_64 == kWrite) {
      --in_flight_;
      if (error) fail_writes(error);
    } else if (error) {
      // Only this, and not the disconnect event, is sure to follow the last of the peer's bytes.
      fail(error);
    } else {
      on_write(event);
    }
    return_credit();
  }

  void on_connection(const DAT_EVENT& event) override {
    Link::on_connection(event);
    if (phase_ == Phase::ended && std::exchange(lingering_, false)) {
      --hub_.lingering;
      retire();
    }
    if (!closed()) return_credit();
    if (after_handshake) std::exchange(after_handshake, {})();
  }

  std::function<void()> after_handshake;  // tells the acceptor

 private:
  struct Greeting {
    std::array<char, 4> protocol;
    boost::endian::big_uint32_buf_t key;
    boost::endian::big_uint64_buf_t address;
  };
  static_assert(sizeof(Greeting) == 16);

  // The version also stands for the ring's size and the number of receives.
  static constexpr std::array<char, 4> kProtocol{'D', 'S', 'T', '1'};
  static constexpr std::uint32_t kEndBit = 1U << 31;
  static constexpr unsigned kReceivesShift = 22;
  static constexpr std::uint32_t kBytesMask = (1U << kReceivesShift) - 1;
  static_assert(kRingSize <= kBytesMask && kReceives < (kEndBit >> kReceivesShift));

  // Long writes go in pieces, so that the reader copies one while the writer copies the next.
  static constexpr std::size_t kPieceSize = std::size_t{64} * 1024;
  // One receive is kept for the end of the stream. Four more are kept for returning receives, half
  // of them at a time, which at most two unanswered writes can do: so both sides never run dry.
  static constexpr std::uint32_t kKeptForEnd = 1;
  static constexpr std::uint32_t kKept = kKeptForEnd + 4;
  static constexpr std::uint64_t kWrite = 0;
  static constexpr std::uint64_t kReceive = 1;

  std::span<const std::byte> greeting(std::span<const std::byte> /*data*/) override {
    if (!incoming_) incoming_.emplace(hub_.device, kRingSize, DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
    if (!outgoing_) outgoing_.emplace(hub_.device, kRingSize, 0U);
    if (ep() == nullptr) create_endpoint(hub_.device.endpoint_attributes(kReceives + kKeptForEnd));
    for (; receives_posted_ < kReceives; ++receives_posted_)
      check(post_receive(), "post a receive");
    greeting_.protocol = kProtocol;
    greeting_.key = incoming_->remote_key();
    greeting_.address = incoming_->address();
    return std::as_bytes(std::span(&greeting_, 1));
  }

  bool meet(std::span<const std::byte> data) override {
    if (data.size() < sizeof peer_) return false;
    std::memcpy(&peer_, data.data(), sizeof peer_);
    return peer_.protocol == kProtocol;
  }

  // A graceful disconnect delivers what was written, with no more help from us.
  void on_close() override {
    send_end();
    lingering_ = phase_ == Phase::established && !write_failure_ &&
                 dat_ep_disconnect(ep(), DAT_CLOSE_GRACEFUL_FLAG) == DAT_SUCCESS;
    if (lingering_) {
      ++hub_.lingering;
    } else {
      Link::on_close();
    }
  }

  void free_memory() noexcept override {
    incoming_.reset();
    outgoing_.reset();
  }

  // None while the handshake is under way, since there is something to wait for.
  [[nodiscard]] error_code unconnected_error() const noexcept {
    return phase_ == Phase::fresh ? asio::error::not_connected : ending_;
  }

  [[nodiscard]] error_code write_error() const noexcept {
    if (end_sent_) return asio::error::broken_pipe;
    return write_failure_ ? write_failure_ : ending_;
  }

  [[nodiscard]] bool can_post(std::uint32_t kept) const noexcept {
    return phase_ == Phase::established && !write_failure_ && peer_receives_ > kept &&
           in_flight_ < kReceives;
  }

  [[nodiscard]] bool can_write() const noexcept { return !end_sent_ && can_post(kKept); }

  void fail_writes(const error_code& error) noexcept {
    if (!write_failure_) write_failure_ = error;
  }

  void fail(const error_code& error) noexcept {
    fail_writes(error);
    if (!read_error_) read_error_ = error;
  }

  DAT_RETURN post_receive() noexcept {
    return dat_ep_post_recv(ep(), 0, nullptr, cookie(kReceive), DAT_COMPLETION_DEFAULT_FLAG);
  }

  void on_write(const DAT_EVENT& event) {
    const DAT_DTO_COMPLETION_EVENT_DATA& completion = event.event_data.dto_completion_event_data;
    const std::size_t size = completion.transfered_length;
    const std::uint32_t immediate = extension_of(event).val.immed.data;
    const std::uint32_t bytes = immediate & kBytesMask;
    const std::uint32_t receives = (immediate & ~kEndBit) >> kReceivesShift;
    if (violated_ || static_cast<int>(completion.operation) != DAT_IB_DTO_RECV_IMMED ||
        size > kRingSize - unread_ - bytes_owed_ || (end_received_ && size != 0) ||
        bytes > kRingSize - peer_room_ || receives > kReceives - peer_receives_ ||
        receives_owed_ == kReceives) {
      fail(errc::make_error_code(errc::protocol_error));
      if (!std::exchange(violated_, true)) disconnect();
      return;
    }
    unread_ += size;
    peer_room_ += bytes;
    peer_receives_ += receives;
    if ((immediate & kEndBit) != 0) {
      end_received_ = true;
      read_error_ = asio::error::eof;
    }
    if (post_receive() == DAT_SUCCESS) ++receives_owed_;
  }

  std::size_t take(asio::mutable_buffer into) noexcept {
    const std::size_t total = std::min(into.size(), unread_);
    if (total == 0) return 0;
    const std::byte* ring = incoming_->bytes().data();
    const std::size_t first = std::min(total, kRingSize - read_at_);
    std::memcpy(into.data(), ring + read_at_, first);
    if (first < total) std::memcpy((into + first).data(), ring, total - first);
    read_at_ = (read_at_ + total) % kRingSize;
    unread_ -= total;
    bytes_owed_ += static_cast<std::uint32_t>(total);
    return total;
  }

  std::size_t stage(asio::const_buffer from) noexcept {
    const std::size_t wanted = from.size();
    while (from.size() != 0 && staged_ < peer_room_ && can_write()) {
      const std::size_t at = write_at_ + staged_;
      const std::size_t room = std::min(kPieceSize - staged_, kRingSize - at);
      const std::size_t size = std::min({from.size(), peer_room_ - staged_, room});
      std::memcpy(outgoing_->bytes().data() + at, from.data(), size);
      from += size;
      staged_ += size;
      if (size == room) flush();
    }
    return wanted - from.size();
  }

  void flush() noexcept {
    if (staged_ != 0) post_write(0);
  }

  // Credit rides on every write, so this matters only while the traffic is one way.
  void return_credit() noexcept {
    if ((receives_owed_ >= kReceives / 2 && can_post(kKeptForEnd)) ||
        (bytes_owed_ >= kRingSize / 4 && can_post(kKept))) {
      post_write(0);
    }
  }

  void send_end() noexcept {
    if (phase_ != Phase::established || std::exchange(end_sent_, true)) return;
    if (!write_failure_) post_write(kEndBit);
  }

  void post_write(std::uint32_t flags) noexcept {
    const std::size_t size = std::exchange(staged_, 0);
    DAT_LMR_TRIPLET from = outgoing_->segment(write_at_, size);
    DAT_RMR_TRIPLET to{peer_.address.value() + write_at_, from.segment_length, peer_.key.value()};
    const std::uint32_t immediate =
        flags | std::exchange(receives_owed_, 0) << kReceivesShift | std::exchange(bytes_owed_, 0);
    const DAT_RETURN status =
        dat_ib_post_rdma_write_immed(ep(), size == 0 ? 0 : 1, &from, cookie(kWrite), &to, immediate,
                                     DAT_COMPLETION_DEFAULT_FLAG);
    if (status != DAT_SUCCESS) {
      const bool gone = DAT_GET_TYPE(status) == DAT_INVALID_STATE;
      return fail_writes(gone ? asio::error::connection_reset : from_dat(status));
    }
    write_at_ = (write_at_ + size) % kRingSize;
    peer_room_ -= size;
    --peer_receives_;
    ++in_flight_;
  }

  Greeting greeting_{};
  Greeting peer_{};
  std::uint32_t receives_posted_ = 0;  // before the handshake
  bool lingering_ = false;
  bool violated_ = false;

  std::optional<Region> incoming_;
  std::size_t read_at_ = 0;
  std::size_t unread_ = 0;
  std::uint32_t bytes_owed_ = 0;
  std::uint32_t receives_owed_ = 0;
  bool end_received_ = false;
  error_code read_error_;  // what follows the unread bytes

  std::optional<Region> outgoing_;
  std::size_t write_at_ = 0;
  std::size_t staged_ = 0;
  std::size_t peer_room_ = kRingSize;
  std::uint32_t peer_receives_ = kReceives;
  std::uint32_t in_flight_ = 0;
  bool end_sent_ = false;
  error_code write_failure_;
};

template <class Buffers>
struct ReadStep {
  Progress operator()(StreamState& state, error_code& error, std::size_t& size) const {
    return state.read(buffers, error, size);
  }
  Buffers buffers;
};

template <class Buffers>
struct WriteStep {
  Progress operator()(StreamState& state, error_code& error, std::size_t& size) const {
    return state.write(buffers, error, size);
  }
  Buffers buffers;
};

}  // namespace dapple::detail
