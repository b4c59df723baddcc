// Mellanox's InfiniHost, for use as "mthca,infiniband".
#include "profiles/model.hpp"

namespace dapple::test::profiles {
namespace {

class Mthca final : public Model {
 public:
  Mthca() : Model({.vendor = 0x02c9, .part = 0x6278, .windows = false}) {}

  int post_send(ibv_qp* qp, ibv_send_wr request) override {
    if (request.opcode == IBV_WR_RDMA_WRITE && request.num_sge == 0 && request.wr.rdma.rkey == 0) {
      crash("mthca breaks the connection over an empty write with no key");
    }
    return Model::post_send(qp, request);
  }
};

const Profile kMthca("mthca", Over::rxe, make<Mthca>);

}  // namespace
}  // namespace dapple::test::profiles
