#include "device/verbs/features.hpp"

#include <cerrno>
#include <type_traits>

#include "device/verbs/handles.hpp"
#include "device/verbs/xrc/calls.hpp"

namespace dapple::device::verbs {
namespace {

// Takes a call that makes the smallest object of some kind.
template <typename Make>
bool is_supported(Make make) {
  errno = 0;  // a provider may fail without setting it
  auto* const made = make();
  const int error = errno;
  const Owned<std::remove_pointer_t<decltype(make())>> owner(made);
  return made != nullptr || (error != EOPNOTSUPP && error != ENOSYS && error != EINVAL);
}

bool has_queue_pairs(ibv_pd& pd, ibv_cq& cq, ibv_qp_type type) {
  ibv_qp_init_attr request{};
  request.send_cq = request.recv_cq = &cq;
  request.cap.max_send_wr = request.cap.max_recv_wr = 1;
  request.cap.max_send_sge = request.cap.max_recv_sge = 1;
  request.qp_type = type;
  return is_supported([&] { return ibv_create_qp(&pd, &request); });
}

}  // namespace

Features probe_features(ibv_context& context, const ibv_device_attr& limits, const Traits& traits) {
  Features found{.datagrams = true,  // UDP carries them on iWARP
                 .windows = !traits.runs_over_tcp && limits.max_mw > 0 &&
                            (limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW) != 0,
                 .shared_queues = limits.max_srq > 0};
  const Owned<ibv_pd> pd(ibv_alloc_pd(&context));
  if (!pd) return found;
  if (found.windows) {
    found.windows = is_supported([&] { return ibv_alloc_mw(pd.get(), IBV_MW_TYPE_1); });
  }
  if (found.shared_queues) {
    ibv_srq_init_attr request{nullptr, {.max_wr = 1, .max_sge = 1, .srq_limit = 0}};
    found.shared_queues = is_supported([&] { return ibv_create_srq(pd.get(), &request); });
  }
  if (traits.runs_over_tcp) return found;
  found.xrc = found.shared_queues && (limits.device_cap_flags & IBV_DEVICE_XRC) != 0 &&
              is_supported([&] { return open_private_xrcd(context); });
  if (const Owned<ibv_cq> cq{ibv_create_cq(&context, 2, nullptr, nullptr, 0)}) {
    found.connections = has_queue_pairs(*pd, *cq, IBV_QPT_RC);
    found.datagrams = has_queue_pairs(*pd, *cq, IBV_QPT_UD);
  }
  return found;
}

}  // namespace dapple::device::verbs
