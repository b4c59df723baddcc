#include "verbs/driver.hpp"

#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <mutex>
#include <utility>

#include "profiles/driver.hpp"
#include "support/check.hpp"

namespace dapple::test {
namespace {

// The adapters' threads come here too.
struct Shared {
  std::mutex mutex;
  ibv_qp* queue_pair = nullptr;
  Address listener;
  ibv_context* failed_device = nullptr;
  bool removed = false;
  ibv_context* receiving_device = nullptr;
  std::function<int()> before_receive;
  ibv_context* refusing_device = nullptr;
  int refusal = 0;
  std::function<int()> before_connect;
  std::function<int()> before_path;
};

Shared& shared() {
  static auto* const state = new Shared;
  return *state;
}

template <typename Function>
Function* original(const char* name, const char* version) {
  return reinterpret_cast<Function*>(dlvsym(RTLD_NEXT, name, version));
}

std::atomic<bool> pipes_are_broken = false;
std::atomic<int> sigpipes_raised = 0;

void raise_sigpipe_if_broken() {
  if (!pipes_are_broken) return;
  ++sigpipes_raised;
  std::raise(SIGPIPE);
}

int run_before_path() {
  std::unique_lock guard(shared().mutex);
  const std::function<int()> action = std::exchange(shared().before_path, nullptr);
  guard.unlock();
  return action ? action() : 0;
}

// It lies on top of whatever profiles there are.
class Faults final : public profiles::Driver {
 public:
  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* request) override {
    const std::lock_guard guard(shared().mutex);
    return shared().queue_pair = Driver::create_qp(pd, request);
  }

  int modify_qp(ibv_qp* qp, ibv_qp_attr* change, int mask) override {
    if (const std::lock_guard guard(shared().mutex); qp->context == shared().failed_device) {
      return EIO;
    }
    raise_sigpipe_if_broken();
    return Driver::modify_qp(qp, change, mask);
  }

  int post_send(ibv_qp* qp, ibv_send_wr request) override {
    if (const std::lock_guard guard(shared().mutex); qp->context == shared().refusing_device) {
      shared().refusing_device = nullptr;
      return shared().refusal;
    }
    raise_sigpipe_if_broken();
    return Driver::post_send(qp, request);
  }

  int post_recv(ibv_qp* qp, ibv_recv_wr request) override {
    std::function<int()> action;
    if (const std::lock_guard guard(shared().mutex); qp->context == shared().receiving_device) {
      shared().receiving_device = nullptr;
      action = std::move(shared().before_receive);
    }
    const int error = action ? action() : 0;
    return error != 0 ? error : Driver::post_recv(qp, request);
  }

  ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* path) override {
    const int error = run_before_path();
    return error != 0 ? profiles::refuse(error) : Driver::create_ah(pd, path);
  }

  int attach_mcast(ibv_qp* qp, const ibv_gid* group, uint16_t lid) override {
    const int error = run_before_path();
    return error != 0 ? error : Driver::attach_mcast(qp, group, lid);
  }

  int get_async_event(ibv_context* context, ibv_async_event* out) override {
    if (const std::lock_guard guard(shared().mutex);
        context == shared().failed_device && shared().removed) {
      errno = EIO;
      return -1;
    }
    return Driver::get_async_event(context, out);
  }
};

[[maybe_unused]] const bool kFaultsPushed = [] {
  for (const auto transport : {IBV_TRANSPORT_IB, IBV_TRANSPORT_IWARP}) {
    profiles::push(transport, *new Faults);
  }
  return true;
}();

}  // namespace

ibv_qp& newest_queue_pair() {
  const std::lock_guard guard(shared().mutex);
  require(shared().queue_pair != nullptr, "no queue pair was made");
  return *shared().queue_pair;
}

Address newest_listener() {
  const std::lock_guard guard(shared().mutex);
  require(shared().listener.port() != 0, "rdma_cm was never asked to listen");
  return shared().listener;
}

void before_next_receive(ibv_context& device, std::function<int()> action) {
  const std::lock_guard guard(shared().mutex);
  shared().receiving_device = &device;
  shared().before_receive = std::move(action);
}

void refuse_next_request(ibv_context& device, int error) {
  const std::lock_guard guard(shared().mutex);
  shared().refusing_device = &device;
  shared().refusal = error;
}

void before_next_path(std::function<int()> action) {
  const std::lock_guard guard(shared().mutex);
  shared().before_path = std::move(action);
}

void add_async_event(ibv_qp& queue_pair, ibv_event_type type) {
  profiles::raise_event(*queue_pair.context, {.element = {.qp = &queue_pair}, .event_type = type},
                        false);
}

void before_each_connect(std::function<int()> action) {
  const std::lock_guard guard(shared().mutex);
  shared().before_connect = std::move(action);
}

BrokenPipes::BrokenPipes() { pipes_are_broken = true; }

BrokenPipes::~BrokenPipes() { pipes_are_broken = false; }

int BrokenPipes::raised() { return sigpipes_raised; }

DeviceFailure::DeviceFailure(ibv_context& device, std::optional<ibv_event_type> event) {
  const std::lock_guard guard(shared().mutex);
  shared().failed_device = &device;
  shared().removed = !event;
  // After a removal this only wakes whoever watches the device.
  profiles::raise_event(device,
                        {.element = {}, .event_type = event.value_or(IBV_EVENT_DEVICE_FATAL)});
}

DeviceFailure::~DeviceFailure() {
  const std::lock_guard guard(shared().mutex);
  shared().failed_device = nullptr;
}

}  // namespace dapple::test

using dapple::test::original;
using dapple::test::shared;

#pragma GCC visibility push(default)
extern "C" {

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int rdma_connect(rdma_cm_id* id, rdma_conn_param* request) {
  static auto* const connect = original<decltype(rdma_connect)>("rdma_connect", "RDMACM_1.0");
  std::unique_lock guard(shared().mutex);
  const std::function<int()> action = shared().before_connect;
  guard.unlock();
  const int error = action ? action() : 0;
  if (error == 0) return connect(id, request);
  errno = error;
  return -1;
}

int rdma_listen(rdma_cm_id* id, int backlog) {
  static auto* const listen = original<decltype(rdma_listen)>("rdma_listen", "RDMACM_1.0");
  const std::lock_guard guard(shared().mutex);
  const int result = listen(id, backlog);
  std::memcpy(&shared().listener.v6, rdma_get_local_addr(id), sizeof(sockaddr_in6));
  return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
}
#pragma GCC visibility pop
