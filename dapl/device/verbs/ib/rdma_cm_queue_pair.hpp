// An RC queue pair on InfiniBand or RoCE whose path comes from rdma_cm.
#pragma once

#include "cm/rdma/queue_pair.hpp"
#include "device/verbs/ib/queue_pair.hpp"

namespace dapple::device::verbs {

class RdmaCmQueuePair final : public CheckedRcQueuePair, private cm::RdmaQueuePair {
 public:
  using CheckedRcQueuePair::CheckedRcQueuePair;

  [[nodiscard]] cm::QpInfo info() const override { return basic_info(); }
  [[nodiscard]] cm::RdmaQueuePair* for_rdma_cm() noexcept override { return this; }

 private:
  [[nodiscard]] bool has_shared_queue() const noexcept override { return shared_ != nullptr; }
  void change_state(ibv_qp_attr& change, int mask, const cm::Path& path) override;
};

}  // namespace dapple::device::verbs
