#include "profiles/model.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace dapple::test::profiles {

bool is_atomic(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
         request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

bool has_empty_segment(const ibv_recv_wr& request) {
  return std::any_of(request.sg_list, request.sg_list + request.num_sge,
                     [](const ibv_sge& segment) { return segment.length == 0; });
}

int Model::query_device(ibv_context* context, ibv_device_attr* out) {
  if (const int error = Driver::query_device(context, out)) return error;
  const Specification& ours = specification_;
  const auto lower = [](int& limit, int to) { limit = std::min(limit, to); };
  out->vendor_id = ours.vendor;
  out->vendor_part_id = ours.part;
  lower(out->max_qp_wr, ours.max_qp_wr);
  lower(out->max_sge, ours.max_sge);
  lower(out->max_sge_rd, ours.max_sge_rd);
  lower(out->max_cqe, ours.max_cqe);
  lower(out->max_qp_rd_atom, ours.max_rd_atom);
  lower(out->max_qp_init_rd_atom, ours.max_rd_atom);
  lower(out->max_srq_sge, ours.max_srq_sge);
  if (ours.max_srq_sge == 0) out->max_srq = out->max_srq_wr = 0;
  if (!ours.resizes_srq) out->device_cap_flags &= ~unsigned{IBV_DEVICE_SRQ_RESIZE};
  if (!ours.multicast) out->max_mcast_grp = 0;
  if (!ours.atomics) out->atomic_cap = IBV_ATOMIC_NONE;
  if (!ours.windows) {
    out->max_mw = 0;
    out->device_cap_flags &= ~unsigned{IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2A |
                                       IBV_DEVICE_MEM_WINDOW_TYPE_2B};
  }
  return 0;
}

ibv_mw* Model::alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return specification_.windows ? Driver::alloc_mw(pd, type) : refuse(EOPNOTSUPP);
}

ibv_cq* Model::create_cq(ibv_context* context, int entries, void* owner, ibv_comp_channel* channel,
                         int vector) {
  if (entries > specification_.max_cqe) return refuse(EINVAL);
  return Driver::create_cq(context, entries, owner, channel, vector);
}

int Model::resize_cq(ibv_cq* cq, int entries) {
  if (!specification_.resizes_cq) return EOPNOTSUPP;
  return entries > specification_.max_cqe ? EINVAL : Driver::resize_cq(cq, entries);
}

// Soft-RoCE's completions are put right, since the provider no longer knows whose they are.
int Model::poll_cq(ibv_cq* cq, int room, ibv_wc* out) {
  constexpr unsigned kKernelInvalidateFlag = 1U << 2;
  const int count = Driver::poll_cq(cq, room, out);
  if (cq->context->device->transport_type == IBV_TRANSPORT_IWARP) return count;
  for (ibv_wc& result : std::span(out, static_cast<std::size_t>(std::max(count, 0)))) {
    if (result.status == IBV_WC_SUCCESS && (result.wc_flags & kKernelInvalidateFlag) != 0) {
      result.wc_flags ^= kKernelInvalidateFlag | IBV_WC_WITH_INV;
    }
  }
  return count;
}

ibv_srq* Model::create_srq(ibv_pd* pd, ibv_srq_init_attr* request) {
  if (specification_.max_srq_sge == 0) return refuse(EOPNOTSUPP);
  if (std::cmp_greater(request->attr.max_sge, specification_.max_srq_sge)) return refuse(EINVAL);
  return Driver::create_srq(pd, request);
}

int Model::modify_srq(ibv_srq* srq, ibv_srq_attr* change, int mask) {
  if ((mask & IBV_SRQ_MAX_WR) != 0 && !specification_.resizes_srq) return EINVAL;
  return Driver::modify_srq(srq, change, mask);
}

ibv_qp* Model::create_qp(ibv_pd* pd, ibv_qp_init_attr* request) {
  const Specification& ours = specification_;
  ibv_qp_cap& cap = request->cap;
  if (std::cmp_greater(std::max(cap.max_send_wr, cap.max_recv_wr), ours.max_qp_wr) ||
      std::cmp_greater(std::max(cap.max_send_sge, cap.max_recv_sge), ours.max_sge) ||
      cap.max_inline_data > ours.max_inline) {
    return refuse(EINVAL);
  }
  ibv_qp* const qp = Driver::create_qp(pd, request);
  cap.max_inline_data = std::min(cap.max_inline_data, ours.max_inline);
  return qp;
}

int Model::modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) {
  const int most = specification_.max_rd_atom;
  if (((mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0 && change->max_rd_atomic > most) ||
      ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) != 0 && change->max_dest_rd_atomic > most)) {
    return EINVAL;
  }
  return Driver::modify_qp(qp, change, mask);
}

int Model::post_send(ibv_qp* qp, ibv_send_wr request) {
  const Specification& ours = specification_;
  std::uint64_t length = 0;
  for (int i = 0; i < request.num_sge; ++i) length += request.sg_list[i].length;
  if (request.num_sge > (request.opcode == IBV_WR_RDMA_READ ? ours.max_sge_rd : ours.max_sge) ||
      ((request.send_flags & IBV_SEND_INLINE) != 0 && length > ours.max_inline) ||
      (is_atomic(request) && !ours.atomics)) {
    return EINVAL;
  }
  return Driver::post_send(qp, request);
}

}  // namespace dapple::test::profiles
