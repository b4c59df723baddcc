#include "verbs/driver.hpp"

#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "support/check.hpp"

namespace dapple::test {
namespace {

struct Watch {
  int epoll;
  epoll_event event;
};

// The adapters' threads come here too.
struct Shared {
  std::mutex mutex;
  std::map<int, Watch> watches;
  ibv_qp* queue_pair = nullptr;
  Address listener;
  ibv_context* failed_device = nullptr;
  std::optional<ibv_event_type> failure;
  int alarm = -1;
  std::optional<ibv_async_event> added_event;
  ibv_qp* unacknowledged = nullptr;
  std::function<int()> before_connect;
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
decltype(ibv_context_ops::post_send) post_before_breaking;

void raise_sigpipe_if_broken() {
  if (!pipes_are_broken) return;
  ++sigpipes_raised;
  std::raise(SIGPIPE);
}

int control_epoll(int epoll, int operation, int descriptor, epoll_event* event) {
  return static_cast<int>(syscall(SYS_epoll_ctl, epoll, operation, descriptor, event));
}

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
  static std::function<int()> pending;
  static decltype(device.ops.post_recv) post;
  pending = std::move(action);
  post = device.ops.post_recv;
  device.ops.post_recv = [](ibv_qp* queue_pair, ibv_recv_wr* request, ibv_recv_wr** refused) {
    queue_pair->context->ops.post_recv = post;
    const int error = std::exchange(pending, nullptr)();
    return error != 0 ? error : post(queue_pair, request, refused);
  };
}

void refuse_next_request(ibv_context& device, int error) {
  static int pending;
  static decltype(device.ops.post_send) post;
  pending = error;
  post = device.ops.post_send;
  device.ops.post_send = [](ibv_qp* queue_pair, ibv_send_wr*, ibv_send_wr**) {
    queue_pair->context->ops.post_send = post;
    return pending;
  };
}

void add_async_event(ibv_qp& queue_pair, ibv_event_type type) {
  const std::lock_guard guard(shared().mutex);
  shared().added_event = {.element = {.qp = &queue_pair}, .event_type = type};
}

void before_each_connect(std::function<int()> action) {
  const std::lock_guard guard(shared().mutex);
  shared().before_connect = std::move(action);
}

BrokenPipes::BrokenPipes(ibv_context& device) : device_(device) {
  post_before_breaking = device.ops.post_send;
  device.ops.post_send = [](ibv_qp* queue_pair, ibv_send_wr* request, ibv_send_wr** refused) {
    raise_sigpipe_if_broken();
    return post_before_breaking(queue_pair, request, refused);
  };
  pipes_are_broken = true;
}

BrokenPipes::~BrokenPipes() {
  pipes_are_broken = false;
  device_.ops.post_send = post_before_breaking;
}

int BrokenPipes::raised() { return sigpipes_raised; }

DeviceFailure::DeviceFailure(ibv_context& device, std::optional<ibv_event_type> event) {
  Shared& state = shared();
  const std::lock_guard guard(state.mutex);
  state.failed_device = &device;
  state.failure = event;
  // To whoever watches the device's events, this looks like one of them.
  state.alarm = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
  Watch watch = state.watches.at(device.async_fd);
  require(control_epoll(watch.epoll, EPOLL_CTL_ADD, state.alarm, &watch.event) == 0);
}

DeviceFailure::~DeviceFailure() {
  const std::lock_guard guard(shared().mutex);
  shared().failed_device = nullptr;
  close(shared().alarm);
}

}  // namespace dapple::test

using dapple::test::original;
using dapple::test::shared;

#pragma GCC visibility push(default)
extern "C" {

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int epoll_ctl(int epoll, int operation, int descriptor, epoll_event* event) noexcept {
  if (operation == EPOLL_CTL_ADD) {
    const std::lock_guard guard(shared().mutex);
    shared().watches[descriptor] = {epoll, *event};
  }
  return dapple::test::control_epoll(epoll, operation, descriptor, event);
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* request) {
  static auto* const create = original<decltype(ibv_create_qp)>("ibv_create_qp", "IBVERBS_1.1");
  const std::lock_guard guard(shared().mutex);
  return shared().queue_pair = create(domain, request);
}

int ibv_modify_qp(ibv_qp* queue_pair, ibv_qp_attr* change, int mask) {
  static auto* const modify = original<decltype(ibv_modify_qp)>("ibv_modify_qp", "IBVERBS_1.1");
  if (const std::lock_guard guard(shared().mutex); queue_pair->context == shared().failed_device) {
    return EIO;
  }
  dapple::test::raise_sigpipe_if_broken();
  return modify(queue_pair, change, mask);
}

int ibv_get_async_event(ibv_context* device, ibv_async_event* event) {
  static auto* const get =
      original<decltype(ibv_get_async_event)>("ibv_get_async_event", "IBVERBS_1.1");
  const std::lock_guard guard(shared().mutex);
  if (auto& added = shared().added_event; added && added->element.qp->context == device) {
    *event = *added;
    added.reset();
    shared().unacknowledged = event->element.qp;
    return 0;
  }
  if (device != shared().failed_device) return get(device, event);
  eventfd_t count = 0;
  const bool first = eventfd_read(shared().alarm, &count) == 0;
  const auto failure = shared().failure;
  if (first && failure) {
    *event = {};
    event->event_type = *failure;
    return 0;
  }
  errno = failure ? EAGAIN : EIO;
  return -1;
}

void ibv_ack_async_event(ibv_async_event* event) {
  static auto* const acknowledge =
      original<decltype(ibv_ack_async_event)>("ibv_ack_async_event", "IBVERBS_1.1");
  // A made-up event must not be counted against an object.
  const std::lock_guard guard(shared().mutex);
  if (event->element.qp == nullptr) return;
  if (event->element.qp != shared().unacknowledged) return acknowledge(event);
  shared().unacknowledged = nullptr;
}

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
