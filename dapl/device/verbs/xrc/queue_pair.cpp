#include "device/verbs/xrc/queue_pair.hpp"

#include "device/verbs/xrc/calls.hpp"

namespace dapple::device::verbs {

XrcQueuePair::XrcQueuePair(ProtectionDomain& pd, const QueuePairSpec& spec)
    : IbQueuePair(pd, spec),
      domain_(static_cast<VerbsXrcDomain&>(*spec.xrc_domain)),
      endpoint_(spec.owner),
      receiver_(
          create_xrc_receiver(port_.context(), domain_.get(), static_cast<EventTarget*>(this))) {
  to_init();
  domain_.attach(receiver_->qp_num, *this);
}

XrcQueuePair::~XrcQueuePair() {
  sends_.mute();
  shut_down();
  const std::uint32_t number = receiver_->qp_num;
  receiver_.reset();
  // Its completions are the queues', and stay after it.
  domain_.poll_cq();
  domain_.detach(number);
}

cm::QpInfo XrcQueuePair::info() const {
  cm::QpInfo info = IbQueuePair::info();
  info.receive_qpn = receiver_->qp_num;
  info.rdma_srq = domain_.rdma_srq();
  return info;
}

void XrcQueuePair::to_rtr(const cm::Path& path) {
  peer_receiver_ = path.remote.receive_qpn;
  sends_.set_rdma_srq(path.remote.rdma_srq);
  IbQueuePair::to_rtr(path);
}

// It is given RC's attributes. Linux's table of transitions (core/verbs.c) shares those out.
int XrcQueuePair::try_modify(ibv_qp_attr& change, int mask) noexcept {
  constexpr int kReceiverOnly = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  constexpr int kSenderOnly = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  constexpr std::chrono::milliseconds kFlushTime{100};
  if (change.qp_state == IBV_QPS_ERR) flush_by_ = std::chrono::steady_clock::now() + kFlushTime;
  ibv_qp_attr for_sender = change;
  for_sender.dest_qp_num = peer_receiver_;
  const int error = ibv_modify_qp(receiver_.get(), &change, mask & ~kSenderOnly);
  const int sender_error = IbQueuePair::try_modify(for_sender, mask & ~kReceiverOnly);
  return error != 0 ? error : sender_error;
}

// The event says that a receive which was being filled has been flushed. No manual promises it for
// XRC, so it gets only a short wait.
bool XrcQueuePair::receives_flushed() noexcept {
  if (could_receive_ && !last_receive_seen_) worker_.read_events();
  domain_.poll_cq();
  return !could_receive_ || last_receive_seen_ || std::chrono::steady_clock::now() >= flush_by_;
}

void XrcQueuePair::report_failure() noexcept {
  if (down_) return;
  domain_.poll_cq();
  IbQueuePair::report_failure();
}

// Verbs does not show which shared receives a queue pair has taken until they complete.
std::uint32_t XrcQueuePair::pending_receives() noexcept {
  domain_.poll_cq();
  return 0;
}

Completion XrcQueuePair::note_receive(const ibv_wc& result) noexcept {
  Completion completion{};
  completion.owner = endpoint_;
  completion.opcode = Opcode::receive;
  completion.status = receive_status(result.status);
  completion.flags = Completion::kShared | Completion::kXrc | Completion::kSolicited;
  if (result.status != IBV_WC_SUCCESS) {
    note_cause("a receive", result.status);
    on_work_failed();
    return completion;
  }
  completion.length = result.byte_len;
  if ((result.wc_flags & IBV_WC_WITH_IMM) != 0) {
    completion.opcode = Opcode::receive_immediate;
    completion.value = result.imm_data;
  }
  return completion;
}

}  // namespace dapple::device::verbs
