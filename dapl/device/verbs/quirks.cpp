#include "device/verbs/quirks.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "base/error.hpp"
#include "base/log.hpp"

namespace dapple::device::verbs {
namespace {

constexpr Traits kInfinibandTraits{.transport = Transport::infiniband,
                                   .fabric = Fabric::infiniband};
constexpr Traits kRoceTraits{
    .transport = Transport::roce, .fabric = Fabric::roce, .addressed_by_ip = true};
constexpr Traits kIwarpTraits{.transport = Transport::iwarp,
                              .fabric = Fabric::iwarp,
                              .addressed_by_ip = true,
                              .runs_over_tcp = true,
                              .reads_land_as_writes = true,
                              .header_size = kMessageHeaderSize};

// A bit for each driver.
constexpr unsigned kRxe = 1U << 0;
constexpr unsigned kSiw = 1U << 1;
constexpr unsigned kMthca = 1U << 2;
constexpr unsigned kMlx4 = 1U << 3;
constexpr unsigned kMlx5 = 1U << 4;
constexpr unsigned kIrdma = 1U << 5;  // and i40iw, which it replaced
constexpr unsigned kBnxtRe = 1U << 6;
constexpr unsigned kQedr = 1U << 7;
constexpr unsigned kCxgb4 = 1U << 8;

// Names can be changed, so a driver is known by what ibv_query_device says. The first match holds.
struct DriverId {
  unsigned driver;
  std::uint32_t vendor;
  std::uint32_t first_part = 0;
  std::uint32_t last_part = UINT32_MAX;
};

constexpr std::array kDriverIds{
    DriverId{kRxe, 0xffffff},
    DriverId{kSiw, 0x626d74},
    DriverId{kMthca, 0x02c9, 0x5a44, 0x6282},
    DriverId{kMlx4, 0x02c9, 0x1002, 0x1010},
    DriverId{kMlx4, 0x02c9, 0x6340, 0x676e},
    DriverId{kMlx5, 0x02c9},
    DriverId{kIrdma, 0x8086},
    DriverId{kBnxtRe, 0x14e4},
    DriverId{kQedr, 0x1077},
    DriverId{kCxgb4, 0x1425},
};

struct Quirk {
  std::string_view name;
  bool Quirks::*flag;
  unsigned drivers;
  const char* reason;
};

// The comments give the source: a file of rdma-core's providers/, or a function of Linux.
#define DAPPLE_QUIRK(name, drivers, reason) \
  Quirk { #name, &Quirks::name, drivers, reason }
constexpr std::array kQuirks{
    // mlx5/cq.c
    DAPPLE_QUIRK(copies_when_polled, kMlx5,
                 "a small message travels in its completion, and the poll copies it to memory"),
    // Reported to UCX, whose flush was such a write.
    DAPPLE_QUIRK(fails_empty_writes, kMthca, "a write of no bytes fails with LOC_QP_OP_ERR"),
    // siw_qp_nextstate_from_rts
    DAPPLE_QUIRK(flushes_once, kSiw,
                 "a queue pair flushes as its state changes, and never what is posted later"),
    // qed_roce_sp_modify_responder
    DAPPLE_QUIRK(flushes_only_after_rtr, kQedr,
                 "the adapter first hears of a queue pair at RTR, and flushes nothing before"),
    // bnxt_re/verbs.c, from rdma-core 51
    DAPPLE_QUIRK(frees_cq_on_failed_resize, kBnxtRe,
                 "a completion queue that the kernel refuses to resize is freed while in use"),
    DAPPLE_QUIRK(ignores_window_bounds, kRxe,
                 "an access through a window is checked only against the bounds of the region"),
    // irdma/uverbs.c up to rdma-core 43, and i40iw/i40iw_uverbs.c
    DAPPLE_QUIRK(inlines_one_segment, kIrdma,
                 "only the first segment of an inline request is sent"),
    // On qedr nothing says whether it will.
    DAPPLE_QUIRK(loses_shared_receives, kRxe | kQedr,
                 "the shared receive of a message that a disconnect cuts short may never complete"),
    // siw_recv_mpa_rr and siw_accept
    DAPPLE_QUIRK(
        mishandles_early_data, kSiw,
        "data just behind MPA's reply fails the connect, or is overlooked by the acceptor"),
    // mlx4/qp.c, which has another code for that length in sends
    DAPPLE_QUIRK(misreads_empty_receives, kMlx4,
                 "in a segment of a receive, a length of zero means 2 GiB"),
    DAPPLE_QUIRK(misreports_long_messages, kRxe,
                 "a message longer than its receive gives LOC_QP_OP_ERR or REM_INV_REQ_ERR"),
    // bnxt_re_handle_qp_async_event
    DAPPLE_QUIRK(omits_last_wqe_after_fault, kBnxtRe,
                 "the event of a queue pair's fault takes the place of its last-WQE event"),
    // qedr_affiliated_event
    DAPPLE_QUIRK(omits_last_wqe_event, kQedr,
                 "no event says that a queue pair has let go of its SRQ"),
    DAPPLE_QUIRK(posts_raise_sigpipe, kSiw, "a post sends on a TCP socket, without MSG_NOSIGNAL"),
    // cxgb4/qp.c
    DAPPLE_QUIRK(refuses_posts_in_error, kCxgb4,
                 "once a connection has ended, a receive is refused with EINVAL, not flushed"),
    // siw/siw.c
    DAPPLE_QUIRK(rejects_empty_receives, kSiw, "a receive needs a segment, even an empty one"),
    DAPPLE_QUIRK(rejects_mapping_offset, kSiw,
                 "the user-space driver takes the mapping offset 0x90000 to mean failure"),
    // qedr_affiliated_event
    DAPPLE_QUIRK(srq_error_means_empty, kQedr, "SRQ_ERR says only that an SRQ has run empty"),
    // bnxt_re_handle_qp_async_event
    DAPPLE_QUIRK(srq_error_means_qp_fault, kBnxtRe,
                 "SRQ_ERR says only that some queue pair failed over a shared receive"),
    DAPPLE_QUIRK(uses_kernel_invalidate_flag, kRxe,
                 "completions carry the kernel's flag in place of IBV_WC_WITH_INV"),
};
#undef DAPPLE_QUIRK
static_assert(kQuirks.size() == sizeof(Quirks), "each quirk needs a row");

const Quirk& quirk_named(std::string_view name) {
  std::string known;
  for (const Quirk& quirk : kQuirks) {
    if (quirk.name == name) return quirk;
    known += (known.empty() ? "" : ", ") + std::string(quirk.name);
  }
  throw Error(failure(DAT_INVALID_PARAMETER),
              "DAPL_QUIRKS names \"" + std::string(name) + "\", but the quirks are " + known);
}

void apply_overrides(std::string_view list, std::string_view device, Quirks& quirks) {
  while (!list.empty()) {
    std::string_view item = list.substr(0, list.find_first_of(", "));
    list.remove_prefix(std::min(item.size() + 1, list.size()));
    if (item.empty()) continue;
    const std::size_t colon = item.rfind(':');
    const bool applies = colon == std::string_view::npos || item.substr(0, colon) == device;
    if (colon != std::string_view::npos) item.remove_prefix(colon + 1);
    const bool off = item.starts_with('-');
    const Quirk& quirk = quirk_named(item.substr(off ? 1 : 0));
    if (applies) quirks.*quirk.flag = !off;
  }
}

}  // namespace

const Traits& traits_of(const ibv_context& context, const ibv_port_attr& port) {
  if (context.device->transport_type == IBV_TRANSPORT_IWARP) return kIwarpTraits;
  return port.link_layer == IBV_LINK_LAYER_ETHERNET ? kRoceTraits : kInfinibandTraits;
}

Quirks quirks_of(std::string_view name, const ibv_device_attr& device, std::string_view overrides) {
  const auto* const id = std::find_if(kDriverIds.begin(), kDriverIds.end(), [&](const auto& each) {
    return each.vendor == device.vendor_id && each.first_part <= device.vendor_part_id &&
           device.vendor_part_id <= each.last_part;
  });
  Quirks quirks;
  for (const Quirk& quirk : kQuirks) {
    quirks.*quirk.flag = id != kDriverIds.end() && (quirk.drivers & id->driver) != 0;
  }
  apply_overrides(overrides, name, quirks);
  for (const Quirk& quirk : kQuirks) {
    if (quirks.*quirk.flag) log(Topic::device, name, " has ", quirk.name, ": ", quirk.reason);
  }
  return quirks;
}

void check_quirk_overrides(std::string_view overrides) {
  Quirks unused;
  apply_overrides(overrides, {}, unused);
}

}  // namespace dapple::device::verbs
