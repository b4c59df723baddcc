// A reliable connection between neighbours. The handshake's socket stays, to tell of the peer's
// end.
#pragma once

#include <memory>

#include "device/soft/rc/link.hpp"
#include "device/soft/shm/channel.hpp"
#include "device/soft/shm/peer_memory.hpp"
#include "device/soft/shm/rendezvous.hpp"
#include "device/soft/shm/rendezvous_threshold.hpp"

namespace dapple::device::soft {

class ShmLink final : public Link, Watcher, PeerDeathListener {
 public:
  ShmLink(const LinkParts& parts, std::shared_ptr<ShmPeer> neighbour, Channel channel,
          std::uint32_t peer_qpn);
  ~ShmLink() override;

  [[nodiscard]] int channel_number() const { return channel_.number(); }
  [[nodiscard]] bool peer_has_joined() const { return theirs_.zone.load() != 0; }
  void start(Descriptor socket);

  DAT_RETURN post(const Request& request) noexcept override;
  DAT_RETURN post_send_fast(std::uint32_t length, const Segment& source, std::uint64_t cookie,
                            std::uint32_t flags) noexcept override;
  DAT_RETURN post_write_fast(const Segment& source, const DAT_RMR_TRIPLET& target,
                             std::uint64_t cookie, std::uint32_t flags) noexcept override;
  void collect_acks() noexcept override {
    acknowledge(theirs_.done.load(std::memory_order_acquire));
  }
  void on_queued() noexcept override {
    listening_ = false;
    Link::on_queued();
  }
  bool progress() noexcept override;
  void rest() noexcept override;
  void trim() noexcept override;

 private:
  Bytes peek(std::size_t size) noexcept override;
  void consume(std::size_t size) noexcept override { reader_.consume(size); }
  bool fill(RecvScatter& landing) noexcept override;
  bool fill_by_pull(RecvScatter& landing, bool first) noexcept override;
  bool write(Outgoing& frame) noexcept override;
  Route route(const Work& work) noexcept override;
  [[nodiscard]] bool needs_inbound() const noexcept override { return requester_.awaits_data(); }
  void close(const Fault& fault) noexcept override;
  void await_release(std::uint32_t key) noexcept override { memory_.await_release(key); }
  [[nodiscard]] bool started_directly() const noexcept override { return direct_offset_ != 0; }
  void on_descriptor_ready() noexcept override;
  void on_peer_died() noexcept override { on_peer_end(0); }

  [[gnu::noinline]] bool take_lone_frame() noexcept;
  [[gnu::noinline]] bool progress_fully() noexcept;
  [[gnu::noinline]] bool take_inbound() noexcept;
  [[gnu::always_inline]] inline bool deliver_small() noexcept;
  bool advance_requests() noexcept;
  void copy_to_ring(std::byte* to, Cursor& from, std::uint32_t size) noexcept;
  Route access_directly(const Work& work) noexcept;
  [[gnu::always_inline]] inline void report_progress() noexcept;
  void notify() const noexcept { neighbour_->ring_if(theirs_.resting, peer_index_); }
  // In a conversation a reply follows, and its line can be on its way meanwhile. Asking any sooner
  // would give the peer time to take it back.
  void expect_reply() noexcept {
    if (std::exchange(sent_since_receive_, 0) != 0) writer_.prefetch_next();
  }
  void on_peer_end(int socket_error) noexcept;
  void finish_after_peer() noexcept;

  std::shared_ptr<ShmPeer> neighbour_;
  Channel channel_;
  ChannelEnd& ours_;
  ChannelEnd& theirs_;
  RingWriter writer_;
  RingReader reader_;
  std::uint64_t reported_position_ = 0;
  std::uint32_t reported_done_ = 0;
  std::uint32_t peer_index_;
  std::uint32_t rests_ = 0;
  std::uint32_t sent_since_receive_ = 0;
  std::uint32_t direct_offset_ = 0;  // of the read or write in progress
  bool streaming_ = false;           // the last poll found a frame too
  bool backlogged_ = false;          // and a whole batch of them
  bool listening_ = false;           // only a new frame, or a new request, can make work for a poll
  bool ack_wanted_ = false;          // by a frame that has not been reported yet
  bool helps_ = true;
  bool unshares_ = prefetch_skips_shared_lines();
  std::optional<int> peer_end_;  // the socket's error, once the peer is known to be gone
  PeerMemory memory_;
  Rendezvous pull_;
  RendezvousThreshold gauge_;
  Descriptor socket_;
};

}  // namespace dapple::device::soft
