// A shared receive queue on iWARP, whose receives peers must be granted before they send.
#pragma once

#include <chrono>

#include "device/verbs/iwarp/credit_pool.hpp"
#include "device/verbs/shared_queue.hpp"

namespace dapple::device::verbs {

class IwarpSharedQueue final : public SharedReceiveQueue {
 public:
  using SharedReceiveQueue::SharedReceiveQueue;

  // A change to the pool takes effect at the next distribute().
  [[nodiscard]] CreditPool& credits() { return credits_; }
  void distribute() noexcept;

 private:
  void on_count_changed() noexcept override { distribute(); }
  void attend() noexcept override;

  CreditPool credits_;
  // While peers wait for a recall that is not answered.
  std::chrono::steady_clock::time_point last_checked_;
  std::chrono::steady_clock::time_point recall_deadline_;
};

}  // namespace dapple::device::verbs
