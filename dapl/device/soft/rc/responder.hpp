// The receiving half of a reliable connection: checks the peer's requests and carries them out.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "base/assert.hpp"
#include "device/soft/rc/fault.hpp"
#include "device/soft/rc/frame.hpp"
#include "device/soft/rc/xrc_credits.hpp"
#include "device/soft/receive_queue.hpp"

namespace dapple::device::soft {

class Responder {
 public:
  Responder(KeyTable& keys, const QueuePairSpec& spec, CompletionSink& sink, std::uint32_t zone,
            std::uint32_t qpn)
      : keys_(keys),
        receiver_(keys, spec, sink),
        zone_(zone),
        qpn_(qpn),
        xrc_domain_(static_cast<SoftXrcDomain*>(spec.xrc_domain)),
        xrc_credits_(is_xrc() ? std::make_unique<XrcCredits>() : nullptr) {}

  [[nodiscard]] Receiver& receiver() { return receiver_; }
  [[nodiscard]] const Receiver& receiver() const { return receiver_; }
  [[nodiscard]] std::uint32_t zone() const { return zone_; }
  [[nodiscard]] std::uint32_t qpn() const { return qpn_; }
  // How many requests have been carried out.
  [[nodiscard]] std::uint32_t done() const { return done_; }
  [[nodiscard]] bool holds_receive() const { return holding_; }
  [[nodiscard]] bool is_xrc() const { return xrc_domain_ != nullptr; }
  [[nodiscard]] SoftXrcDomain& xrc_domain() const { return *xrc_domain_; }
  [[nodiscard]] XrcCredits& xrc_credits() const { return *xrc_credits_; }

  // Carries out a send whose payload is all at hand, if nothing stands in the way.
  [[gnu::always_inline]] bool try_deliver(const Header& header, const std::byte* payload) noexcept {
    const ReceiveQueue& queue = receiver_.queue();
    if (holding_ || !has_receive()) return false;
    const Receive& receive = queue.front();
    const std::uint32_t length = header.length;
    if (length > receive.capacity || !queue.usable(receive)) return false;
    if (receive.segment_count == 1) [[likely]] {
      place(pointer_to(segments_after(receive)->virtual_address), payload, length);
    } else {
      scatter(receive, payload, length);
    }
    complete_receive(header, receive.cookie);
    pop_receive();
    ++done_;
    return true;
  }

  // Whether the peer may access `target`, whose lmr_context is a remote key.
  [[nodiscard]] bool permits(const Segment& target, std::uint32_t right) const noexcept {
    // As on InfiniBand, an empty transfer names no memory.
    if (target.segment_length == 0) return true;
    const MrEntry* entry = keys_.find(target.lmr_context);
    return entry != nullptr && entry->allows(right, zone_, qpn_) &&
           entry->covers(target.virtual_address, target.segment_length);
  }
  // For a request that the link has carried out itself.
  void count_done() noexcept { ++done_; }

  [[nodiscard]] bool lacks_receive(const Header& header) const {
    return uses_receive(header) && !holding_ && !has_receive();
  }
  [[nodiscard]] bool has_receive() const {
    const ReceiveQueue& queue = receiver_.queue();
    return reserved_ != 0 ? !queue.empty() : queue.available() != 0;
  }
  // Sets available receives aside for the peer's next sends.
  void reserve(std::uint32_t count) noexcept {
    DAPPLE_ASSERT(count <= receiver_.queue().available());
    reserved_ += count;
    receiver_.queue().reserve(count);
  }
  [[nodiscard]] bool has_reserved() const {
    return reserved_ != 0 || (is_xrc() && xrc_credits_->size() != 0);
  }
  void release_reserved() noexcept {
    release_selected();
    if (is_xrc()) xrc_credits_->release();
  }
  // On XRC: makes this, which may be null, the queue of the next send.
  void select(XrcQueue* queue) noexcept;
  // Gives the next send the receive that backs its credit, if it has one.
  void redeem_credit(const XrcQueue& queue) noexcept;
  // Checks a request that does not lack a receive. Its payload, if any, then goes to destination(),
  // after which finish() is due. A request that is begun again keeps its receive.
  std::optional<Fault> begin(const Frame& frame) noexcept;
  [[nodiscard]] std::span<const Segment> destination() const { return destination_; }
  void finish(const Header& header) noexcept;
  void abandon() noexcept { destination_ = {}; }
  // Takes the next send's receive out of the queue, unless that has been done.
  void take_receive() noexcept;
  // Completes a receive that the peer has filled. False if there is none that long.
  bool finish_placed(const Header& header) noexcept;

  [[nodiscard]] bool has_response() const { return sent_ != queued_; }
  // Turns the oldest response into a frame, and forgets it once that has left.
  void respond(Outgoing& frame) noexcept;
  void response_left() noexcept { ++sent_; }

  // Whether a request in progress is using the key.
  std::optional<Fault> revoke(std::uint32_t key) noexcept;
  void flush() noexcept;
  // Completes the receive that is being filled, if any.
  void fail_receive(DAT_DTO_COMPLETION_STATUS status) noexcept;

 private:
  struct Response {
    Segment source;
    std::uint64_t value;  // an atomic's source
  };

  [[gnu::always_inline]] void complete_receive(const Header& header,
                                               std::uint64_t cookie) const noexcept {
    Completion& completion =
        receiver_.prepare(cookie, Opcode::receive, DAT_DTO_SUCCESS, header.length);
    if (header.has(Header::kImmediate | Header::kInvalidate | Header::kXrc)) [[unlikely]] {
      completion.opcode = header.type == FrameType::write   ? Opcode::receive_write_immediate
                          : header.has(Header::kImmediate)  ? Opcode::receive_immediate
                          : header.has(Header::kInvalidate) ? Opcode::receive_invalidate
                                                            : Opcode::receive;
      completion.queue_number = queue_number_;
    }
    completion.value = header.value;
    if (header.has(Header::kSolicited)) completion.flags |= Completion::kSolicited;
    receiver_.commit();
  }

  [[gnu::noinline]] static void scatter(const Receive& receive, const std::byte* payload,
                                        std::uint32_t length) noexcept {
    Cursor(segments_after(receive), length).scatter(payload, length);
  }
  [[gnu::always_inline]] void pop_receive() noexcept {
    ReceiveQueue& queue = receiver_.queue();
    if (reserved_ != 0) [[unlikely]] {
      --reserved_;
      queue.redeem();
    }
    queue.pop();
  }
  void complete_held(const Header& header) noexcept;
  void release_selected() noexcept {
    if (reserved_ != 0) receiver_.queue().release(std::exchange(reserved_, 0));
  }
  std::optional<Fault> begin_send(const Header& header) noexcept;
  std::optional<Fault> begin_fetch(const Frame& frame) noexcept;

  KeyTable& keys_;
  Receiver receiver_;
  std::uint32_t zone_;
  std::uint32_t qpn_;
  std::uint32_t done_ = 0;
  std::uint32_t reserved_ = 0;
  bool holding_ = false;
  std::uint32_t queue_number_ = 0;  // of the selected queue
  SoftXrcDomain* xrc_domain_;
  std::unique_ptr<XrcCredits> xrc_credits_;

  std::span<const Segment> destination_;
  Segment target_{};
  Receive held_{};
  std::array<Segment, kMaxSegments> held_segments_;
  std::uint32_t sent_ = 0;
  std::uint32_t queued_ = 0;
  std::array<Response, kMaxReads> responses_;
};

}  // namespace dapple::device::soft
