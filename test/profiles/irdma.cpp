// Intel's E810 under rdma-core 37 to 43: RoCE over rxe0, and iWARP over siw0.
#include <algorithm>

#include "profiles/model.hpp"

namespace dapple::test::profiles {
namespace {

class Irdma final : public Model {
 public:
  Irdma()
      : Model({.vendor = 0x8086,
               .part = 0x1592,
               .max_qp_wr = 4063,
               .max_sge = 13,
               .max_sge_rd = 13,
               .max_inline = 101,
               .max_srq_sge = 0,
               .atomics = false}) {}

  int post_send(ibv_qp* qp, ibv_send_wr request) override {
    const bool inlined = (request.send_flags & IBV_SEND_INLINE) != 0;
    if (inlined) request.num_sge = std::min(request.num_sge, 1);
    return Model::post_send(qp, request);
  }
};

const Profile kIrdma("irdma", Over::both, make<Irdma>);

}  // namespace
}  // namespace dapple::test::profiles
