// Stands between the provider and rdma-core, to cause faults that the guest's drivers never have
// and to hit moments that are otherwise a matter of luck. Until asked, it passes every call on.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <optional>

#include "base/address.hpp"

namespace dapple::test {

// That of the endpoint which this process made last.
ibv_qp& newest_queue_pair();
// Where this process last had rdma_cm listen.
Address newest_listener();

// Runs `action` inside the next post of a receive on that device, so under its domain's lock.
// If it gives an errno, the driver refuses the post with it.
void before_next_receive(ibv_context& device, std::function<int()> action);
void refuse_next_request(ibv_context& device, int error);
// The same, for the next ibv_create_ah or ibv_attach_mcast on any device.
void before_next_path(std::function<int()> action);

// The queue pair gets this event when its adapter next reads events for a reason of its own.
void add_async_event(ibv_qp& queue_pair, ibv_event_type type);
// Runs `action` in place of each rdma_connect, which goes ahead unless it gives an errno.
void before_each_connect(std::function<int()> action);

// While this lives, each post of a request and each change of a queue pair's state raises SIGPIPE
// in the caller's thread, as Soft-iWARP's do once the peer has closed its socket.
class BrokenPipes {
 public:
  BrokenPipes();
  BrokenPipes(const BrokenPipes&) = delete;
  BrokenPipes& operator=(const BrokenPipes&) = delete;
  ~BrokenPipes();
  [[nodiscard]] static int raised();
};

// While this lives, the device changes no queue pair's state, and so flushes nothing.
class DeviceFailure {
 public:
  // With no event, reading events fails as it does once a device has been removed.
  DeviceFailure(ibv_context& device, std::optional<ibv_event_type> event);
  DeviceFailure(const DeviceFailure&) = delete;
  DeviceFailure& operator=(const DeviceFailure&) = delete;
  ~DeviceFailure();
};

}  // namespace dapple::test
