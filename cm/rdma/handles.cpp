#include "cm/rdma/handles.hpp"

#include <fcntl.h>

#include <cerrno>

#include "base/error.hpp"

namespace dapple::cm {

CmOwned<rdma_event_channel> create_event_channel() {
  CmOwned<rdma_event_channel> channel(rdma_create_event_channel());
  if (!channel || ::fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0) {
    throw system_failure("opening rdma_cm, which needs the rdma_ucm module", errno);
  }
  // The kernel keeps every listener and connection of a channel for as long as it is open.
  withhold_from_children(channel->fd);
  return channel;
}

CmOwned<rdma_cm_id> create_id(rdma_event_channel& channel, void* context) {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(&channel, &id, context, RDMA_PS_TCP) != 0) {
    throw system_failure("creating an rdma_cm identifier", errno);
  }
  return CmOwned<rdma_cm_id>(id);
}

}  // namespace dapple::cm
