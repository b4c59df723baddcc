// Owners of rdma-core's objects, and its failures as errors.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <string_view>

#include "base/error.hpp"

namespace dapple::device::verbs {

struct Release {
  void operator()(ibv_device** list) const noexcept { ibv_free_device_list(list); }
  void operator()(ibv_context* context) const noexcept { ibv_close_device(context); }
  void operator()(ibv_comp_channel* channel) const noexcept { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_pd* pd) const noexcept { ibv_dealloc_pd(pd); }
  void operator()(ibv_mr* region) const noexcept { ibv_dereg_mr(region); }
  void operator()(ibv_mw* window) const noexcept { ibv_dealloc_mw(window); }
  void operator()(ibv_ah* path) const noexcept { ibv_destroy_ah(path); }
  void operator()(ibv_cq* queue) const noexcept { ibv_destroy_cq(queue); }
  void operator()(ibv_xrcd* domain) const noexcept { ibv_close_xrcd(domain); }
  void operator()(ibv_srq* queue) const noexcept { ibv_destroy_srq(queue); }
  void operator()(ibv_qp* queue_pair) const noexcept { ibv_destroy_qp(queue_pair); }
};

template <typename Object>
using Owned = std::unique_ptr<Object, Release>;

// Takes the result of a call that makes an object, and throws if it failed.
template <typename Object>
Owned<Object> own(Object* object, std::string_view action,
                  DAT_RETURN_SUBTYPE resource = DAT_RESOURCE_MEMORY) {
  if (object == nullptr) throw system_failure(action, errno, resource);
  return Owned<Object>(object);
}

}  // namespace dapple::device::verbs
