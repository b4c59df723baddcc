#include "device/verbs/ib/queue_pair.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/log.hpp"

namespace dapple::device::verbs {

IbQueuePair::IbQueuePair(ProtectionDomain& pd, const QueuePairSpec& spec)
    : QueuePairBase(pd, spec, SendQueue::slots_for(pd.port(), spec)), sends_(*this, pd, spec) {
  if (type_ == cm::QpType::ud) {
    pd.note_datagrams();
  } else if (type_ == cm::QpType::rc) {
    receives_.deliver_plain(spec);
    IbQueuePair::to_init();  // now, to keep a system call out of the connect
  }
  if (shared_ != nullptr) shared_->attach(hardware()->qp_num, *this);
}

IbQueuePair::~IbQueuePair() {
  receives_.abandon([](std::uint64_t /*cookie*/) {});
  sends_.mute();
  let_datagrams_leave();
  sends_.abandon();
  destroy_hardware();
}

cm::QpInfo IbQueuePair::info() const {
  cm::QpInfo info = basic_info();
  if (answer_) {
    GidTable::write_answer(*answer_, info);
  } else {
    port_.gids().write_request(info);
    if (type_ == cm::QpType::ud) info.gid = port_.attributes().gid;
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
  if (type_ == cm::QpType::ud) {
    modify(change, 0, "making a UD queue pair ready to receive");
    could_receive_ = true;
    return;
  }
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

std::unique_ptr<cm::AddressHandle> IbQueuePair::create_address_handle(
    const cm::QpInfo& remote, const Address& /*remote_address*/) {
  port_.require_same_fabric(remote);
  const Route route = port_.gids().route_datagrams(remote.gid);
  ibv_ah_attr path = port_.path_for(route, remote.lid);
  auto destination = std::make_shared<Destination>();
  destination->path = own(ibv_create_ah(&pd_.get(), &path), "creating an address handle");
  destination->qkey = remote.qkey;
  return std::make_unique<DatagramPeer>(
      std::move(destination), port_.traits().addressed_by_ip
                                  ? remote.gid
                                  : infiniband_node(route.source.gid, remote.gid, remote.lid));
}

void IbQueuePair::on_receive(const Receive& receive, const ibv_wc& result,
                             const std::byte* /*header*/) noexcept {
  Completion completion{};
  completion.cookie = receive.cookie;
  completion.status = receive_status(result.status);
  if (result.status != IBV_WC_SUCCESS) {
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
  if (type_ == cm::QpType::ud) {
    completion.sender_qpn = result.src_qp;
    completion.sender_node = sender_of(receive, result);
  }
  report_receive(completion);
}

cm::Gid IbQueuePair::sender_of(const Receive& receive, const ibv_wc& result) const {
  std::array<std::uint8_t, kDatagramHeaderSize> header{};
  if ((result.wc_flags & IBV_WC_GRH) != 0) {
    std::size_t filled = 0;
    for (const Segment& segment : receive.segments) {
      const auto size = std::min<std::size_t>(segment.segment_length, header.size() - filled);
      if (size > 0) std::memcpy(&header[filled], bytes_of(segment), size);
      filled += size;
    }
  }
  const Attributes& attributes = port_.attributes();
  if (port_.traits().addressed_by_ip) return datagram_source(header);
  cm::Gid source;
  std::copy_n(header.begin() + offsetof(ibv_grh, sgid), source.size(), source.begin());
  return infiniband_node(attributes.gid, source, result.slid);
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

void IbQueuePair::drain() noexcept {
  draining_ = true;
  sends_.report_when_idle();
  attend_soon();
}

void IbQueuePair::attend() noexcept {
  if (!down_) poll_send_cq();
  if (failed_ && !down_ && (port_.is_dead() || !recover_datagrams())) {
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

// A UD queue pair serves many peers, and one failed datagram need not be its end.
bool IbQueuePair::recover_datagrams() noexcept {
  ibv_qp_attr state{};
  ibv_qp_init_attr unused{};
  if (type_ != cm::QpType::ud || ibv_query_qp(hardware(), &state, IBV_QP_STATE, &unused) != 0) {
    return false;
  }
  if (state.qp_state == IBV_QPS_SQE) {
    state.qp_state = IBV_QPS_RTS;
    if (ibv_modify_qp(hardware(), &state, IBV_QP_STATE) != 0) return false;
  }
  failed_ = state.qp_state != IBV_QPS_RTS || (sends_.holds_requests() && sends_.in_flight() == 0);
  return !failed_;
}

void IbQueuePair::let_datagrams_leave() noexcept {
  if (type_ != cm::QpType::ud) return;
  wait_until(
      [this] {
        if (sends_.in_flight() > 0) poll_send_cq();
        return sends_.in_flight() == 0;
      },
      flush_limit());
}

void IbQueuePair::shut_down() noexcept {
  if (std::exchange(down_, true)) return;
  draining_ = false;
  let_datagrams_leave();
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
  if (!flushed && !port_.is_dead()) {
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
