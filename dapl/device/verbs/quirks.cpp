#include "device/verbs/quirks.hpp"

#include <cstdint>

namespace dapple::device::verbs {

Quirks quirks_of(const ibv_device_attr& device) {
  constexpr std::uint32_t kSoftRoce = 0xffffff;
  constexpr std::uint32_t kSoftIwarp = 0x626d74;
  constexpr std::uint32_t kMellanox = 0x02c9;
  switch (device.vendor_id) {
    case kSoftRoce:
      return {.misreports_long_messages = true,
              .uses_kernel_invalidate_flag = true,
              .ignores_window_bounds = true,
              .loses_shared_receives = true};
    case kSoftIwarp:
      return {.flushes_once = true, .posts_raise_sigpipe = true, .rejects_mapping_offset = true};
    case kMellanox: return {.copies_when_polled = true};
    default: return {};
  }
}

}  // namespace dapple::device::verbs
