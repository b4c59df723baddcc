// The stacks of drivers, and the functions that take the place of libibverbs' own.
#include <dlfcn.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "profiles/driver.hpp"

#undef ibv_query_port
#undef ibv_reg_mr

namespace dapple::test::profiles {
namespace {

// What libibverbs and its drivers ask of each other is none of a profile's business.
thread_local bool inside_rdma_core = false;

struct InsideRdmaCore {
  ~InsideRdmaCore() { inside_rdma_core = before; }
  bool before = std::exchange(inside_rdma_core, true);
};

// Loaded on demand, so that the shells and tools around a test do not pay for it.
void* real_function(const char* name) {
  static void* const library = dlopen("libibverbs.so.1", RTLD_NOW);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) crash(std::string("libibverbs has no ") + name);
  return function;
}

#define DAPPLE_REAL(name)                                                                \
  (InsideRdmaCore(), [] {                                                                \
    static auto* const real = reinterpret_cast<decltype(&(name))>(real_function(#name)); \
    return real;                                                                         \
  }())

// Whoever has epoll watch a context's async_fd is made to watch the doorbell too.
struct EventQueue {
  int doorbell = -1;
  std::deque<ibv_async_event> raised;
};

struct Events {
  std::mutex mutex;
  std::condition_variable acknowledged;
  int unacknowledged = 0;  // of those that we raised
  std::map<ibv_context*, EventQueue> queues;
};

Events& events() {
  static auto* const all = new Events;
  return *all;
}

// An event is acknowledged by the thread that took it, before it takes another.
thread_local bool holds_raised_event = false;

void divert(ibv_context& context);

// The bottom of a stack.
class RdmaCore final : public Driver {
 public:
  // NOLINTBEGIN(bugprone-macro-parentheses): they are lists
#define DAPPLE_CALL_EXPORTED(Result, name, parameters, arguments) \
  Result name parameters override { return DAPPLE_REAL(ibv_##name) arguments; }
#define DAPPLE_CALL_CONTEXT(Result, name, parameters, arguments) \
  Result name parameters override { return InsideRdmaCore(), real_.context.ops.name arguments; }
#define DAPPLE_CALL_EXTENDED(Result, name, parameters, arguments) \
  Result name parameters override { return InsideRdmaCore(), real_.name arguments; }
  DAPPLE_EXPORTED_VERBS(DAPPLE_CALL_EXPORTED)
  DAPPLE_CONTEXT_VERBS(DAPPLE_CALL_CONTEXT)
  DAPPLE_EXTENDED_VERBS(DAPPLE_CALL_EXTENDED)
  // NOLINTEND(bugprone-macro-parentheses)

  ibv_context* open_device(ibv_device* device) override {
    ibv_context* const context = DAPPLE_REAL(ibv_open_device)(device);
    if (context == nullptr) return nullptr;
    std::call_once(copied_, [&] { real_ = *verbs_get_ctx(context); });
    divert(*context);
    return context;
  }
  int close_device(ibv_context* context) override { return DAPPLE_REAL(ibv_close_device)(context); }
  ssize_t query_gid_table(ibv_context* context, ibv_gid_entry* out, size_t room) override {
    return DAPPLE_REAL(_ibv_query_gid_table)(context, out, room, 0, sizeof *out);
  }
  int post_send(ibv_qp* qp, ibv_send_wr request) override {
    ibv_send_wr* refused = nullptr;
    return real_.context.ops.post_send(qp, &request, &refused);
  }
  int post_recv(ibv_qp* qp, ibv_recv_wr request) override {
    ibv_recv_wr* refused = nullptr;
    return real_.context.ops.post_recv(qp, &request, &refused);
  }
  int post_srq_recv(ibv_srq* srq, ibv_recv_wr request) override {
    ibv_recv_wr* refused = nullptr;
    return real_.context.ops.post_srq_recv(srq, &request, &refused);
  }
  int rank() override { return 0; }
  ibv_fork_status is_fork_initialized() override { return DAPPLE_REAL(ibv_is_fork_initialized)(); }
  int fork_init() override { return DAPPLE_REAL(ibv_fork_init)(); }

 private:
  std::once_flag copied_;
  verbs_context real_{};  // for its functions, which every context of one driver shares
};

// Next to the bottom: it adds the events that profiles raise to those of the kernel.
class RaisedEvents final : public Driver {
 public:
  ibv_context* open_device(ibv_device* device) override {
    ibv_context* const context = Driver::open_device(device);
    if (context == nullptr) return nullptr;
    const int doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (doorbell < 0) {
      Driver::close_device(context);
      return refuse(EMFILE);
    }
    const std::lock_guard guard(events().mutex);
    events().queues[context].doorbell = doorbell;
    return context;
  }

  int close_device(ibv_context* context) override {
    {
      const std::lock_guard guard(events().mutex);
      close(events().queues.at(context).doorbell);
      events().queues.erase(context);
    }
    return Driver::close_device(context);
  }

  int get_async_event(ibv_context* context, ibv_async_event* out) override {
    std::unique_lock guard(events().mutex);
    EventQueue& queue = events().queues.at(context);
    if (queue.raised.empty()) {
      eventfd_t rings = 0;
      eventfd_read(queue.doorbell, &rings);
      guard.unlock();
      return Driver::get_async_event(context, out);
    }
    *out = queue.raised.front();
    queue.raised.pop_front();
    holds_raised_event = true;
    ++events().unacknowledged;
    return 0;
  }

  int destroy_qp(ibv_qp* qp) override {
    forget(qp->context, qp);
    return Driver::destroy_qp(qp);
  }
  int destroy_srq(ibv_srq* srq) override {
    forget(srq->context, srq);
    return Driver::destroy_srq(srq);
  }

 private:
  static void forget(ibv_context* context, const void* object) {
    // Like libibverbs, it waits for an event that is being handled.
    std::unique_lock guard(events().mutex);
    events().acknowledged.wait(guard, [] { return events().unacknowledged == 0; });
    std::erase_if(events().queues.at(context).raised,
                  [=](const auto& event) { return event.element.qp == object; });
  }
};

struct Known {
  std::string_view name;
  Over over;
  std::unique_ptr<Driver> (*make)();
};

std::vector<Known>& known_profiles() {
  static std::vector<Known> all;
  return all;
}

struct Stack {
  RdmaCore bottom;
  Driver* top = &bottom;
};

Stack& bare_stack(ibv_transport_type transport) {
  static auto* const stacks = new std::array<Stack, 2>;
  return (*stacks)[transport == IBV_TRANSPORT_IWARP ? 1 : 0];
}

thread_local bool stacking = false;

void push_profile(std::string_view name) {
  std::string names;
  for (const Known& profile : known_profiles()) {
    names += " " + std::string(profile.name);
    if (profile.name != name) continue;
    if (profile.over != Over::siw) push(IBV_TRANSPORT_IB, *profile.make().release());
    if (profile.over != Over::rxe) push(IBV_TRANSPORT_IWARP, *profile.make().release());
    return;
  }
  crash("there is no profile \"" + std::string(name) + "\"; there are" + names);
}

// The first name of the list ends up on top.
void stack_profiles() {
  stacking = true;
  push(IBV_TRANSPORT_IB, *new RaisedEvents);
  push(IBV_TRANSPORT_IWARP, *new RaisedEvents);
  const char* variable = std::getenv("DAPPLE_TEST_PROFILE");
  for (std::string_view list = variable != nullptr ? variable : ""; !list.empty();) {
    const std::size_t comma = list.rfind(',');
    push_profile(list.substr(comma + 1));
    list = list.substr(0, comma == std::string_view::npos ? 0 : comma);
  }
  stacking = false;
}

Stack& stack(ibv_transport_type transport) {
  static std::once_flag stacked;
  if (!stacking) std::call_once(stacked, stack_profiles);
  return bare_stack(transport);
}

Driver& driver(ibv_transport_type transport) {
  return inside_rdma_core ? bare_stack(transport).bottom : *stack(transport).top;
}
Driver& driver_of(const ibv_device* device) { return driver(device->transport_type); }
Driver& driver_of(const ibv_context* context) { return driver_of(context->device); }
Driver& driver_of(const auto* object) { return driver_of(object->context); }

#define DAPPLE_DRIVER_OF(first, ...) driver_of(first)

template <auto kPost, typename Queue, typename Request>
int post_each(Queue* queue, Request* list, Request** refused) {
  for (; list != nullptr; list = list->next) {
    Request one = *list;
    one.next = nullptr;
    if (const int error = (driver_of(queue).*kPost)(queue, one)) {
      *refused = list;
      return error;
    }
  }
  return 0;
}

// NOLINTBEGIN(bugprone-macro-parentheses): they are lists
#define DAPPLE_DIVERT(Result, name, parameters, arguments) \
  table.name = [] parameters { return DAPPLE_DRIVER_OF arguments.name arguments; };

void divert(ibv_context& context) {
  {
    ibv_context_ops& table = context.ops;
    DAPPLE_CONTEXT_VERBS(DAPPLE_DIVERT)
    table.post_send = post_each<&Driver::post_send>;
    table.post_recv = post_each<&Driver::post_recv>;
    table.post_srq_recv = post_each<&Driver::post_srq_recv>;
  }
  verbs_context& table = *verbs_get_ctx(&context);
  DAPPLE_EXTENDED_VERBS(DAPPLE_DIVERT)
}

}  // namespace

#define DAPPLE_EXPORT(Result, name, parameters, arguments) \
  extern "C" Result ibv_##name parameters { return DAPPLE_DRIVER_OF arguments.name arguments; }
// NOLINTEND(bugprone-macro-parentheses)
DAPPLE_EXPORTED_VERBS(DAPPLE_EXPORT)

extern "C" ibv_device** ibv_get_device_list(int* count) {
  int found = 0;
  ibv_device** const list = DAPPLE_REAL(ibv_get_device_list)(&found);
  if (list != nullptr) {
    std::stable_sort(list, list + found, [](const ibv_device* one, const ibv_device* other) {
      return driver_of(one).rank() < driver_of(other).rank();
    });
  }
  if (count != nullptr) *count = found;
  return list;
}

extern "C" ibv_context* ibv_open_device(ibv_device* device) {
  return driver_of(device).open_device(device);
}

extern "C" int ibv_close_device(ibv_context* context) {
  return driver_of(context).close_device(context);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): libibverbs' name
extern "C" ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* out, size_t room,
                                        uint32_t /*flags*/, size_t /*entry_size*/) {
  return driver_of(context).query_gid_table(context, out, room);
}

extern "C" ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
  return driver_of(pd).reg_mr_iova2(pd, address, length, reinterpret_cast<std::uintptr_t>(address),
                                    static_cast<unsigned>(access));
}

extern "C" void ibv_ack_async_event(ibv_async_event* event) {
  if (!std::exchange(holds_raised_event, false)) return DAPPLE_REAL(ibv_ack_async_event)(event);
  const std::lock_guard guard(events().mutex);
  --events().unacknowledged;
  events().acknowledged.notify_all();
}

extern "C" ibv_fork_status ibv_is_fork_initialized() {
  return driver(IBV_TRANSPORT_IB).is_fork_initialized();
}

extern "C" int ibv_fork_init() { return driver(IBV_TRANSPORT_IB).fork_init(); }

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int epoll_ctl(int epoll, int operation, int descriptor, epoll_event* event) noexcept {
  const auto control = [=](int watched) {
    return static_cast<int>(syscall(SYS_epoll_ctl, epoll, operation, watched, event));
  };
  if (const int result = control(descriptor)) return result;
  const std::lock_guard guard(events().mutex);
  for (const auto& [context, queue] : events().queues) {
    if (context->async_fd == descriptor) return control(queue.doorbell);
  }
  return 0;
}

Profile::Profile(std::string_view name, Over over, std::unique_ptr<Driver> (*make)()) {
  known_profiles().push_back({name, over, make});
}

void push(ibv_transport_type transport, Driver& driver) {
  driver.below_ = std::exchange(stack(transport).top, &driver);
}

void raise_event(ibv_context& context, const ibv_async_event& event, bool wake) {
  const std::lock_guard guard(events().mutex);
  EventQueue& queue = events().queues.at(&context);
  queue.raised.push_back(event);
  if (wake) eventfd_write(queue.doorbell, 1);
}

void crash(std::string_view cause) {
  std::fprintf(stderr, "profile: %.*s\n", static_cast<int>(cause.size()), cause.data());
  std::abort();
}

}  // namespace dapple::test::profiles
