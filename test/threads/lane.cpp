#include "threads/lane.hpp"

#include <cstring>

namespace dapple::test {
namespace {

constexpr std::size_t kLaneBytes = 512;

Endpoint lane_end(const Node& node, DAT_EVD_HANDLE events, DAT_CNO_HANDLE cno) {
  DAT_EVD_HANDLE completions = node.evd(kTransferEvents | DAT_EVD_SOFTWARE_FLAG, 256, cno);
  return node.sibling({nullptr, completions, completions, events});
}

bool take_success(DAT_EVD_HANDLE evd, std::uint64_t cookie, Take take) {
  Event event;
  DAT_RETURN result = DAT_QUEUE_EMPTY;
  if (take == Take::by_waiting) {
    DAT_COUNT more = 0;
    result = dat_evd_wait(evd, timeout_of(kPatience), 1, &event, &more);
  }
  for (const auto limit = Clock::now() + kPatience;
       result == DAT_QUEUE_EMPTY && Clock::now() < limit;) {
    result = dat_evd_dequeue(evd, &event);
  }
  return result == DAT_SUCCESS && event.dto().status == DAT_DTO_SUCCESS && event.cookie() == cookie;
}

}  // namespace

Lane::Lane(Site& site, DAT_CNO_HANDLE cno)
    : a(lane_end(site.node, site.active_events, cno)),
      b(lane_end(site.node, site.passive_events, cno)),
      buffers_(site.buffers),
      offset_(site.lanes++ * kLaneBytes) {
  join(a, b, site.listener);
}

bool Lane::exchange(unsigned messages, Take take) const {
  constexpr DAT_COMPLETION_FLAGS kPlain = DAT_COMPLETION_DEFAULT_FLAG;
  for (unsigned i = 0; i < messages; ++i) {
    const Buffer& buffer = buffers_.at(i % 2);
    std::uint8_t* bytes = buffer.data + offset_;
    const auto value = static_cast<std::uint8_t>(bytes[0] + 1);
    std::memset(bytes, value, 8);
    DAT_LMR_TRIPLET source{reinterpret_cast<std::uintptr_t>(bytes), 8, buffer.local_key};
    DAT_LMR_TRIPLET inbox{source.virtual_address + 128, 8, buffer.local_key};
    const DAT_RMR_TRIPLET target{source.virtual_address + 256, 8, buffer.remote_key};
    const bool delivered =
        dat_ep_post_recv(b.handle, 1, &inbox, as_cookie(i), kPlain) == DAT_SUCCESS &&
        dat_ep_post_rdma_write(a.handle, 1, &source, as_cookie(i), &target,
                               DAT_COMPLETION_SUPPRESS_FLAG) == DAT_SUCCESS &&
        dat_ep_post_send(a.handle, 1, &source, as_cookie(i), kPlain) == DAT_SUCCESS &&
        take_success(b.receives, i, take) && take_success(a.requests, i, take);
    if (!delivered || peek(bytes[128]) != value || peek(bytes[256]) != value) return false;
  }
  return true;
}

void await_waiter(DAT_EVD_HANDLE evd) {
  eventually([&] {
    Event event;
    return is(dat_evd_dequeue(evd, &event), DAT_INVALID_STATE);
  });
}

void post_software_event(DAT_EVD_HANDLE evd) {
  Event event;
  event.event_number = DAT_SOFTWARE_EVENT;
  ok(dat_evd_post_se(evd, &event));
}

}  // namespace dapple::test
