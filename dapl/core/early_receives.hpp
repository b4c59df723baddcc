// The receives of an RC endpoint that has not begun to connect. They wait here rather than in the
// queue pair, because dat_ep_modify, or a failed call to connect, replaces that.
#pragma once

#include <cstdint>
#include <vector>

#include "core/ep_setup.hpp"

namespace dapple::core {

class EarlyReceives {
 public:
  [[nodiscard]] std::uint32_t size() const noexcept {
    return static_cast<std::uint32_t>(receives_.size());
  }
  // Whether an endpoint with this setup could have posted them all.
  [[nodiscard]] bool fit(const EndpointSetup& setup) const noexcept;

  DAT_RETURN add(const Segment* segments, std::uint32_t segment_count,
                 std::uint64_t cookie) noexcept;
  // Posts them all, and keeps them.
  void post_to(device::QueuePair& queue_pair) const;
  // Forgets them, and frees the memory.
  void clear() noexcept { *this = {}; }

  // Each completes some with an error, on the receive EVD: all, or those whose memory is no longer
  // registered in the zone.
  void flush(const Object& endpoint, const EndpointSetup& setup) noexcept;
  void fail_invalid(const Object& endpoint, const EndpointSetup& setup) noexcept;

 private:
  struct Receive {
    std::uint64_t cookie;
    std::uint32_t segment_count;
  };

  std::vector<Receive> receives_;
  std::vector<Segment> segments_;  // of each receive in turn
};

}  // namespace dapple::core
