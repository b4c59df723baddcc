// Owners of librdmacm's objects.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>

#include "base/fork_guard.hpp"

namespace dapple::device::verbs {

struct CmRelease {
  void operator()(rdma_event_channel* channel) const noexcept {
    stop_withholding(channel->fd);
    rdma_destroy_event_channel(channel);
  }
  void operator()(rdma_cm_id* id) const noexcept { rdma_destroy_id(id); }
};

template <typename Object>
using CmOwned = std::unique_ptr<Object, CmRelease>;

}  // namespace dapple::device::verbs
