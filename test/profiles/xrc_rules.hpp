// What the manual, Linux and the mlx4 and mlx5 providers ask of a program that uses XRC. Each
// function gives the rule that a call breaks, or null.
#pragma once

#include <fcntl.h>
#include <infiniband/verbs.h>

namespace dapple::test::profiles::xrc {

// ibv_open_xrcd(3), and ibv_cmd_open_xrcd in libibverbs.
inline const char* broken_by(const ibv_xrcd_init_attr& request) {
  if (request.comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
    return "an XRC domain needs both fd and oflags";
  }
  if (request.fd != -1) return "domains that are shared through a file are not emulated";
  return request.oflags == O_CREAT ? nullptr : "an XRC domain with no file needs O_CREAT alone";
}

// ibv_create_srq_ex(3).
inline const char* broken_by(const ibv_srq_init_attr_ex& request, const ibv_context* context) {
  constexpr unsigned kNeeded =
      IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  if (request.comp_mask != kNeeded || request.pd == nullptr || request.xrcd == nullptr ||
      request.cq == nullptr) {
    return "an XRC SRQ needs its type, a PD, a domain and a CQ";
  }
  const bool together = request.pd->context == context && request.xrcd->context == context &&
                        request.cq->context == context;
  return together ? nullptr : "an XRC SRQ's PD, domain and CQ must be of its context";
}

// ibv_create_qp_ex(3), and ibv_icmd_create_qp in libibverbs.
inline const char* broken_by_receiver(const ibv_qp_init_attr_ex& request,
                                      const ibv_context* context) {
  if (request.comp_mask != IBV_QP_INIT_ATTR_XRCD || request.xrcd == nullptr ||
      request.xrcd->context != context) {
    return "an XRC_RECV queue pair needs a domain of its context, and no PD";
  }
  const bool bare = request.send_cq == nullptr && request.recv_cq == nullptr &&
                    request.srq == nullptr && request.cap.max_send_wr == 0 &&
                    request.cap.max_recv_wr == 0;
  return bare ? nullptr : "an XRC_RECV queue pair has no queues";
}

inline const char* broken_by_sender(const ibv_qp_init_attr& request) {
  if (request.send_cq == nullptr) return "an XRC_SEND queue pair needs a send CQ";
  const bool sends_only = request.srq == nullptr && request.cap.max_recv_wr == 0;
  return sends_only ? nullptr : "an XRC_SEND queue pair has no receives";
}

// qp_state_table in Linux's core/verbs.c. Of its optional attributes, none is emulated.
inline const char* broken_by_change(bool sender, ibv_qp_state from, ibv_qp_state to, int mask) {
  int needed = IBV_QP_STATE;
  if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) {
    needed |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  } else if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) {
    needed |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    if (!sender) needed |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  } else if (from == IBV_QPS_RTR && to == IBV_QPS_RTS) {
    needed |= IBV_QP_TIMEOUT | IBV_QP_SQ_PSN;
    if (sender) needed |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  } else if (from == IBV_QPS_RESET || to != IBV_QPS_ERR) {
    return "an XRC queue pair cannot make that change of state";
  }
  return mask == needed ? nullptr : "an XRC queue pair's change of state has the wrong attributes";
}

// ibv_post_send(3).
inline const char* broken_by(const ibv_send_wr& request, const ibv_qp_cap& limits) {
  const bool fetches = request.opcode == IBV_WR_RDMA_READ ||
                       request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
                       request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
  const bool sends = request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM;
  if (!fetches && !sends && request.opcode != IBV_WR_RDMA_WRITE)
    return "that opcode is not emulated";
  if ((request.send_flags & IBV_SEND_FENCE) != 0) return "a fence is valid only on RC";
  // mlx4 shifts the top bits out.
  if (request.qp_type.xrc.remote_srqn >> 24 != 0) return "an SRQ's number has 24 bits";
  if (static_cast<unsigned>(request.num_sge) > limits.max_send_sge) return "too many segments";
  if ((request.send_flags & IBV_SEND_INLINE) == 0) return nullptr;
  std::uint64_t length = 0;
  for (int i = 0; i < request.num_sge; ++i) length += request.sg_list[i].length;
  return !fetches && length <= limits.max_inline_data ? nullptr : "that request cannot be inline";
}

}  // namespace dapple::test::profiles::xrc
