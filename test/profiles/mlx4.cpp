// Mellanox's ConnectX-3, on RoCE. As "mlx4,infiniband" it is on InfiniBand.
#include "profiles/model.hpp"

namespace dapple::test::profiles {
namespace {

class Mlx4 final : public Model {
 public:
  Mlx4()
      : Model({.vendor = 0x02c9,
               .part = 0x1003,
               .max_qp_wr = 16351,
               .max_sge = 32,
               .max_sge_rd = 30,
               .max_inline = 1024,
               .max_rd_atom = 16,
               .max_srq_sge = 31}) {}

  int post_recv(ibv_qp* qp, ibv_recv_wr request) override {
    check(request);
    return Model::post_recv(qp, request);
  }

  int post_srq_recv(ibv_srq* srq, ibv_recv_wr request) override {
    check(request);
    return Model::post_srq_recv(srq, request);
  }

 private:
  static void check(const ibv_recv_wr& request) {
    if (has_empty_segment(request)) crash("mlx4 takes an empty segment for one of 2 GiB");
  }
};

const Profile kMlx4("mlx4", Over::rxe, make<Mlx4>);

}  // namespace
}  // namespace dapple::test::profiles
