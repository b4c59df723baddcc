// A profile of a real adapter: it gives that adapter's identity, and holds to its limits.
#pragma once

#include <climits>
#include <cstdint>

#include "profiles/driver.hpp"

namespace dapple::test::profiles {

// Where the guest's device has a lower limit, that one stays.
struct Specification {
  std::uint32_t vendor = 0;
  std::uint32_t part = 0;
  int max_qp_wr = INT_MAX;
  int max_sge = INT_MAX;
  int max_sge_rd = INT_MAX;
  std::uint32_t max_inline = UINT32_MAX;
  int max_cqe = INT_MAX;
  int max_rd_atom = INT_MAX;
  int max_srq_sge = INT_MAX;  // 0: no SRQs
  bool resizes_cq = true;
  bool resizes_srq = false;
  bool windows = true;
  bool atomics = true;
  bool multicast = true;
};

bool is_atomic(const ibv_send_wr& request);
bool has_empty_segment(const ibv_recv_wr& request);

class Model : public Driver {
 public:
  explicit Model(const Specification& specification) : specification_(specification) {}

  int query_device(ibv_context* context, ibv_device_attr* out) override;
  ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) override;
  ibv_cq* create_cq(ibv_context* context, int entries, void* owner, ibv_comp_channel* channel,
                    int vector) override;
  int resize_cq(ibv_cq* cq, int entries) override;
  int poll_cq(ibv_cq* cq, int room, ibv_wc* out) override;
  ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* request) override;
  int modify_srq(ibv_srq* srq, ibv_srq_attr* change, int mask) override;
  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* request) override;
  int modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) override;
  int post_send(ibv_qp* qp, ibv_send_wr request) override;

 private:
  Specification specification_;
};

}  // namespace dapple::test::profiles
