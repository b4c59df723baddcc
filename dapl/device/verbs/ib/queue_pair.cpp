#include "device/verbs/ib/queue_pair.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace dapple::device::verbs {

IbQueuePair::IbQueuePair(ProtectionDomain& pd, const QueuePairSpec& spec)
    : QueuePairBase(pd, spec, SendQueue::slots_for(pd.port(), spec)), sends_(*this, pd, spec) {
  if (type_ == cm::QpType::rc) {
    receives_.deliver_plain(spec);
    IbQueuePair::to_init();  // now, to keep a system call out of the connect
  }
  if (shared_ != nullptr) shared_->attach(hardware()->qp_num, *this);
}

void IbQueuePair::destroy() noexcept {
  if (hardware() == nullptr) return;
  receives_.abandon([](std::uint64_t /*cookie*/) {});
  sends_.mute();
  sends_.abandon();
  destroy_hardware();
}

cm::QpInfo IbQueuePair::info() const {
  cm::QpInfo info = basic_info();
  if (answer_) {
    GidTable::write_answer(*answer_, info);
  } else {
    port_.gids().write_request(info);
  }
  return info;
}

void IbQueuePair::to_init() {
  port_.require_alive();
  if (initialised_) return;
  ibv_qp_attr change{};
  change.qp_state = IBV_QPS_INIT;
  change.pkey_index = port_.pkey_index();
  change.port_num = port_.attributes().port;
  change.qkey = cm::kStockQkey;
  // Regions and windows alone decide what a peer may do.
  change.qp_access_flags = to_remote_access(
      {.remote_read = true, .remote_write = true, .remote_atomic = port_.attributes().atomics});
  const int own = type_ == cm::QpType::ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  modify(change, IBV_QP_PKEY_INDEX | IBV_QP_PORT | own, "initialising a queue pair");
  initialised_ = true;
}

void IbQueuePair::to_rtr(const cm::Path& path) {
  port_.require_alive();
  ibv_qp_attr change{};
  change.qp_state = IBV_QPS_RTR;
  remote_address_ = path.remote_address;
  port_.require_same_fabric(path.remote);
  const bool acceptor = path.role == cm::Role::acceptor;
  const Route route = acceptor ? port_.gids().route_to_requester(path.remote)
                               : port_.gids().route_to_acceptor(path.remote);
  change.ah_attr = port_.path_for(route, path.remote.lid);
  change.path_mtu = static_cast<ibv_mtu>(path.mtu);
  change.dest_qp_num = path.remote.qpn;
  change.rq_psn = path.remote.psn;
  change.max_dest_rd_atomic = read_depth_in_;
  change.min_rnr_timer = port_.settings().rnr_timer;
  const int mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  if (const int error = try_modify(change, mask)) {
    throw system_failure("connecting from GID " + describe(route.source) + " of " +
                             port_.attributes().name + ", whose port is " +
                             port_.attributes().port_state + ", to GID " +
                             to_string(to_address(route.destination, 0)) + ", LID " +
                             std::to_string(path.remote.lid),
                         error, DAT_RESOURCE_TEP);
  }
  if (acceptor) answer_ = route;
  could_receive_ = true;
}

void IbQueuePair::to_rts(const cm::Path& path) {
  const Settings& settings = port_.settings();
  ibv_qp_attr change{};
  change.qp_state = IBV_QPS_RTS;
  change.sq_psn = path.local_psn;
  change.timeout = std::max(settings.ack_timer, port_.limits().local_ca_ack_delay);
  change.retry_cnt = settings.ack_retry;
  change.rnr_retry = settings.rnr_retry;
  change.max_rd_atomic = std::max<std::uint8_t>(path.read_depth_out, 1);
  const int reliable =
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  modify(change, IBV_QP_SQ_PSN | (type_ != cm::QpType::ud ? reliable : 0),
         "making a queue pair ready to send");
  if (type_ != cm::QpType::ud && path.role == cm::Role::acceptor) sends_.pause();
}

void IbQueuePair::on_receive(const Receive& receive, const ibv_wc& result,
                             const std::byte* /*header*/) noexcept {
  Completion completion{};
  completion.cookie = receive.cookie;
  completion.status = receive_status(result.status);
  if (result.status != IBV_WC_SUCCESS) {
    annotate(completion, receive, result);
    report_receive(completion);
    note_cause("a receive", result.status);
    on_work_failed();
    return;
  }
  const unsigned invalidated =
      IBV_WC_WITH_INV | (port_.quirks().uses_kernel_invalidate_flag ? kKernelInvalidateFlag : 0);
  completion.length = result.byte_len;
  completion.opcode = Opcode::receive;
  if ((result.wc_flags & IBV_WC_WITH_IMM) != 0) {
    const bool write = result.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
    completion.opcode = write ? Opcode::receive_write_immediate : Opcode::receive_immediate;
    completion.value = result.imm_data;
  } else if ((result.wc_flags & invalidated) != 0) {
    completion.opcode = Opcode::receive_invalidate;
    completion.value = result.invalidated_rkey;
  }
  annotate(completion, receive, result);
  report_receive(completion);
}

void IbQueuePair::add_probes(status::Probes& probes) const noexcept {
  QueuePairBase::add_probes(probes);
  sends_.add_probes(probes);
}

std::uint32_t IbQueuePair::pending_requests() noexcept {
  poll_send_cq();
  sends_.probe();
  return sends_.pending();
}

void IbQueuePair::report_failure() noexcept {
  if (down_) return;
  poll_cq();
  if (failed_) attend();
}

// A program may disconnect as soon as it has the last message. That takes the handshake's socket,
// and Soft-RoCE's acknowledgements wait for a kernel thread.
bool IbQueuePair::await_last_acks() noexcept {
  constexpr std::chrono::milliseconds kPatience{100};
  if (down_ || !sends_.owes_events()) return false;
  last_acks_due_ = std::chrono::steady_clock::now() + kPatience;
  attend_later();
  return true;
}

void IbQueuePair::drain() noexcept {
  draining_ = true;
  sends_.report_when_idle();
  attend_soon();
}

void IbQueuePair::attend() noexcept {
  if (!down_) poll_send_cq();
  if (last_acks_due_ && !down_) {
    if (!failed_ && sends_.owes_events() && std::chrono::steady_clock::now() < *last_acks_due_) {
      return attend_later();
    }
    shut_down();
    return observer_.on_down(true);
  }
  if (failed_ && !down_ && (port_.is_dead() || !recover())) {
    shut_down();
    report_break();
    return;
  }
  if (draining_ && sends_.pending() == 0) {
    draining_ = false;
    observer_.on_drained();
  } else if (draining_ || sends_.holds_requests()) {
    // The consumer has no reason to poll.
    if (draining_) sends_.probe();
    attend_later();
  }
}

void IbQueuePair::shut_down() noexcept {
  if (std::exchange(down_, true)) return;
  draining_ = false;
  sends_.freeze();
  enter_error_state();
  // Only the hardware knows which unsignalled requests had finished: it flushes just the others.
  sends_.probe();
  const bool flushed = wait_until(
      [this] {
        if (sends_.in_flight() > 0) poll_send_cq();
        return receives_flushed() && sends_.in_flight() == 0;
      },
      flush_limit());
  if (!flushed && !port_.is_dead() && flush_limit().count() != 0) {
    log(Topic::warning, port_.attributes().name, " did not flush queue pair ", hardware()->qp_num,
        " in ", flush_limit().count(), " ms");
  }
  sends_.abandon();
  flush_remaining_receives();
}

DAT_RETURN IbRcQueuePair::post_send_fast(std::uint32_t length, const Segment& source,
                                         std::uint64_t cookie, std::uint32_t flags) noexcept {
  return sends_.post_send_fast(length, source, cookie, flags);
}

DAT_RETURN IbRcQueuePair::post_receive_fast(std::uint32_t length, const Segment& buffer,
                                            std::uint64_t cookie) noexcept {
  if (!receives_.has_free_slot()) [[unlikely]] {
    return QueuePair::post_receive_fast(length, buffer, cookie);
  }
  return receives_.post_plain(buffer, cookie);
}

}  // namespace dapple::device::verbs
