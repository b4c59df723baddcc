// Where drivers depart from what verbs promises. Code asks for the quirk, never for the driver.
#pragma once

#include <infiniband/verbs.h>

namespace dapple::device::verbs {

// In ibv_wc::wc_flags: the kernel's flag for an invalidation, which is not that of libibverbs.
inline constexpr unsigned kKernelInvalidateFlag = 1U << 2;

struct Quirks {
  // A message that is longer than its receive gives LOC_QP_OP_ERR or REM_INV_REQ_ERR.
  bool misreports_long_messages = false;
  // Completions carry kKernelInvalidateFlag in place of IBV_WC_WITH_INV.
  bool uses_kernel_invalidate_flag = false;
  // An access through a window is checked only against the bounds of the region.
  bool ignores_window_bounds = false;
  // The SRQ's receive of a message that a disconnect cuts short never completes.
  bool loses_shared_receives = false;
  // A queue pair flushes once, as its state changes, and never a receive that is posted later.
  bool flushes_once = false;
  // A post sends on a TCP socket, without MSG_NOSIGNAL.
  bool posts_raise_sigpipe = false;
  // The user-space driver takes the mapping offset 0x90000 to mean failure.
  bool rejects_mapping_offset = false;
  // A small message travels in its completion, and the poll copies it to the receive's memory.
  bool copies_when_polled = false;
};

Quirks quirks_of(const ibv_device_attr& device);

}  // namespace dapple::device::verbs
