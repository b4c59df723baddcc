// Mellanox's ConnectX-6, on RoCE. As "mlx5,infiniband" it is on InfiniBand.
#include <algorithm>
#include <bit>

#include "profiles/model.hpp"

namespace dapple::test::profiles {
namespace {

class Mlx5 final : public Model {
 public:
  Mlx5()
      : Model({.vendor = 0x02c9,
               .part = 0x101b,
               .max_qp_wr = 32768,
               .max_sge = 30,
               .max_sge_rd = 30,
               .max_rd_atom = 16,
               .max_srq_sge = 31}) {}

  // For sends, max_qp_wr counts blocks of 64 bytes, of which a request takes several.
  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* request) override {
    constexpr std::uint32_t kHeaders = 192;
    const ibv_qp_cap& cap = request->cap;
    const std::uint32_t size = kHeaders + std::max(16 * cap.max_send_sge, cap.max_inline_data + 4);
    if (size > 1024) return refuse(EINVAL);
    if (std::bit_ceil(cap.max_send_wr * ((size + 63) / 64)) > 32768) return refuse(ENOMEM);
    return Model::create_qp(pd, request);
  }

  int post_srq_recv(ibv_srq* srq, ibv_recv_wr request) override {
    if (has_empty_segment(request)) crash("mlx5 takes an empty shared segment for one of 2 GiB");
    return Model::post_srq_recv(srq, request);
  }
};

const Profile kMlx5("mlx5", Over::rxe, make<Mlx5>);

}  // namespace
}  // namespace dapple::test::profiles
