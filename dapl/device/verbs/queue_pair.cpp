#include "device/verbs/queue_pair.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/sigpipe_guard.hpp"

namespace dapple::device::verbs {
namespace {

std::uint32_t receive_window(const Port& port, const QueuePairSpec& spec) {
  return spec.shared_queue != nullptr ? 0 : std::min(spec.max_receives, port.largest_work_queue());
}

// Programs ask for a depth of zero, and read all the same.
std::uint8_t usable_read_depth(std::uint8_t asked, int most) {
  return static_cast<std::uint8_t>(std::min(std::max<int>(asked, 1), most));
}

Completion flushed_receive(std::uint64_t cookie) {
  Completion completion{};
  completion.cookie = cookie;
  completion.status = DAT_DTO_ERR_FLUSHED;
  return completion;
}

// It becomes text only inside the log, which copes with a lack of memory.
struct EndpointName {
  cm::QpType type;
  Address peer;
};

std::ostream& operator<<(std::ostream& out, const EndpointName& name) {
  if (name.type == cm::QpType::ud) return out << "a UD endpoint";
  if (name.peer.family() == AF_UNSPEC) return out << "an unconnected endpoint";
  return out << "the connection with " << dapple::to_string(name.peer) << " port "
             << name.peer.port();
}

}  // namespace

QueuePairBase::QueuePairBase(ProtectionDomain& pd, const QueuePairSpec& spec,
                             std::uint32_t request_slots)
    : EventTarget(static_cast<VerbsWorker*>(spec.worker)->mailbox()),
      receives_(pd, receive_window(pd.port(), spec), *this),
      pd_(pd),
      port_(pd.port()),
      worker_(static_cast<VerbsWorker&>(*spec.worker)),
      observer_(*spec.observer),
      shared_(static_cast<SharedReceiveQueue*>(spec.shared_queue)),
      type_(spec.type),
      read_depth_in_(usable_read_depth(spec.read_depth_in, port_.attributes().max_read_depth_in)),
      read_depth_out_(
          usable_read_depth(spec.read_depth_out, port_.attributes().max_read_depth_out)),
      owner_(spec.owner),
      receive_sink_(static_cast<CompletionGroup*>(spec.receive_queue)->sink()),
      max_receives_(spec.max_receives) {
  port_.require_alive();
  auto& receive_group = *static_cast<CompletionGroup*>(spec.receive_queue);
  request_room_ = static_cast<CompletionGroup*>(spec.request_queue)->reserve(request_slots);
  receive_room_ = shared_ != nullptr ? shared_->reserve(receive_group)
                                     : receive_group.reserve(receives_.window());

  ibv_qp_init_attr request{};
  request.qp_context = static_cast<EventTarget*>(this);
  request.qp_type = type_ == cm::QpType::ud ? IBV_QPT_UD : IBV_QPT_RC;
  request.send_cq = request_room_->queue().get();
  request.recv_cq = receive_room_->queue().get();
  request.cap.max_send_wr = request_slots;
  request.cap.max_send_sge = spec.max_request_segments + port_.header_segments();
  if (type_ == cm::QpType::xrc) {
    request.qp_type = IBV_QPT_XRC_SEND;
    request.recv_cq = nullptr;
  } else if (shared_ != nullptr) {
    request.srq = shared_->get();
  } else {
    request.cap.max_recv_wr = receives_.window();
    request.cap.max_recv_sge = spec.max_receive_segments + port_.header_segments();
  }
  hardware_ = port_.create_queue_pair(pd.get(), request);
  inline_limit_ = request.cap.max_inline_data;
  receives_.attach(hardware_.get());
  port_.tell_of_death(*this);
}

cm::QpInfo QueuePairBase::basic_info() const {
  cm::QpInfo info;
  info.type = type_;
  info.kind = cm::DeviceKind::verbs;
  info.qpn = hardware_->qp_num;
  info.lid = port_.lid();
  info.mtu = port_.mtu_code();
  info.read_depth = read_depth_in_;
  return info;
}

int QueuePairBase::try_modify(ibv_qp_attr& change, int mask) noexcept {
  std::optional<SigpipeGuard> no_signal;
  if (port_.traits().runs_over_tcp) no_signal.emplace();
  return ibv_modify_qp(hardware_.get(), &change, mask);
}

void QueuePairBase::modify(ibv_qp_attr& change, int mask, std::string_view action) {
  if (const int error = try_modify(change, mask | IBV_QP_STATE)) {
    throw system_failure(std::string(action) + " on " + port_.attributes().name, error,
                         DAT_RESOURCE_TEP);
  }
}

void QueuePairBase::initialise_for_iwarp() {
  port_.require_alive();
  if (initialised_) return;
  ibv_qp_attr change{};
  change.qp_state = IBV_QPS_INIT;
  change.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  change.port_num = port_.attributes().port;
  modify(change, IBV_QP_ACCESS_FLAGS | IBV_QP_PORT, "initialising a queue pair");
  initialised_ = true;
}

DAT_RETURN QueuePairBase::post_receive(const Segment* segments, std::uint32_t count,
                                       std::uint64_t cookie) noexcept {
  if (down_) {
    report_receive(flushed_receive(cookie));
    return DAT_SUCCESS;
  }
  if (receives_.posted() >= max_receives_) {
    receive_room_->queue().poll_cq();
    if (receives_.posted() >= max_receives_) return kQueueFull;
  }
  return receives_.post(segments, count, cookie);
}

// Verbs does not show which shared receives a queue pair has taken until they complete.
std::uint32_t QueuePairBase::pending_receives() noexcept {
  receive_room_->queue().poll_cq();
  return receives_.posted();
}

LinkReport QueuePairBase::link() const noexcept {
  return {DAPPLE_LINK_VERBS, "the adapter is an RDMA device", cause_};
}

void QueuePairBase::add_probes(status::Probes& probes) const noexcept {
  if (shared_ != nullptr) {
    shared_->add_probes(probes);
  } else {
    receives_.add_probes(probes);
  }
}

void QueuePairBase::poll_cq() noexcept {
  request_room_->queue().poll_cq();
  if (&receive_room_->queue() != &request_room_->queue()) receive_room_->queue().poll_cq();
}

void QueuePairBase::report_receive(Completion completion) noexcept {
  completion.owner = owner_;
  if (completion.status != DAT_DTO_SUCCESS) completion.opcode = Opcode::receive;
  // Verbs does not say whether a message was solicited.
  completion.flags = Completion::kSolicited;
  if (shared_ != nullptr) completion.flags |= Completion::kShared;
  if (type_ == cm::QpType::ud) completion.flags |= Completion::kDatagram;
  receive_sink_.next() = completion;
  receive_sink_.commit();
}

std::uint8_t QueuePairBase::receive_status(ibv_wc_status status) const {
  const bool too_long = port_.quirks().misreports_long_messages &&
                        (status == IBV_WC_LOC_QP_OP_ERR || status == IBV_WC_REM_INV_REQ_ERR);
  return to_status(too_long ? IBV_WC_LOC_LEN_ERR : status);
}

void QueuePairBase::on_work_failed() noexcept {
  if (!down_ && hardware_ && !std::exchange(failed_, true)) attend_soon();
}

DAT_RETURN QueuePairBase::on_post_refused(int error) noexcept {
  if (port_.quirks().refuses_posts_in_error && std::abs(error) == EINVAL) {
    receives_.freeze();
    on_work_failed();
    return failure(DAT_INVALID_STATE);
  }
  return post_failure(error, EndpointName{type_, remote_address_});
}

void QueuePairBase::note_cause(const char* subject, ibv_wc_status status) noexcept {
  if (status == IBV_WC_WR_FLUSH_ERR) return;
  log(Topic::ep, subject, " of queue pair ", hardware_ ? hardware_->qp_num : 0,
      " failed: ", ibv_wc_status_str(status));
  keep_first_cause(subject, ibv_wc_status_str(status));
}

void QueuePairBase::keep_first_cause(const char* subject, const char* cause) noexcept {
  if (cause_ != nullptr) return;
  failed_subject_ = subject;
  cause_ = cause;
}

void QueuePairBase::report_break() noexcept {
  const char* cause = cause_ != nullptr ? cause_ : "the peer or the device ended it";
  log(Topic::warning, EndpointName{type_, remote_address_}, " broke: ", failed_subject_,
      " failed on ", port_.attributes().name, ": ", cause);
  observer_.on_down(false);
}

bool QueuePairBase::is_in_error_state() const noexcept {
  ibv_qp_attr state{};
  ibv_qp_init_attr unused{};
  return ibv_query_qp(hardware_.get(), &state, IBV_QP_STATE, &unused) == 0 &&
         state.qp_state == IBV_QPS_ERR;
}

void QueuePairBase::on_async_event(ibv_event_type event) noexcept {
  // On a device that lives, this event goes to every queue pair, and is the fault of one.
  if (event == IBV_EVENT_SRQ_ERR && !port_.is_dead() &&
      (shared_ == nullptr || !hardware_ || !is_in_error_state())) {
    return;
  }
  if (event == IBV_EVENT_QP_LAST_WQE_REACHED) {
    last_receive_seen_ = true;
  } else {
    faulted_ = true;
    keep_first_cause("the queue pair", ibv_event_type_str(event));
  }
  on_work_failed();
}

std::chrono::milliseconds QueuePairBase::flush_limit() const {
  // A flush takes microseconds. This only bounds the wait for a driver that has stopped working.
  constexpr std::chrono::milliseconds kFlushLimit{2000};
  const Quirks& quirks = port_.quirks();
  if (quirks.flushes_once || (quirks.flushes_only_after_rtr && !could_receive_)) return {};
  return port_.is_dead() ? port_.time_left_to_flush() : kFlushLimit;
}

void QueuePairBase::enter_error_state() noexcept {
  receives_.freeze();
  if (!could_receive_ && receives_.in_hardware() == 0) return;
  ibv_qp_attr change{};
  change.qp_state = IBV_QPS_ERR;
  try_modify(change, IBV_QP_STATE);
}

bool QueuePairBase::awaits_last_wqe() const noexcept {
  const Quirks& quirks = port_.quirks();
  // iWARP has no such event: it gives back what it took before the change of state returns.
  return could_receive_ && !last_receive_seen_ && !port_.traits().runs_over_tcp &&
         !quirks.omits_last_wqe_event && !(quirks.omits_last_wqe_after_fault && faulted_);
}

bool QueuePairBase::receives_flushed() noexcept {
  if (shared_ == nullptr) {
    if (receives_.in_hardware() > 0) receive_room_->queue().poll_cq();
    return receives_.in_hardware() == 0;
  }
  if (awaits_last_wqe()) worker_.read_events();
  receive_room_->queue().poll_cq();
  return !awaits_last_wqe();
}

void QueuePairBase::flush_remaining_receives() noexcept {
  receives_.abandon([this](std::uint64_t cookie) { report_receive(flushed_receive(cookie)); });
}

void QueuePairBase::destroy_hardware() noexcept {
  const std::uint32_t number = hardware_->qp_num;
  receives_.abandon([](std::uint64_t /*cookie*/) {});
  if (shared_ != nullptr && !down_) {
    down_ = true;
    enter_error_state();
    wait_until([this] { return receives_flushed(); }, flush_limit());
  }
  pd_.revoke_windows_of(hardware_.get());
  hardware_.reset();
  // Some drivers leave a destroyed queue pair's completions behind, and those point at us.
  poll_cq();
  if (shared_ == nullptr) return;
  const bool doubtful = port_.quirks().loses_shared_receives ||
                        (!port_.traits().runs_over_tcp && !last_receive_seen_);
  shared_->detach(number, could_receive_ && doubtful);
}

}  // namespace dapple::device::verbs
