#include "device/verbs/rdma_core.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <atomic>
#include <boost/preprocessor/repetition/enum.hpp>
#include <boost/preprocessor/repetition/enum_params.hpp>
#include <initializer_list>
#include <tuple>

#include "base/sigpipe_guard.hpp"
#include "base/stdio_guard.hpp"

// Each function that we call, with its number of arguments and its guard.
// clang-format off
#define DAPPLE_LIBIBVERBS(X)              \
  X(_ibv_query_gid_table, 5, Guarded)     \
  X(ibv_ack_async_event, 1, Plain)        \
  X(ibv_ack_cq_events, 2, Plain)          \
  X(ibv_alloc_pd, 1, Plain)               \
  X(ibv_attach_mcast, 3, Plain)           \
  X(ibv_close_device, 1, Guarded)         \
  X(ibv_create_ah, 2, Guarded)            \
  X(ibv_create_comp_channel, 1, Guarded)  \
  X(ibv_create_cq, 5, Plain)              \
  X(ibv_create_qp, 2, Plain)              \
  X(ibv_create_srq, 2, Plain)             \
  X(ibv_dealloc_pd, 1, Plain)             \
  X(ibv_dereg_mr, 1, Plain)               \
  X(ibv_destroy_ah, 1, Plain)             \
  X(ibv_destroy_comp_channel, 1, Plain)   \
  X(ibv_destroy_cq, 1, Plain)             \
  X(ibv_destroy_qp, 1, Guarded)           \
  X(ibv_destroy_srq, 1, Plain)            \
  X(ibv_detach_mcast, 3, Plain)           \
  X(ibv_event_type_str, 1, Plain)         \
  X(ibv_fork_init, 0, Guarded)            \
  X(ibv_free_device_list, 1, Plain)       \
  X(ibv_get_async_event, 2, Plain)        \
  X(ibv_get_cq_event, 3, Plain)           \
  X(ibv_get_device_list, 1, Guarded)      \
  X(ibv_is_fork_initialized, 0, Guarded)  \
  X(ibv_modify_qp, 3, OpensFiles)         \
  X(ibv_modify_srq, 3, Plain)             \
  X(ibv_open_device, 1, Guarded)          \
  X(ibv_query_device, 2, Guarded)         \
  X(ibv_query_pkey, 4, Guarded)           \
  X(ibv_query_port, 3, Guarded)           \
  X(ibv_query_qp, 4, Plain)               \
  X(ibv_reg_mr, 4, Plain)                 \
  X(ibv_reg_mr_iova2, 5, Plain)           \
  X(ibv_resize_cq, 2, Plain)              \
  X(ibv_wc_status_str, 1, Plain)

#define DAPPLE_LIBRDMACM(X)                 \
  X(rdma_accept, 2, Guarded)                \
  X(rdma_ack_cm_event, 1, Plain)            \
  X(rdma_bind_addr, 2, Guarded)             \
  X(rdma_connect, 2, Guarded)               \
  X(rdma_create_event_channel, 0, Guarded)  \
  X(rdma_create_id, 4, Guarded)             \
  X(rdma_destroy_event_channel, 1, Guarded) \
  X(rdma_destroy_id, 1, Guarded)            \
  X(rdma_disconnect, 1, Guarded)            \
  X(rdma_establish, 1, Plain)               \
  X(rdma_event_str, 1, Plain)               \
  X(rdma_get_cm_event, 2, Guarded)          \
  X(rdma_get_src_port, 1, Plain)            \
  X(rdma_init_qp_attr, 3, Plain)            \
  X(rdma_join_multicast, 3, Guarded)        \
  X(rdma_leave_multicast, 2, Guarded)       \
  X(rdma_listen, 2, Guarded)                \
  X(rdma_reject, 3, Guarded)                \
  X(rdma_resolve_addr, 4, Guarded)          \
  X(rdma_resolve_route, 2, Guarded)         \
  X(rdma_set_option, 5, Plain)
// clang-format on

namespace dapple::device::verbs::rdma_core {
namespace {

struct Plain {};

// For a call that may open a file, as many do to read sysfs, or in which the Soft-iWARP driver may
// send on its TCP socket, which it does without MSG_NOSIGNAL.
struct Guarded {
  StdioGuard stdio;
  SigpipeGuard no_signal;
};

// The caller sees to SIGPIPE, which spares other adapters three system calls.
using OpensFiles = StdioGuard;

template <typename Function>
struct Signature;

template <typename Return, typename... Parameters>
struct Signature<Return(Parameters...)> {
  using Result = Return;
  template <std::size_t kIndex>
  using Parameter = std::tuple_element_t<kIndex, std::tuple<Parameters...>>;
};

// Threads that load a library at once store the same addresses, so they need no lock.
#define DAPPLE_DECLARE(name, count, Guard) constinit std::atomic<void*> real_##name{nullptr};
DAPPLE_LIBIBVERBS(DAPPLE_DECLARE)
DAPPLE_LIBRDMACM(DAPPLE_DECLARE)

struct Import {
  const char* name;
  std::atomic<void*>& address;
};

std::string load(const char* file, std::atomic<bool>& loaded, std::initializer_list<Import> all) {
  if (loaded) return {};
  const StdioGuard stdio;
  void* const library = ::dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return ::dlerror();
  for (const Import& each : all) {
    // The global scope comes first, as if we were linked to the library: tracers interpose there.
    void* address = ::dlsym(RTLD_DEFAULT, each.name);
    if (address == nullptr) address = ::dlsym(library, each.name);
    if (address == nullptr) return std::string(file) + " is too old to have " + each.name;
    each.address = address;
  }
  loaded = true;
  return {};
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
#define DAPPLE_PARAMETER(z, index, Function) Signature<Function>::Parameter<index> a##index
// The parentheses keep verbs.h's macros of the same names from expanding.
#define DAPPLE_FORWARD(name, count, Guard)                          \
  extern "C" Signature<decltype(::name)>::Result(name)(             \
      BOOST_PP_ENUM(count, DAPPLE_PARAMETER, decltype(::name))) {   \
    [[maybe_unused]] const Guard guard{};                           \
    return reinterpret_cast<decltype(&::name)>(real_##name.load())( \
        BOOST_PP_ENUM_PARAMS(count, a));                            \
  }
DAPPLE_LIBIBVERBS(DAPPLE_FORWARD)
DAPPLE_LIBRDMACM(DAPPLE_FORWARD)
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)

#define DAPPLE_IMPORT(name, count, Guard) {#name, real_##name},

std::string load_libibverbs() {
  static constinit std::atomic<bool> loaded{false};
  return load("libibverbs.so.1", loaded, {DAPPLE_LIBIBVERBS(DAPPLE_IMPORT)});
}

std::string load_librdmacm() {
  static constinit std::atomic<bool> loaded{false};
  return load("librdmacm.so.1", loaded, {DAPPLE_LIBRDMACM(DAPPLE_IMPORT)});
}

}  // namespace dapple::device::verbs::rdma_core
