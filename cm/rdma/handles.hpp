// Owners of librdmacm's objects.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>

#include "base/fork_guard.hpp"

namespace dapple::cm {

struct CmRelease {
  void operator()(rdma_event_channel* channel) const noexcept {
    stop_withholding(channel->fd);
    rdma_destroy_event_channel(channel);
  }
  void operator()(rdma_cm_id* id) const noexcept { rdma_destroy_id(id); }
};

template <typename Object>
using CmOwned = std::unique_ptr<Object, CmRelease>;

// Both throw Error. The channel does not block, and a forked child does not get it.
CmOwned<rdma_event_channel> create_event_channel();
CmOwned<rdma_cm_id> create_id(rdma_event_channel& channel, void* context);

}  // namespace dapple::cm
