// What a device can really make. Its limits and flags come from the kernel, and may promise what
// the driver in user space lacks: windows on bnxt_re, say. No flag at all tells of RC or UD.
#pragma once

#include <infiniband/verbs.h>

#include "device/verbs/quirks.hpp"

namespace dapple::device::verbs {

struct Features {
  bool connections = true;
  bool datagrams = false;
  bool windows = false;
  bool shared_queues = false;
  bool xrc = false;
};

// Makes one of each. If that fails for a lack of resources, the flags are believed.
Features probe_features(ibv_context& context, const ibv_device_attr& limits, const Traits& traits);

}  // namespace dapple::device::verbs
