#include "core/early_receives.hpp"

#include <algorithm>

#include "core/ia.hpp"

namespace dapple::core {
namespace {

void fail_receive(const Object& endpoint, const EndpointSetup& setup, std::uint64_t cookie,
                  DAT_DTO_COMPLETION_STATUS status) noexcept {
  if (!setup.receives) return;
  device::Completion& completion = setup.receives->next();
  completion = {};
  completion.owner = endpoint.handle();
  completion.cookie = cookie;
  completion.opcode = device::Opcode::receive;
  completion.status = static_cast<std::uint8_t>(status);
  setup.receives->commit();
}

}  // namespace

bool EarlyReceives::fit(const EndpointSetup& setup) const noexcept {
  return size() <= setup.max_receives() &&
         std::all_of(receives_.begin(), receives_.end(), [&](const Receive& receive) {
           return receive.segment_count <= setup.max_receive_segments();
         });
}

DAT_RETURN EarlyReceives::add(const Segment* segments, std::uint32_t segment_count,
                              std::uint64_t cookie) noexcept {
  const std::size_t segments_before = segments_.size();
  try {
    segments_.insert(segments_.end(), segments, segments + segment_count);
    receives_.push_back({cookie, segment_count});
  } catch (const std::bad_alloc&) {
    segments_.resize(segments_before);
    return kNoMemory;
  }
  return kSuccess;
}

void EarlyReceives::post_to(device::QueuePair& queue_pair) const {
  const Segment* segments = segments_.data();
  for (const Receive& receive : receives_) {
    const DAT_RETURN status =
        queue_pair.post_receive(segments, receive.segment_count, receive.cookie);
    if (status != kSuccess) throw Error(status, "the device refused the endpoint's receives");
    segments += receive.segment_count;
  }
}

void EarlyReceives::flush(const Object& endpoint, const EndpointSetup& setup) noexcept {
  for (const Receive& receive : receives_) {
    fail_receive(endpoint, setup, receive.cookie, DAT_DTO_ERR_FLUSHED);
  }
  clear();
}

void EarlyReceives::fail_invalid(const Object& endpoint, const EndpointSetup& setup) noexcept {
  std::size_t kept = 0;
  Segment* kept_end = segments_.data();
  const Segment* segments = segments_.data();
  for (const Receive receive : receives_) {
    const Segment* first = std::exchange(segments, segments + receive.segment_count);
    std::uint64_t length = 0;
    if (setup.zone &&
        endpoint.adapter().memory().check(endpoint, *setup.zone, first, receive.segment_count,
                                          Direction::write, nullptr, length) == kSuccess) {
      receives_[kept++] = receive;
      for (; first != segments; ++first) *kept_end++ = *first;
    } else {
      fail_receive(endpoint, setup, receive.cookie, DAT_DTO_ERR_LOCAL_PROTECTION);
    }
  }
  receives_.resize(kept);
  segments_.resize(static_cast<std::size_t>(kept_end - segments_.data()));
}

}  // namespace dapple::core
