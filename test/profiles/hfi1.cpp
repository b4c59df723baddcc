// Omni-Path, for use as "hfi1,infiniband". Its posts are system calls, which rdmavt checks.
#include "profiles/model.hpp"

namespace dapple::test::profiles {
namespace {

class Hfi1 final : public Model {
 public:
  Hfi1()
      : Model({.vendor = 0x001175,
               .part = 0x24f0,
               .max_qp_wr = 16383,
               .max_inline = 0,
               .max_rd_atom = 16,
               .resizes_srq = true,
               .windows = false}) {}

  // It takes any inline size, and grants none.
  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* request) override {
    request->cap.max_inline_data = 0;
    return Model::create_qp(pd, request);
  }

  int post_send(ibv_qp* qp, ibv_send_wr request) override {
    if ((is_atomic(request) && request.sg_list->addr % 8 != 0) ||
        (qp->qp_type == IBV_QPT_UD && request.wr.ud.ah->pd != qp->pd)) {
      return EINVAL;
    }
    return Model::post_send(qp, request);
  }
};

const Profile kHfi1("hfi1", Over::rxe, make<Hfi1>);

}  // namespace
}  // namespace dapple::test::profiles
