// Broadcom's NetXtreme-E under rdma-core 51 or later, which is RoCE.
#include <mutex>
#include <set>

#include "profiles/model.hpp"

namespace dapple::test::profiles {
namespace {

class BnxtRe final : public Model {
 public:
  BnxtRe()
      : Model({.vendor = 0x14e4,
               .part = 0x1750,
               .max_sge = 6,
               .max_sge_rd = 6,
               .max_inline = 96,
               .max_srq_sge = 6,
               .multicast = false}) {}

  // The flags say that it has them.
  ibv_mw* alloc_mw(ibv_pd* /*pd*/, ibv_mw_type /*type*/) override { return refuse(EOPNOTSUPP); }

  // As when the kernel cannot lock the new queue's memory.
  int resize_cq(ibv_cq* cq, int /*entries*/) override {
    const std::lock_guard guard(mutex_);
    freed_.insert(cq);
    return ENOMEM;
  }

  int poll_cq(ibv_cq* cq, int room, ibv_wc* out) override {
    if (const std::lock_guard guard(mutex_); freed_.contains(cq)) {
      crash("bnxt_re polls a queue that it freed when a resize failed");
    }
    return Model::poll_cq(cq, room, out);
  }

  int destroy_cq(ibv_cq* cq) override {
    const std::lock_guard guard(mutex_);
    freed_.erase(cq);
    return Model::destroy_cq(cq);
  }

  // A queue pair on an SRQ that fails by itself gives SRQ_ERR, and never a last-WQE event.
  int get_async_event(ibv_context* context, ibv_async_event* out) override {
    for (;;) {
      if (const int result = Model::get_async_event(context, out)) return result;
      if (out->event_type != IBV_EVENT_QP_LAST_WQE_REACHED) return 0;
      ibv_qp* const qp = out->element.qp;
      const std::lock_guard guard(mutex_);
      if (stopped_.contains(qp) && !faulted_.contains(qp)) return 0;
      if (faulted_.insert(qp).second) {
        raise_event(*context, {.element = {.srq = qp->srq}, .event_type = IBV_EVENT_SRQ_ERR});
      }
      ibv_ack_async_event(out);
    }
  }

  int modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) override {
    if ((mask & IBV_QP_STATE) != 0 && change->qp_state == IBV_QPS_ERR) {
      const std::lock_guard guard(mutex_);
      stopped_.insert(qp);
    }
    return Model::modify_qp(qp, change, mask);
  }

  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* request) override {
    ibv_qp* const qp = Model::create_qp(pd, request);
    if (qp == nullptr) return nullptr;
    const std::lock_guard guard(mutex_);
    stopped_.erase(qp);
    faulted_.erase(qp);
    return qp;
  }

 private:
  std::mutex mutex_;
  std::set<const ibv_cq*> freed_;
  std::set<const ibv_qp*> stopped_;  // by the program
  std::set<const ibv_qp*> faulted_;
};

const Profile kBnxtRe("bnxt_re", Over::rxe, make<BnxtRe>);

}  // namespace
}  // namespace dapple::test::profiles
