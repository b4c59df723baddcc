// All that differs by transport or by driver. Code asks for the fact, never for the device.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string_view>

#include "device/device.hpp"
#include "device/verbs/gid_table.hpp"

namespace dapple::device::verbs {

// In ibv_wc::wc_flags: the kernel's flag for an invalidation, which is not that of libibverbs.
inline constexpr unsigned kKernelInvalidateFlag = 1U << 2;

// Where the transport has no immediate data, each message starts with a header of ours. That takes
// one segment of every send and receive, and the consumer gets a bounded number more.
inline constexpr std::uint32_t kMessageHeaderSize = 16;
inline constexpr std::uint32_t kMaxSegmentsWithHeader = 8;

// What a transport's standard says.
struct Traits {
  Transport transport;
  Fabric fabric;
  // The port is reached by the IP address of an interface, and not by a LID.
  bool addressed_by_ip = false;
  // A queue pair is a TCP connection that rdma_cm makes, with sends, writes and reads alone. It has
  // no GID, partition or last-WQE event.
  bool runs_over_tcp = false;
  // The answer to a read arrives as a remote write, so its buffer needs that right.
  bool reads_land_as_writes = false;
  std::uint32_t header_size = 0;
};

const Traits& traits_of(const ibv_context& context, const ibv_port_attr& port);

// Where a driver departs from what verbs promises. The table in quirks.cpp explains each.
struct Quirks {
  bool copies_when_polled = false;
  bool fails_empty_writes = false;
  bool flushes_once = false;
  bool flushes_only_after_rtr = false;
  bool frees_cq_on_failed_resize = false;
  bool ignores_window_bounds = false;
  bool inlines_one_segment = false;
  bool loses_shared_receives = false;
  bool mishandles_early_data = false;
  bool misreads_empty_receives = false;
  bool misreports_long_messages = false;
  bool omits_last_wqe_after_fault = false;
  bool omits_last_wqe_event = false;
  bool posts_raise_sigpipe = false;
  bool refuses_posts_in_error = false;
  bool rejects_empty_receives = false;
  bool rejects_mapping_offset = false;
  bool srq_error_means_empty = false;
  bool srq_error_means_qp_fault = false;
  bool uses_kernel_invalidate_flag = false;
};

// Those of the device's driver, changed as `overrides` says: a list of [DEVICE:][-]QUIRK.
// Throws Error for a quirk that does not exist.
Quirks quirks_of(std::string_view name, const ibv_device_attr& device, std::string_view overrides);
void check_quirk_overrides(std::string_view overrides);

}  // namespace dapple::device::verbs
