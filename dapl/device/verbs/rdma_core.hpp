// Loads rdma-core on demand, so that the soft device works where it is not installed.
//
// rdma_core.cpp defines, privately, each rdma-core function that we call, as a forwarder. Posts and
// polls do not pass through them: those are inline in verbs.h, and call the driver directly.
#pragma once

#include <string>

namespace dapple::device::verbs::rdma_core {

// Each must have succeeded before the first ibv_* or rdma_* call. They return the loader's message,
// or nothing on success. A library is never unloaded.
[[nodiscard]] std::string load_libibverbs();
[[nodiscard]] std::string load_librdmacm();

}  // namespace dapple::device::verbs::rdma_core
