// Chelsio's T6, which is iWARP.
#include "profiles/model.hpp"

namespace dapple::test::profiles {
namespace {

class Cxgb4 final : public Model {
 public:
  Cxgb4()
      : Model({.vendor = 0x1425,
               .part = 0x6407,
               .max_sge = 4,
               .max_sge_rd = 1,
               .max_inline = 280,
               .max_rd_atom = 32,
               .max_srq_sge = 4,
               .resizes_cq = false}) {}

  int post_send(ibv_qp* qp, ibv_send_wr request) override {
    return is_in_error(qp) ? EINVAL : Model::post_send(qp, request);
  }

  int post_recv(ibv_qp* qp, ibv_recv_wr request) override {
    return is_in_error(qp) ? EINVAL : Model::post_recv(qp, request);
  }

 private:
  bool is_in_error(ibv_qp* qp) {
    ibv_qp_attr state{};
    ibv_qp_init_attr unused{};
    return query_qp(qp, &state, IBV_QP_STATE, &unused) == 0 && state.qp_state == IBV_QPS_ERR;
  }
};

const Profile kCxgb4("cxgb4", Over::siw, make<Cxgb4>);

}  // namespace
}  // namespace dapple::test::profiles
