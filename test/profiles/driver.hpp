// Profiles make the guest's Soft-RoCE and Soft-iWARP behave as other drivers do.
//
// The library stands between any program and rdma-core: see with-profile. Each verb goes down a
// stack of Drivers, and the last of them makes the real call. A profile is one file, with a Driver
// that overrides the verbs in which it differs, and a Profile that names it.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <string_view>
#include <vector>

// X(result, name without "ibv_", parameters, arguments). The first parameter leads to the device.
// clang-format off
// Those that libibverbs exports.
#define DAPPLE_EXPORTED_VERBS(X)                                                                   \
  X(int, query_device, (ibv_context* context, ibv_device_attr* out), (context, out))               \
  X(int, query_gid, (ibv_context* context, uint8_t port, int index, ibv_gid* out),                 \
    (context, port, index, out))                                                                   \
  X(int, query_pkey, (ibv_context* context, uint8_t port, int index, __be16* out),                 \
    (context, port, index, out))                                                                   \
  X(int, get_async_event, (ibv_context* context, ibv_async_event* out), (context, out))            \
  X(ibv_pd*, alloc_pd, (ibv_context* context), (context))                                          \
  X(int, dealloc_pd, (ibv_pd* pd), (pd))                                                           \
  X(ibv_mr*, reg_mr_iova2,                                                                         \
    (ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access),                    \
    (pd, address, length, iova, access))                                                           \
  X(int, dereg_mr, (ibv_mr* region), (region))                                                     \
  X(ibv_cq*, create_cq,                                                                            \
    (ibv_context* context, int entries, void* owner, ibv_comp_channel* channel, int vector),       \
    (context, entries, owner, channel, vector))                                                    \
  X(int, resize_cq, (ibv_cq* cq, int entries), (cq, entries))                                      \
  X(int, destroy_cq, (ibv_cq* cq), (cq))                                                           \
  X(ibv_srq*, create_srq, (ibv_pd* pd, ibv_srq_init_attr* request), (pd, request))                 \
  X(int, modify_srq, (ibv_srq* srq, ibv_srq_attr* change, int mask), (srq, change, mask))          \
  X(int, destroy_srq, (ibv_srq* srq), (srq))                                                       \
  X(ibv_qp*, create_qp, (ibv_pd* pd, ibv_qp_init_attr* request), (pd, request))                    \
  X(int, modify_qp, (ibv_qp* qp, ibv_qp_attr* change, int mask), (qp, change, mask))               \
  X(int, query_qp, (ibv_qp* qp, ibv_qp_attr* out, int mask, ibv_qp_init_attr* initial),            \
    (qp, out, mask, initial))                                                                      \
  X(int, destroy_qp, (ibv_qp* qp), (qp))                                                           \
  X(ibv_ah*, create_ah, (ibv_pd* pd, ibv_ah_attr* path), (pd, path))                               \
  X(int, destroy_ah, (ibv_ah* ah), (ah))                                                           \
  X(int, attach_mcast, (ibv_qp* qp, const ibv_gid* group, uint16_t lid), (qp, group, lid))         \
  X(int, detach_mcast, (ibv_qp* qp, const ibv_gid* group, uint16_t lid), (qp, group, lid))

// Those that verbs.h calls through ibv_context::ops.
#define DAPPLE_CONTEXT_VERBS(X)                                                                    \
  X(ibv_mw*, alloc_mw, (ibv_pd* pd, ibv_mw_type type), (pd, type))                                 \
  X(int, bind_mw, (ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind), (qp, window, bind))             \
  X(int, poll_cq, (ibv_cq* cq, int room, ibv_wc* out), (cq, room, out))                            \
  X(int, req_notify_cq, (ibv_cq* cq, int solicited_only), (cq, solicited_only))

// Those that it calls through verbs_context.
#define DAPPLE_EXTENDED_VERBS(X)                                                                   \
  X(int, query_port, (ibv_context* context, uint8_t port, ibv_port_attr* out, size_t size),        \
    (context, port, out, size))                                                                    \
  X(ibv_qp*, create_qp_ex, (ibv_context* context, ibv_qp_init_attr_ex* request),                   \
    (context, request))                                                                            \
  X(ibv_srq*, create_srq_ex, (ibv_context* context, ibv_srq_init_attr_ex* request),                \
    (context, request))                                                                            \
  X(int, get_srq_num, (ibv_srq* srq, uint32_t* out), (srq, out))                                   \
  X(ibv_xrcd*, open_xrcd, (ibv_context* context, ibv_xrcd_init_attr* request), (context, request)) \
  X(int, close_xrcd, (ibv_xrcd* domain), (domain))

// Those that shim.cpp adapts. A post gets a copy of one request at a time, and returns an errno.
#define DAPPLE_ADAPTED_VERBS(X)                                                                    \
  X(ibv_context*, open_device, (ibv_device* device), (device))                                     \
  X(int, close_device, (ibv_context* context), (context))                                          \
  X(ssize_t, query_gid_table, (ibv_context* context, ibv_gid_entry* out, size_t room),             \
    (context, out, room))                                                                          \
  X(int, post_send, (ibv_qp* qp, ibv_send_wr request), (qp, request))                              \
  X(int, post_recv, (ibv_qp* qp, ibv_recv_wr request), (qp, request))                              \
  X(int, post_srq_recv, (ibv_srq* srq, ibv_recv_wr request), (srq, request))

#define DAPPLE_ALL_VERBS(X) \
  DAPPLE_EXPORTED_VERBS(X) DAPPLE_CONTEXT_VERBS(X) DAPPLE_EXTENDED_VERBS(X) DAPPLE_ADAPTED_VERBS(X)
// clang-format on

namespace dapple::test::profiles {

// There is one of each for rxe0 and one for siw0, whatever the number of contexts. Any thread may
// call it. An override calls Driver's own function to pass the verb down.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  // NOLINTBEGIN(bugprone-macro-parentheses): they are lists
#define DAPPLE_PASS_DOWN(Result, name, parameters, arguments) \
  virtual Result name parameters { return below_->name arguments; }
  DAPPLE_ALL_VERBS(DAPPLE_PASS_DOWN)
#undef DAPPLE_PASS_DOWN
  // NOLINTEND(bugprone-macro-parentheses)

  // Devices are listed by rising rank.
  virtual int rank() { return below_->rank(); }
  // The hooks of the whole library. They go down the stack of rxe0.
  virtual ibv_fork_status is_fork_initialized() { return below_->is_fork_initialized(); }
  virtual int fork_init() { return below_->fork_init(); }

 private:
  friend void push(ibv_transport_type transport, Driver& driver);
  Driver* below_ = nullptr;
};

// Puts a driver that lasts for ever on top of a stack, before any other thread uses verbs.
void push(ibv_transport_type transport, Driver& driver);

// Queues an asynchronous event on the context. With `wake`, an epoll on its descriptor wakes.
void raise_event(ibv_context& context, const ibv_async_event& event, bool wake = true);

// For what would corrupt memory or crash under the real driver.
[[noreturn]] void crash(std::string_view cause);

// Sets errno, for a verb that returns a pointer.
inline std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

enum class Over : std::uint8_t { rxe, siw, both };

// Define one at namespace scope.
struct Profile {
  Profile(std::string_view name, Over over, std::unique_ptr<Driver> (*make)());
};

template <typename Kind>
std::unique_ptr<Driver> make() {
  return std::make_unique<Kind>();
}

}  // namespace dapple::test::profiles
