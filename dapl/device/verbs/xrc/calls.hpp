// The verbs that make XRC's objects.
#pragma once

#include <fcntl.h>

#include <cstdint>

#include "device/verbs/handles.hpp"

namespace dapple::device::verbs {

// With no file behind it, no other process can open it. Null, with errno, on failure.
inline ibv_xrcd* open_private_xrcd(ibv_context& context) {
  ibv_xrcd_init_attr request{};
  request.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
  request.fd = -1;
  request.oflags = O_CREAT;
  return ibv_open_xrcd(&context, &request);
}

inline Owned<ibv_srq> create_xrc_srq(ibv_pd& pd, ibv_xrcd& xrcd, ibv_cq& cq,
                                     const ibv_srq_init_attr& basic) {
  ibv_srq_init_attr_ex request{};
  request.srq_context = basic.srq_context;
  request.attr = basic.attr;
  request.comp_mask =
      IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  request.srq_type = IBV_SRQT_XRC;
  request.pd = &pd;
  request.xrcd = &xrcd;
  request.cq = &cq;
  return own(ibv_create_srq_ex(pd.context, &request), "creating an XRC shared receive queue",
             DAT_RESOURCE_SRQ);
}

inline std::uint32_t number_of(ibv_srq& queue) {
  std::uint32_t number = 0;
  if (const int error = ibv_get_srq_num(&queue, &number)) {
    throw system_failure("reading the number of an XRC shared receive queue", error);
  }
  return number;
}

// It has no queues, zone or completions of its own: those of the SRQ that a request names serve.
inline Owned<ibv_qp> create_xrc_receiver(ibv_context& context, ibv_xrcd& xrcd, void* owner) {
  ibv_qp_init_attr_ex request{};
  request.qp_context = owner;
  request.qp_type = IBV_QPT_XRC_RECV;
  request.comp_mask = IBV_QP_INIT_ATTR_XRCD;
  request.xrcd = &xrcd;
  return own(ibv_create_qp_ex(&context, &request), "creating an XRC queue pair that receives",
             DAT_RESOURCE_TEP);
}

}  // namespace dapple::device::verbs
