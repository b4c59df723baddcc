// The protocol of a reliable connection, over a stream of bytes each way that a subclass supplies.
//
// A send that finds no receive stalls the stream, which is cheap and usually brief. But replies to
// our own requests would wait behind it, so a stall that lasts becomes a refusal, as on InfiniBand:
// we discard requests, and have them sent again once a receive is posted. Nothing is buffered.
//
// A request that fails its checks is rejected in its turn: the answers to earlier ones leave first.
#pragma once

#include <optional>

#include "device/soft/context.hpp"
#include "device/soft/rc/recv_scatter.hpp"
#include "device/soft/rc/requester.hpp"
#include "device/soft/rc/responder.hpp"

namespace dapple::device::soft {

class LinkOwner {
 public:
  // The link has closed, and has flushed both halves.
  virtual void on_link_down(const Fault& fault) noexcept = 0;
  virtual void on_drained() noexcept = 0;

 protected:
  ~LinkOwner() = default;
};

struct LinkParts {
  Context& context;
  Requester& requester;
  Responder& responder;
  LinkOwner& owner;
};

class Link : public Task, KeyUser, ReceiveWaiter {
 public:
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link();

  virtual DAT_RETURN post(const Request& request) noexcept;
  [[gnu::noinline]] virtual DAT_RETURN post_send_fast(std::uint32_t /*length*/,
                                                      const Segment& source, std::uint64_t cookie,
                                                      std::uint32_t flags) noexcept {
    return post(plain_send(source, cookie, flags));
  }
  [[gnu::noinline]] virtual DAT_RETURN post_write_fast(const Segment& source,
                                                       const DAT_RMR_TRIPLET& target,
                                                       std::uint64_t cookie,
                                                       std::uint32_t flags) noexcept {
    return post(plain_write(source, target, cookie, flags));
  }
  // False if the request queue is full even after a look for acknowledgements.
  bool make_room() noexcept;
  // Sends what has just been queued.
  virtual void on_queued() noexcept;

  // Completes the requests whose acknowledgements have arrived.
  void refresh() noexcept;
  void drain() noexcept;
  // Closes and flushes, without telling the owner.
  void shut_down() noexcept;

 protected:
  explicit Link(const LinkParts& parts);

  // What a subclass may do with a request instead of sending its payload in the stream.
  enum class Route : std::uint8_t { stream, pull, done, partly_done, wait };

  // At least `size` bytes of the inbound stream, or nothing.
  virtual Bytes peek(std::size_t size) noexcept = 0;
  virtual void consume(std::size_t size) noexcept = 0;
  // Moves a bounded amount of the stream into the landing. Returns whether there was any.
  virtual bool fill(RecvScatter& landing) noexcept = 0;
  // The same for a pull's payload, which the first call starts on.
  virtual bool fill_by_pull(RecvScatter& landing, bool first) noexcept;
  // Takes as much of the frame as there is room for. Returns whether it took any.
  virtual bool write(Outgoing& frame) noexcept = 0;
  virtual void collect_acks() noexcept = 0;
  virtual Route route(const Work& /*work*/) noexcept { return Route::stream; }
  virtual void on_request_done(const Header& /*header*/) noexcept {}
  // Whether what our own requests wait for may be stuck behind a stalled send.
  [[nodiscard]] virtual bool needs_inbound() const noexcept = 0;
  // Whether an error must queue behind our other frames to reach the peer.
  [[nodiscard]] virtual bool reports_in_stream() const noexcept { return false; }
  // Tells the peer, and returns once it can no longer touch the memory of posted work.
  virtual void close(const Fault& fault) noexcept = 0;
  // Returns once the peer can no longer be using the key.
  virtual void await_release(std::uint32_t /*key*/) noexcept {}
  [[nodiscard]] virtual bool started_directly() const noexcept { return false; }

  bool receive(unsigned frames) noexcept;
  bool transmit() noexcept;
  // Ends every entry point: acts on a fault, and answers drain().
  void settle() noexcept {
    if (fault_ || draining_) [[unlikely]] {
      settle_slowly();
    }
  }
  // The first fault stands.
  void fail(const Fault& fault) noexcept {
    if (!fault_) fault_ = rejection_ ? *rejection_ : fault;
  }
  // For when write() holds nothing back. Returns whether a rejection has now run its course.
  bool conclude_rejection() noexcept {
    if (!has_sent_rejection()) return false;
    fail(*rejection_);
    return true;
  }
  void acknowledge(std::uint32_t count) noexcept {
    if (!requester_.acknowledge(count, leaving_ == Leaving::request)) [[unlikely]] {
      fail(Fault::protocol("the peer acknowledged a request that was not sent"));
    }
  }
  void refuse_if_stalled() noexcept;
  // Gives up the request in progress, and has the peer send it again.
  void ask_again() noexcept;
  void send_control(FrameType type, std::uint32_t value = 0) noexcept;

  [[nodiscard]] bool failed() const { return fault_.has_value(); }
  [[nodiscard]] bool has_sent_rejection() const { return rejection_ && !has_chores(); }
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] bool draining() const { return draining_; }
  [[nodiscard]] bool between_frames() const { return inbound_ == Inbound::head; }
  [[nodiscard]] bool flowing() const { return between_frames() && intake_ == Intake::open; }
  [[nodiscard]] bool stalled() const { return intake_ == Intake::stalled; }
  [[nodiscard]] bool mid_frame() const { return leaving_ != Leaving::nothing; }
  // Whether transmit() has anything but requests to send.
  [[nodiscard]] bool has_chores() const {
    return mid_frame() || signal_due_ || rewind_due_ || error_due_ || responder_.has_response();
  }
  [[nodiscard]] const Frame& frame() const { return frame_; }

  Context& context_;
  Requester& requester_;
  Responder& responder_;
  Outgoing outgoing_;

 private:
  enum class Inbound : std::uint8_t { head, request, pull, response, discard };
  enum class Intake : std::uint8_t { open, stalled, refusing, awaiting_rewind, rejecting };
  enum class Leaving : std::uint8_t { nothing, request, response, control };

  void on_revoked(std::uint32_t key) noexcept override;
  void on_receive_posted() noexcept override;

  bool read_head() noexcept;
  void begin_request() noexcept;
  void reject(const Fault& fault) noexcept;
  void discard_request() noexcept;
  void begin_response() noexcept;
  void obey_control() noexcept;
  void stall() noexcept;
  void end_frame() noexcept;
  bool start_frame(bool& worked) noexcept;
  bool start_request(bool& worked) noexcept;
  void settle_slowly() noexcept;
  void go_down(const Fault& fault) noexcept;

  LinkOwner& owner_;
  Inbound inbound_ = Inbound::head;
  Intake intake_ = Intake::open;
  Leaving leaving_ = Leaving::nothing;
  bool signal_due_ = false;  // pause or resume, whichever fits intake_
  bool rewind_due_ = false;
  bool error_due_ = false;
  bool response_turn_ = false;
  bool draining_ = false;
  bool closed_ = false;
  unsigned stalled_polls_ = 0;
  std::optional<Fault> fault_;
  std::optional<Fault> rejection_;
  RecvScatter scatter_;
  Frame frame_;
};

}  // namespace dapple::device::soft
