// Marvell's FastLinQ: RoCE over rxe0, and iWARP over siw0.
#include <deque>
#include <map>
#include <mutex>

#include "profiles/model.hpp"

namespace dapple::test::profiles {
namespace {

class Qedr final : public Model {
 public:
  Qedr()
      : Model({.vendor = 0x1077,
               .part = 0x8070,
               .max_sge = 4,
               .max_sge_rd = 4,
               .max_inline = 256,
               .max_srq_sge = 4,
               .resizes_cq = false,
               .windows = false}) {}

  ibv_ah* create_ah(ibv_pd* /*pd*/, ibv_ah_attr* /*path*/) override { return refuse(EOPNOTSUPP); }

  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* request) override {
    if (request->qp_type == IBV_QPT_UD) return refuse(EOPNOTSUPP);
    const std::uint32_t depth = request->cap.max_send_wr;
    ibv_qp* const qp = Model::create_qp(pd, request);
    if (qp == nullptr) return nullptr;
    request->cap.max_send_wr = depth;
    const std::lock_guard guard(mutex_);
    queue_pairs_[qp->qp_num] = {request->srq, depth, {}};
    return qp;
  }

  // On RoCE, the adapter does not know of a queue pair before RTR, and so flushes nothing.
  int modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) override {
    const bool unknown =
        qp->context->device->transport_type != IBV_TRANSPORT_IWARP && qp->state < IBV_QPS_RTR;
    if (unknown && (mask & IBV_QP_STATE) != 0 && change->qp_state == IBV_QPS_ERR) return 0;
    return Model::modify_qp(qp, change, mask);
  }

  int get_async_event(ibv_context* context, ibv_async_event* out) override {
    for (;;) {
      if (const int result = Model::get_async_event(context, out)) return result;
      if (out->event_type != IBV_EVENT_QP_LAST_WQE_REACHED) return 0;
      ibv_ack_async_event(out);
    }
  }

  // The send queue holds just as many as were asked for, where the guest's drivers round up.
  int post_send(ibv_qp* qp, ibv_send_wr request) override {
    const std::lock_guard guard(mutex_);
    QueuePair& ours = queue_pairs_.at(qp->qp_num);
    if (ours.signalled.size() == ours.depth) return ENOMEM;
    const int error = Model::post_send(qp, request);
    if (error == 0) ours.signalled.push_back((request.send_flags & IBV_SEND_SIGNALED) != 0);
    return error;
  }

  int post_srq_recv(ibv_srq* srq, ibv_recv_wr request) override {
    const std::lock_guard guard(mutex_);
    const int error = Model::post_srq_recv(srq, request);
    if (error == 0) ++shared_receives_[srq];
    return error;
  }

  int destroy_srq(ibv_srq* srq) override {
    {
      const std::lock_guard guard(mutex_);
      shared_receives_.erase(srq);
    }
    return Model::destroy_srq(srq);
  }

  int poll_cq(ibv_cq* cq, int room, ibv_wc* out) override {
    const int count = Model::poll_cq(cq, room, out);
    const std::lock_guard guard(mutex_);
    for (int i = 0; i < count; ++i) {
      if (out[i].status != IBV_WC_SUCCESS) continue;
      // Soft-iWARP gives no number once the queue pair is gone.
      const auto found = queue_pairs_.find(out[i].qp_num);
      if (found == queue_pairs_.end()) continue;
      QueuePair& ours = found->second;
      if ((out[i].opcode & IBV_WC_RECV) == 0) {
        for (bool done = false; !done && !ours.signalled.empty(); ours.signalled.pop_front()) {
          done = ours.signalled.front();
        }
      } else if (const auto left = shared_receives_.find(ours.srq);
                 left != shared_receives_.end() && --left->second == 0) {
        raise_event(*cq->context, {.element = {.srq = ours.srq}, .event_type = IBV_EVENT_SRQ_ERR});
      }
    }
    return count;
  }

 private:
  struct QueuePair {
    ibv_srq* srq = nullptr;
    std::uint32_t depth = 0;
    std::deque<bool> signalled;  // for each request in the send queue
  };

  std::mutex mutex_;
  std::map<std::uint32_t, QueuePair> queue_pairs_;  // the latest under each number
  std::map<const ibv_srq*, int> shared_receives_;
};

const Profile kQedr("qedr", Over::both, make<Qedr>);

}  // namespace
}  // namespace dapple::test::profiles
