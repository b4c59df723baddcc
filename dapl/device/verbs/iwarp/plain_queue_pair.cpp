#include "device/verbs/iwarp/plain_queue_pair.hpp"

namespace dapple::device::verbs {

PlainIwarpQueuePair::PlainIwarpQueuePair(ProtectionDomain& pd, const QueuePairSpec& spec)
    : QueuePairBase(pd, spec, PlainRequestQueue::slots_for(pd.port(), spec)),
      requests_(*this, pd, spec) {
  if (shared_ != nullptr) shared_->attach(hardware()->qp_num, *this);
}

PlainIwarpQueuePair::~PlainIwarpQueuePair() {
  opening_ = Opening::done;
  requests_.mute();
  abandoned_id_.reset();
  destroy_hardware();
}

void PlainIwarpQueuePair::to_init() {
  initialise_for_iwarp();
  // The kernel takes it on from here, with no word to us.
  could_receive_ = true;
}

void PlainIwarpQueuePair::to_rts(const cm::Path& path) {
  constexpr std::chrono::milliseconds kFirstStep{40};
  remote_address_ = path.remote_address;
  reads_at_once_ = path.read_depth_out;
  if (port_.quirks().mishandles_early_data) {
    opening_ = path.role == cm::Role::acceptor ? Opening::waiting : Opening::nudging;
    established_at_ = Clock::now();
    next_step_ = kFirstStep;
  }
  if (opening_ != Opening::waiting) requests_.open(reads_at_once_);
  if (requests_.holds_requests()) attend_later();
}

DAT_RETURN PlainIwarpQueuePair::post(const Request& request) noexcept {
  if (opening_ == Opening::done) return requests_.post(request);
  open_step();
  if (opening_ != Opening::done) attend_later();
  return requests_.post(request);
}

void PlainIwarpQueuePair::open_step() noexcept {
  constexpr std::chrono::seconds kLastStep{5};
  poll_cq();
  if (opening_ == Opening::done) return;
  const Clock::duration age = Clock::now() - established_at_;
  if (requests_.heard_peer()) return end_opening();
  if (age < next_step_) return;
  if (opening_ == Opening::nudging && requests_.has_sent()) requests_.nudge();
  next_step_ = 2 * age;
  if (opening_ == Opening::waiting || next_step_ > kLastStep) end_opening();
}

void PlainIwarpQueuePair::end_opening() noexcept {
  if (std::exchange(opening_, Opening::done) == Opening::waiting) requests_.open(reads_at_once_);
}

void PlainIwarpQueuePair::on_receive(const Receive& receive, const ibv_wc& result,
                                     const std::byte* /*header*/) noexcept {
  Completion completion{};
  completion.cookie = receive.cookie;
  completion.opcode = Opcode::receive;
  completion.status = receive_status(result.status);
  if (result.status == IBV_WC_SUCCESS) {
    completion.length = result.byte_len;
    end_opening();
  } else if (result.status != IBV_WC_WR_FLUSH_ERR) {
    receive_failed_ = true;
    note_cause("a receive", result.status);
    on_work_failed();
  }
  report_receive(completion);
}

// A flush alone is no fault: an orderly close brings one too, before rdma_cm reports it.
bool PlainIwarpQueuePair::break_if_faulty() noexcept {
  if (down_ || (!faulted_ && !receive_failed_ && !requests_.has_fault())) return false;
  shut_down();
  report_break();
  return true;
}

void PlainIwarpQueuePair::report_failure() noexcept {
  if (down_) return;
  poll_cq();
  worker_.read_events();
  break_if_faulty();
}

std::uint32_t PlainIwarpQueuePair::pending_requests() noexcept {
  poll_send_cq();
  return requests_.pending();
}

void PlainIwarpQueuePair::add_probes(status::Probes& probes) const noexcept {
  QueuePairBase::add_probes(probes);
  requests_.add_probes(probes);
}

void PlainIwarpQueuePair::drain() noexcept {
  draining_ = true;
  attend_soon();
}

void PlainIwarpQueuePair::attend() noexcept {
  if (down_) return;
  poll_send_cq();
  if (opening_ != Opening::done) open_step();
  if (break_if_faulty()) return;
  if (draining_ && requests_.pending() == 0) {
    draining_ = false;
    observer_.on_drained();
  } else if (draining_ || requests_.holds_requests() || opening_ != Opening::done) {
    // The consumer has no reason to poll.
    attend_later();
  }
}

void PlainIwarpQueuePair::shut_down() noexcept {
  if (std::exchange(down_, true)) return;
  draining_ = false;
  opening_ = Opening::done;
  requests_.freeze();
  enter_error_state();
  wait_until(
      [this] {
        poll_send_cq();
        return receives_flushed() && requests_.is_flushed();
      },
      flush_limit());
  requests_.abandon();
  flush_remaining_receives();
}

}  // namespace dapple::device::verbs
