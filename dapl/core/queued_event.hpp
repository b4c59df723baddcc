// Events other than completions.
#pragma once

#include <dapple/extensions.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <list>
#include <memory>

#include "cm/manager.hpp"

namespace dapple::core {

// Always full size and zero-padded: programs read and write it without looking at its length.
struct PrivateBuffer {
  std::array<std::byte, cm::kMaxPrivateData> bytes{};
  DAT_COUNT size = 0;

  void assign(cm::PrivateData data) noexcept {
    const std::size_t length = std::min(data.size(), bytes.size());
    std::copy_n(data.begin(), length, bytes.begin());
    size = static_cast<DAT_COUNT>(length);
  }
};

struct QueuedEvent {
  DAT_EVENT event{};
  std::shared_ptr<PrivateBuffer> private_data;  // keeps what the event points at
  std::uint32_t completions_before = 0;
};

// A list, so that nodes can be set aside for events that must not be lost to a lack of memory.
using QueuedEvents = std::list<QueuedEvent>;

inline DAT_EVENT_NUMBER event_number(DAT_IB_EVENT_NUMBER number) noexcept {
  return static_cast<DAT_EVENT_NUMBER>(number);
}

inline void set_extension(DAT_EVENT& event, const DAT_IB_EXTENSION_EVENT_DATA& data) noexcept {
  static_assert(sizeof data <= sizeof event.event_extension_data);
  std::memcpy(event.event_extension_data, &data, sizeof data);
}

}  // namespace dapple::core
