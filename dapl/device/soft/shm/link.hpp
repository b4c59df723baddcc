// A reliable connection through shared memory. The handshake's socket stays open, only to tell of
// the peer's end.
//
// link.cpp starts, polls and ends it. link_send.cpp puts frames into the ring, link_receive.cpp
// takes records out, link_rdma.cpp carries out our own RDMA writes and reads, link_share.cpp
// divides large ones between the two ends, and link_place.cpp puts sends straight into receives.
#pragma once

#include <memory>

#include "device/soft/rc/link.hpp"
#include "device/soft/shm/channel.hpp"
#include "device/soft/shm/eager_policy.hpp"
#include "device/soft/shm/eager_record.hpp"
#include "device/soft/shm/peer_memory.hpp"
#include "device/soft/shm/rendezvous.hpp"
#include "device/soft/shm/rendezvous_advisor.hpp"
#include "device/soft/shm/watch_detector.hpp"

namespace dapple::device::soft {

class ShmLink final : public Link, Watcher, PeerDeathListener, ReceiveListener {
 public:
  // The longest payload that may travel as one record.
  static constexpr std::uint32_t kMaxEager = RendezvousAdvisor::kLeastSize - 1;
  // The shortest write or read that is worth two system calls at once, and a third for its end.
  static constexpr std::uint32_t kLeastShared = 192 * 1024;
  // After a rest, this many polls show that they come from the consumer. Our thread makes fewer.
  static constexpr std::uint8_t kSteadyPolls = 16;

  ShmLink(const LinkParts& parts, std::shared_ptr<ShmPeer> peer, Channel channel,
          std::uint32_t peer_qpn);
  ~ShmLink() override;

  [[nodiscard]] bool peer_has_joined() const { return theirs_.zone.load() != 0; }
  void start(Descriptor socket);
  void add_probes(status::Probes& probes) const noexcept override;

  DAT_RETURN post(const Request& request) noexcept override;
  DAT_RETURN post_send_fast(std::uint32_t length, const Segment& source, std::uint64_t cookie,
                            std::uint32_t flags) noexcept override;
  DAT_RETURN post_write_fast(const Segment& source, const DAT_RMR_TRIPLET& target,
                             std::uint64_t cookie, std::uint32_t flags) noexcept override;
  void on_queued() noexcept override {
    stir();
    Link::on_queued();
  }
  bool progress() noexcept override;
  void rest() noexcept override;
  void trim() noexcept override;
  void on_alarm() noexcept override;

 private:
  static constexpr const char* kUnmapped =
      "registered memory is no longer mapped, here or at the peer";

  // How much a poll does. Looking at the line after a lone message would cost a cache miss before
  // the consumer can answer, so batches start only when two polls in a row find something.
  //
  //   idle <--> single <--> streaming <--> backlogged     rightwards on records, back on none
  enum class Pace : std::uint8_t {
    idle,        // only a new record, or a request of ours, can make work
    single,      // there is other work; take one record at most
    streaming,   // the last poll found a record: take a batch
    backlogged,  // it found a whole batch: prefetch too
  };
  // What came of trying to deal with a whole record.
  enum class Taken : std::uint8_t {
    yes,
    not_yet,      // an eager write that its writer may be recalling
    interrupted,  // the poll must end here; a write is tried again at the next
    as_frame,     // it needs Link::receive
  };

  // link.cpp
  void collect_acks() noexcept override {
    acknowledge(theirs_.done.load(std::memory_order_acquire));
  }
  [[nodiscard]] bool needs_inbound() const noexcept override { return requester_.awaits_data(); }
  void close(const Fault& fault) noexcept override;
  bool has_released(std::uint32_t key) noexcept override { return memory_.has_released(key); }
  bool try_to_go_idle() noexcept override {
    return Link::try_to_go_idle() && memory_.stop_watching();
  }
  void on_descriptor_ready() noexcept override;
  void on_peer_died() noexcept override;
  void on_peer_end(int socket_error) noexcept;
  void note_peer_end(int socket_error = 0) noexcept;
  void finish_after_peer() noexcept;
  bool advance_requests() noexcept;
  // Makes the next poll look at everything.
  void stir() noexcept { pace_ = std::max(pace_, Pace::single); }
  void notify() const noexcept { peer_->ring_if(theirs_.resting, peer_bell_address_); }

  // link_send.cpp
  bool write(Outgoing& frame, std::uint32_t budget) noexcept override;
  Route route(const Work& work, std::uint32_t& budget) noexcept override;
  std::byte* reserve_record(std::uint32_t size) noexcept {
    constexpr std::uint32_t kFewLinks = 4;
    return writer_.reserve(size, context_.poller.hot_tasks() > kFewLinks);
  }
  // Publishes a record that is a whole message.
  [[gnu::always_inline]] void publish(std::uint32_t size) noexcept {
    writer_.publish(size);
    notify();
    writer_.prepare_next(size, ++sent_since_receive_ == 1);
  }

  // link_receive.cpp
  Bytes peek(std::size_t size) noexcept override;
  void consume(std::size_t size) noexcept override { reader_.consume(size); }
  bool fill(RecvScatter& scatter) noexcept override;
  bool fill_by_rendezvous(RecvScatter& scatter, bool first) noexcept override;
  void begin_timing(bool by_rendezvous) noexcept;
  void on_request_done(const Header& header) noexcept override;
  [[gnu::noinline]] bool poll() noexcept;
  unsigned take_records(unsigned batch) noexcept;
  void take_eager_record() noexcept;
  [[gnu::always_inline]] inline Record take_sends(unsigned& taken, unsigned batch) noexcept;
  // In a conversation, handing lines back would delay the reply.
  [[nodiscard]] bool may_hand_back(unsigned taken) const {
    return sent_since_receive_ == 0 || taken != 0;
  }
  [[gnu::noinline]] Taken take_write(Record record, bool may_hand_back) noexcept;
  Taken take_xrc_send(Record record, bool may_hand_back) noexcept;
  bool completes_requests(std::uint32_t ack) noexcept;
  [[gnu::noinline]] Taken take_eager(Record record, bool may_hand_back) noexcept;
  Taken place_eager_write(const EagerRecord& head, const std::byte* data) noexcept;
  [[nodiscard]] bool at_record_start() const {
    return !receiving_frame() && reader_.between_records();
  }
  void report_progress() noexcept;

  // link_rdma.cpp
  void finish_unaided() noexcept override { await_pickup(0); }
  [[nodiscard]] bool started_directly() const noexcept override {
    return direct_offset_ != 0 || share_;
  }
  Route route_rdma(const Work& work, std::uint32_t& budget) noexcept;
  Route access_directly(const Work& work, std::uint32_t& budget) noexcept;
  void on_failed_access(AccessResult result) noexcept;
  [[gnu::always_inline]] inline bool suits_ring(const Request& request) const noexcept;
  [[gnu::always_inline]] inline std::byte* begin_eager_record(const Request& request,
                                                              bool wants_ack) noexcept;
  [[gnu::always_inline]] inline void write_eagerly(const Request& request) noexcept;
  bool write_in_frame(const Request& request) noexcept;
  bool make_room_for_eager_write(std::uint32_t length) noexcept;
  bool read_eagerly(const Request& request) noexcept;
  void note_direct(const Request& request) noexcept;
  void await_pickup(std::uint32_t most_left) noexcept;
  bool watch_pickup() noexcept;
  void collect_claims() noexcept;
  void recall() noexcept;
  [[nodiscard]] std::uint64_t oldest_eager() const { return eager_sent_ - requester_.eager(); }

  // link_share.cpp
  bool suits_sharing(Direction direction, std::uint32_t segment_count, std::uint64_t address,
                     std::uint32_t length, std::uint32_t key) noexcept;
  std::uint32_t offer_share(const Work& work, std::uint32_t offset, std::uint32_t end) noexcept;
  bool settle_share() noexcept;
  void take_share(const EagerRecord& head, const std::byte* data) noexcept;

  // link_place.cpp
  [[nodiscard]] bool peer_advertises() const {
    return theirs_.advertising.load(std::memory_order_relaxed) != 0;
  }
  bool place_send(const Request& request) noexcept;
  bool take_placed(Record record) noexcept;
  void take_all_placed() noexcept;
  [[gnu::noinline]] void observe_poll(unsigned taken) noexcept;
  void follow_watcher(bool receives_changed) noexcept;
  void on_posted() noexcept override;
  bool free_a_slot() noexcept override;

  std::shared_ptr<ShmPeer> peer_;
  Channel channel_;
  ChannelEnd& ours_;
  ChannelEnd& theirs_;
  RingWriter writer_;
  RingReader reader_;
  std::uint32_t peer_bell_address_;
  std::uint32_t rests_ = 0;
  std::uint32_t sent_since_receive_ = 0;
  Pace pace_ = Pace::single;
  std::uint8_t polls_until_steady_ = kSteadyPolls;
  bool observing_ = false;       // the consumer's polls and posts, in case it watches its buffers
  std::optional<int> peer_end_;  // the socket's error, once the peer is known to be gone

  // What the peer has been told of our progress.
  struct Report {
    std::uint64_t position = 0;
    std::uint32_t done = 0;
    std::uint8_t flags = 0;  // of the records taken since
  } report_;
  std::uint32_t writes_in_a_row_ = 0;  // placed since we last sent anything

  EagerPlacer placer_;
  EagerRecaller recaller_;
  EagerPolicy policy_;
  PickupTimer pickup_timer_;
  std::uint64_t eager_sent_ = 0;
  std::uint32_t direct_accesses_ = 0;
  std::uint32_t direct_offset_ = 0;  // of the read or write in progress
  // The part of it that the target has been offered, which starts at direct_offset_.
  struct Share {
    std::uint32_t serial;
    std::uint32_t end;
    bool forbidden;  // the kernel has refused us our own part
    std::optional<Clock::time_point> awaited_since;
  };
  std::optional<Share> share_;
  std::uint32_t shares_ = 0;

  WatchDetector watch_;
  bool advertising_ = false;
  bool has_advertised_ = false;
  std::uint32_t placed_taken_ = 0;
  std::uint32_t placed_observed_ = 0;
  std::uint32_t sends_placed_ = 0;
  // The latest part of our ring that holds only records of placed sends.
  struct {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
  } placed_run_;

  PeerMemory memory_;
  Rendezvous rendezvous_;
  RendezvousHelper helper_;
  RendezvousAdvisor advisor_;
  std::optional<Clock::time_point> timed_since_;  // of the request that is arriving
  Descriptor socket_;
};

}  // namespace dapple::device::soft
