// The protocol of a reliable connection, over a stream of bytes each way that a subclass supplies.
//
// A link is four state machines: its life (LinkState), what it does with the peer's requests
// (Admission), and the frame in progress each way (Receiving and Sending, below). link.cpp has the
// first, link_receive.cpp the next two, and link_transmit.cpp the last. link_credits.cpp
// deals with the lack of receives, and link_xrc.cpp with sends that choose their queue.
#pragma once

#include "device/soft/context.hpp"
#include "device/soft/rc/admission.hpp"
#include "device/soft/rc/link_state.hpp"
#include "device/soft/rc/recv_scatter.hpp"
#include "device/soft/rc/requester.hpp"
#include "device/soft/rc/responder.hpp"
#include "device/soft/rc/send_credits.hpp"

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

class Link : public Task, protected KeyUser, ReceiveWaiter {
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
  // As in XrcUser.
  void on_queue_freed(const XrcQueue& queue) noexcept;
  virtual void add_probes(status::Probes& probes) const noexcept;

 protected:
  explicit Link(const LinkParts& parts);

  // How a request's payload travels.
  enum class Route : std::uint8_t {
    stream,       // behind its head
    rendezvous,   // the peer copies it from our memory
    done,         // it needs no frame: the link has carried it out
    partly_done,  // the same, but for the budget
    wait,         // not decided yet
  };

  // At least `size` bytes of the inbound stream, or nothing.
  virtual Bytes peek(std::size_t size) noexcept = 0;
  virtual void consume(std::size_t size) noexcept = 0;
  // Moves up to about kPollBudget of the stream into memory. Returns whether there was any.
  virtual bool fill(RecvScatter& scatter) noexcept = 0;
  // The same for a payload that is still in the sender's memory.
  virtual bool fill_by_rendezvous(RecvScatter& scatter, bool first) noexcept;
  // Takes as much of the frame as there is room for, up to about `budget` bytes. Returns whether it
  // took any.
  virtual bool write(Outgoing& frame, std::uint32_t budget) noexcept = 0;
  virtual void collect_acks() noexcept = 0;
  // Completes the requests that the link can carry out without the peer's help.
  virtual void finish_unaided() noexcept {}
  // Takes what it copies off `budget`.
  virtual Route route(const Work& /*work*/, std::uint32_t& /*budget*/) noexcept {
    return Route::stream;
  }
  virtual void on_request_done(const Header& /*header*/) noexcept {}
  // Whether what our own requests wait for may be stuck behind a send that has no receive.
  [[nodiscard]] virtual bool needs_inbound() const noexcept = 0;
  // Whether an error must queue behind our other frames to reach the peer.
  [[nodiscard]] virtual bool reports_in_stream() const noexcept { return false; }
  // Tells the peer, and returns once it can no longer touch the memory of posted work.
  virtual void close(const Fault& fault) noexcept = 0;
  // Whether the next request is partly done.
  [[nodiscard]] virtual bool started_directly() const noexcept { return false; }

  bool try_to_go_idle() noexcept override;

  // Each returns whether it did anything.
  bool receive(unsigned frames) noexcept;
  bool transmit(std::uint32_t budget = kPollBudget) noexcept;
  // Ends every entry point: acts on a fault, and answers drain().
  void settle() noexcept {
    if (!state_.open()) [[unlikely]] {
      settle_slowly();
    }
  }
  // The first fault stands.
  void fail(const Fault& fault) noexcept;
  // Fails the peer's current request, once our responses to its earlier ones have left.
  void reject(const Fault& fault) noexcept;
  // For when write() holds nothing back. Returns whether a rejection has now run its course.
  bool conclude_rejection() noexcept {
    if (!has_sent_rejection()) return false;
    fail(*admission_.rejection());
    return true;
  }
  void acknowledge(std::uint32_t count) noexcept {
    if (!requester_.acknowledge(count, sending_ == Sending::request)) [[unlikely]] {
      fail(Fault::protocol("the peer acknowledged a request that was not sent"));
    }
  }
  void pause_if_rnr() noexcept;
  // For rest().
  void expire_reservations() noexcept;
  // For a peer that has offered them, before the first request.
  void enable_credits() { credits_.enable(); }
  // Gives up the request in progress, and has the peer send it again.
  void ask_again() noexcept;
  void send_control(FrameType type, std::uint32_t value = 0) noexcept;
  // On XRC, for the send that comes next. False if that has failed the link.
  bool aim_at_queue(std::uint32_t number) noexcept;

  [[nodiscard]] const LinkState& state() const { return state_; }
  [[nodiscard]] const Admission& admission() const { return admission_; }
  [[nodiscard]] bool has_sent_rejection() const {
    return admission_.rejection() != nullptr && !has_frames_due();
  }
  [[nodiscard]] bool heard_farewell() const { return heard_farewell_; }
  [[nodiscard]] bool receiving_frame() const { return receiving_ != Receiving::head; }
  [[nodiscard]] bool sending_frame() const { return sending_ != Sending::nothing; }
  // Whether transmit() has anything but requests to send.
  [[nodiscard]] bool has_frames_due() const {
    return sending_frame() || admission_.has_frame_due() || requester_.rewind_due() ||
           responder_.has_response() || grant_.state == Grant::State::due;
  }
  [[nodiscard]] const Frame& frame() const { return frame_; }

  Context& context_;
  Requester& requester_;
  Responder& responder_;
  Outgoing outgoing_;
  // Set while the link waits in line for a receive. A subclass may put it where the peer sees it.
  std::uint8_t* lacks_receive_ = &own_lacks_receive_;

 private:
  // What the next inbound bytes are. Every frame leads from `head` to at most one other, and back.
  enum class Receiving : std::uint8_t { head, request, rendezvous, response, discarded };
  // What outgoing_ holds. It is `nothing` between any two frames.
  enum class Sending : std::uint8_t { nothing, request, response, control };

  // The peer's credit request: none -> asked -> due -> none. It stays `asked` while it waits its
  // turn.
  struct Grant {
    enum class State : std::uint8_t { none, asked, due };
    State state = State::none;
    std::uint32_t count = 0;
  };

  // Comes before any use of registered memory that may outlast the call.
  void use_keys() noexcept { context_.keys.watch(*this); }
  void on_watched() noexcept override { requester_.mark_revoked(context_.keys); }
  void on_revoked(std::uint32_t key) noexcept override;
  void settle_slowly() noexcept;
  void go_down() noexcept;

  void on_receive_posted() noexcept override;
  void on_rnr() noexcept;
  void wait_for_receive() noexcept;
  void on_credit_frame() noexcept;
  void grant_credits() noexcept;
  void reserve_receives(std::uint32_t count) noexcept;
  void start_reservation_term() noexcept;
  void ask_for_credits(std::uint32_t count) noexcept;

  bool read_xrc_head() noexcept;
  void select_queue(XrcQueue* queue) noexcept;
  void grant_xrc_credits() noexcept;

  bool read_head() noexcept;
  void begin_request() noexcept;
  void discard_payload(std::uint32_t size) noexcept;
  void begin_response() noexcept;
  void obey_control() noexcept;
  void end_frame() noexcept;

  // What came of looking for something to send.
  enum class Started : std::uint8_t { nothing, frame, direct_access };
  Started start_frame(std::uint32_t& budget) noexcept;
  Started start_request(std::uint32_t& budget) noexcept;

  LinkOwner& owner_;
  Receiving receiving_ = Receiving::head;
  Sending sending_ = Sending::nothing;
  Sending last_turn_ = Sending::request;  // of requests and responses, when both are waiting
  LinkState state_;
  Grant grant_;
  Admission admission_;
  SendCredits credits_;
  Clock::time_point reserved_at_;
  std::chrono::milliseconds reservation_term_{25};
  RecvScatter scatter_;
  Frame frame_;
  bool heard_farewell_ = false;
  std::uint8_t own_lacks_receive_ = 0;
};

}  // namespace dapple::device::soft
