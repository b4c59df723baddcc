// What a link does about receives: waiting its turn for one, and granting credits for them. See
// ReceiveQueue for the turns, and SendCredits for the sender's side.
#include "device/soft/rc/link.hpp"

namespace dapple::device::soft {

void Link::on_rnr() noexcept {
  // The consumer has polled this often and has still not posted a receive.
  constexpr unsigned kPollsBeforePause = 64;
  const unsigned polls = admission_.note_rnr();
  wait_for_receive();
  if (polls > kPollsBeforePause && needs_inbound()) pause_if_rnr();
}

void Link::pause_if_rnr() noexcept {
  // Only a post can end a pause. One may have come since the last poll, and ended our wait.
  if (!admission_.rnr() || responder_.has_receive()) return;
  wait_for_receive();
  admission_.pause();
  grant_ = {};
}

void Link::wait_for_receive() noexcept {
  *lacks_receive_ = 1;
  responder_.receiver().queue().wait(*this);
}

void Link::on_receive_posted() noexcept {
  *lacks_receive_ = 0;
  if (state_.closed()) return;
  if (admission_.paused()) {
    reserve_receives(1);
    admission_.resume();
    on_queued();
  } else if (admission_.rnr()) {
    reserve_receives(1);
    // Left for the next poll, so that a consumer that is behind gets its messages in batches.
    context_.poller.rouse(*this);
  } else if (grant_.state == Grant::State::asked) {
    grant_credits();
    on_queued();
  }
}

void Link::on_credit_frame() noexcept {
  const Header& header = frame_.header;
  const bool request = header.type == FrameType::credit_request;
  if (request && credits_.enabled() && admission_.discarding()) return;
  const bool in_turn =
      request ? grant_.state == Grant::State::none : credits_.receive(header.value);
  if (!credits_.enabled() || !in_turn) return fail(Fault::protocol("the peer misused credits"));
  if (!request) return;
  // Every send that had a credit came before this frame, and the answer replaces the peer's count.
  responder_.release_reserved();
  grant_ = {Grant::State::asked, std::min<std::uint32_t>(header.value, kMaxCredits)};
  if (responder_.is_xrc()) {
    std::copy_n(frame_.queues.begin(), grant_.count, responder_.xrc_credits().asked.begin());
  }
  grant_credits();
}

void Link::grant_credits() noexcept {
  if (responder_.is_xrc()) return grant_xrc_credits();
  ReceiveQueue& queue = responder_.receiver().queue();
  const std::uint32_t count = std::min(grant_.count, queue.share());
  if (count == 0 && grant_.count != 0) return wait_for_receive();
  if (count != 0) reserve_receives(count);
  grant_ = {Grant::State::due, count};
}

void Link::reserve_receives(std::uint32_t count) noexcept {
  responder_.reserve(count);
  if (responder_.receiver().shares()) start_reservation_term();
}

void Link::start_reservation_term() noexcept {
  reserved_at_ = Clock::now();
  context_.poller.poll_again_later(*this);
}

// A sender that is stopped must not keep a shared queue's receives from the others. If it was only
// slow, its send meets an RNR, and it gets longer the next time.
void Link::expire_reservations() noexcept {
  constexpr std::chrono::milliseconds kLongestTerm{800};
  if (!responder_.has_reserved() || !responder_.receiver().shares()) return;
  if (Clock::now() - reserved_at_ < reservation_term_) {
    return context_.poller.poll_again_later(*this);
  }
  reservation_term_ = std::min(2 * reservation_term_, kLongestTerm);
  responder_.release_reserved();
}

}  // namespace dapple::device::soft
