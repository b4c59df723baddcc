// A reliable connection over the TCP socket on which its handshake took place.
#pragma once

#include <memory>

#include "base/silence.hpp"
#include "device/soft/burst.hpp"
#include "device/soft/rc/link.hpp"
#include "device/soft/tcp/pause_detector.hpp"

namespace dapple::device::soft {

class TcpLink final : public Link, Watcher, Patrolled {
 public:
  // About a millisecond of polls, beside which the two changes to the set cost nothing.
  static constexpr std::uint32_t kTriesBeforeLeavingEpoll = 4096;

  TcpLink(const LinkParts& parts, Descriptor socket, const Address& peer, bool with_credits);
  ~TcpLink() override;

  void on_queued() noexcept override;
  void collect_acks() noexcept override;
  bool progress() noexcept override;
  void rest() noexcept override;
  void trim() noexcept override;

 private:
  using Awaits = Poller::Awaits;
  // When the peer must be told of the requests that we have carried out.
  enum class AckDue : std::uint8_t { eventually, next_poll, before_return };

  // Small frames pass through these, so that one system call moves many.
  class Buffer {
   public:
    explicit Buffer(std::size_t size)
        : memory_(std::make_unique_for_overwrite<std::byte[]>(size)), size_(size) {}

    [[nodiscard]] Bytes content() const { return {memory_.get() + begin_, end_ - begin_}; }
    [[nodiscard]] std::span<std::byte> room() const { return {memory_.get() + end_, size_ - end_}; }
    void added(std::size_t size) { end_ += size; }
    void removed(std::size_t size) {
      begin_ += size;
      if (begin_ == end_) begin_ = end_ = 0;
    }
    void compact();
    void release_pages();

   private:
    std::unique_ptr<std::byte[]> memory_;
    std::size_t size_;
    std::size_t begin_ = 0;
    std::size_t end_ = 0;
  };

  Bytes peek(std::size_t size) noexcept override;
  void consume(std::size_t size) noexcept override { in_.removed(size); }
  bool fill(RecvScatter& scatter) noexcept override;
  bool write(Outgoing& frame, std::uint32_t budget) noexcept override;
  void on_request_done(const Header& header) noexcept override;
  // A request that has not been sent may be waiting for a credit.
  [[nodiscard]] bool needs_inbound() const noexcept override {
    return requester_.outstanding() != 0;
  }
  [[nodiscard]] bool reports_in_stream() const noexcept override { return true; }
  void close(const Fault& fault) noexcept override;
  void on_descriptor_ready() noexcept override;
  void on_patrol() noexcept override;

  void await(Awaits wanted) noexcept;
  void look_at_socket() noexcept;
  [[nodiscard]] std::span<std::byte> read_ahead() const noexcept;
  std::size_t read_socket(iovec* vectors, std::size_t count) noexcept;
  std::size_t write_socket(iovec* vectors, std::size_t count, int flags = 0) noexcept;
  void on_socket_error(int error) noexcept;
  bool flush() noexcept;
  void queue_ack() noexcept;
  void deposit_ack() noexcept;
  void hold() noexcept;
  bool release() noexcept;
  void stop_watching() noexcept;

  Descriptor socket_;
  Buffer in_;
  Buffer out_;
  std::uint32_t acked_ = 0;  // the count that the peer last got
  std::uint32_t done_at_rest_ = 0;
  AckDue ack_due_ = AckDue::eventually;
  bool corked_ = false;  // the kernel is holding what we last wrote
  bool readable_ = true;
  bool reads_bulk_ = false;  // the last payload was long, so the next probably is
  bool watched_ = false;
  Awaits awaits_ = Awaits::data;
  std::uint32_t tries_ = 0;  // of the socket, since the last rest
  bool posted_since_poll_ = false;
  bool holding_ = false;          // what is in out_ waits for the burst's next post
  bool polls_in_burst_ = false;   // the consumer has polled between this burst's posts
  std::uint32_t idle_polls_ = 0;  // those that followed no post; each ends a burst
  int write_error_ = 0;
  SilenceCheck silence_{context_.peer_timeout};
  BurstDetector burst_;
  // Only from one of the peer's RDMA operations until the next rest, since it costs each poll a
  // reading of the clock.
  std::optional<PauseDetector> pauses_;
};

}  // namespace dapple::device::soft
