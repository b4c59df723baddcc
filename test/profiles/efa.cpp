// Amazon's Elastic Fabric Adapter, as far as it takes to find that it has no RC.
#include "profiles/model.hpp"

namespace dapple::test::profiles {
namespace {

class Efa final : public Model {
 public:
  Efa()
      : Model({.vendor = 0x1d0f,
               .part = 0xefa0,
               .max_srq_sge = 0,
               .resizes_cq = false,
               .windows = false,
               .atomics = false}) {}

  int rank() override { return -1; }

  int query_port(ibv_context* context, uint8_t port, ibv_port_attr* out, size_t size) override {
    if (const int error = Model::query_port(context, port, out, size)) return error;
    out->state = IBV_PORT_ACTIVE;
    out->link_layer = IBV_LINK_LAYER_UNSPECIFIED;
    return 0;
  }

  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* request) override {
    return request->qp_type == IBV_QPT_UD ? Model::create_qp(pd, request) : refuse(EOPNOTSUPP);
  }
};

const Profile kEfa("efa", Over::rxe, make<Efa>);

}  // namespace
}  // namespace dapple::test::profiles
