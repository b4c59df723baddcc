#include "device/verbs/ib/rdma_cm_queue_pair.hpp"

#include <algorithm>

namespace dapple::device::verbs {

// The route is rdma_cm's. Rights, depths and timers are as with the socket manager.
void RdmaCmQueuePair::change_state(ibv_qp_attr& change, int mask, const cm::Path& path) {
  port_.require_alive();
  const Settings& settings = port_.settings();
  if (change.qp_state == IBV_QPS_INIT) {
    if (settings.pkey != 0 && change.pkey_index != port_.pkey_index()) {
      throw Error(failure(DAT_INVALID_PARAMETER),
                  "rdma_cm chose another partition than DAPL_IB_PKEY; unset that, or open the "
                  "partition's own interface, as in \"ib0.8001 0 cm=rdma\"");
    }
    modify(change, mask & ~IBV_QP_ACCESS_FLAGS, "setting a queue pair's partition");
  } else if (change.qp_state == IBV_QPS_RTR) {
    change.max_dest_rd_atomic = read_depth_in_;
    change.min_rnr_timer = settings.rnr_timer;
    modify(change, mask, "making a queue pair ready to receive");
    remote_address_ = path.remote_address;
    could_receive_ = true;
  } else {
    change.timeout = std::max(change.timeout, settings.ack_timer);
    change.retry_cnt = settings.ack_retry;
    change.rnr_retry = settings.rnr_retry;
    change.max_rd_atomic = std::max<std::uint8_t>(path.read_depth_out, 1);
    modify(change, mask, "making a queue pair ready to send");
    if (path.role == cm::Role::acceptor) sends_.pause();
  }
}

}  // namespace dapple::device::verbs
