#pragma once

#include <cstddef>
#include <cstdint>

#include "base/cache_lines.hpp"
#include "device/udp/format.hpp"

namespace dapple::device::soft {

inline constexpr std::uint32_t kMaxSegments = 32;
inline constexpr std::uint32_t kMaxMessage = 1U << 31;
inline constexpr std::uint32_t kMaxInject = 256;
inline constexpr std::uint32_t kMaxDatagram = udp::kMaxPayload;
inline constexpr std::uint32_t kMaxQueueDepth = 1U << 20;
inline constexpr std::uint32_t kMaxQueuePairs = 1U << 16;
inline constexpr std::uint32_t kMaxKeys = 1U << 18;
// Reads and atomics in flight on one connection. Any more wait their turn at the requester.
inline constexpr std::uint32_t kMaxReads = 16;

// About how many bytes one link copies, each way, before it lets go of the lock. A post may do more
// than a poll, since what it leaves undone may have to wait for the progress thread.
inline constexpr std::uint32_t kPollBudget = 256 * 1024;
inline constexpr std::uint32_t kPostBudget = 1024 * 1024;

}  // namespace dapple::device::soft
