// Stock copies a short send or write into its work request and never looks at its keys, so programs
// post such messages from memory that they have not registered.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "device/device.hpp"

namespace dapple::core {

class InlinePayload {
 public:
  // Copies the request's segments here, and points the request at the copy, which must outlive the
  // post. False, with no change, if they are longer than `limit` or not mapped.
  bool take(device::Request& request, std::uint32_t limit) noexcept;

 private:
  device::Segment segment_;
  std::array<std::byte, device::kMaxInline> bytes_;
};

}  // namespace dapple::core
