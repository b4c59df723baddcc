// What the rdma_cm manager needs of a queue pair, beyond cm::QueuePair.
//
// rdma_cm knows the queue pair only by its number, since librdmacm opens the device for itself.
#pragma once

#include "cm/queue_pair.hpp"
#include "cm/rdma/slow_calls.hpp"

namespace dapple::cm {

// The manager holds the data path for each call.
class RdmaQueuePair {
 public:
  [[nodiscard]] virtual bool has_shared_queue() const noexcept = 0;

  // InfiniBand and RoCE: makes the change that rdma_init_qp_attr gave for INIT, RTR or RTS. On
  // iWARP the kernel does this, and the manager calls to_rts afterwards.
  virtual void change_state(ibv_qp_attr& /*change*/, int /*mask*/, const Path& /*path*/) {}
  // iWARP: the queue pair must not be destroyed before this is.
  virtual void outlive(std::unique_ptr<AbandonedId> /*id*/) noexcept {}

 protected:
  ~RdmaQueuePair() = default;
};

}  // namespace dapple::cm
