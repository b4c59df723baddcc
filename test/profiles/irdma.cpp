// Intel's E810 under rdma-core 37 to 43: RoCE over rxe0, and iWARP over siw0.
#include <algorithm>

#include "profiles/model.hpp"

namespace dapple::test::profiles {
namespace {

// The driver posts the first segment of a list that it is told is empty.
void check_unused_segment(const ibv_sge* list, int count) {
  if (count == 0 && list != nullptr && list->length != 0) {
    crash("irdma posts a segment that is not part of the request");
  }
}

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
    if (inlined && request.sg_list == nullptr) crash("irdma reads through a null list");
    if (inlined || request.opcode == IBV_WR_RDMA_WRITE || request.opcode == IBV_WR_RDMA_READ) {
      check_unused_segment(request.sg_list, request.num_sge);
    }
    if (inlined) request.num_sge = std::min(request.num_sge, 1);
    return Model::post_send(qp, request);
  }

  int post_recv(ibv_qp* qp, ibv_recv_wr request) override {
    check_unused_segment(request.sg_list, request.num_sge);
    return Model::post_recv(qp, request);
  }
};

const Profile kIrdma("irdma", Over::both, make<Irdma>);

}  // namespace
}  // namespace dapple::test::profiles
