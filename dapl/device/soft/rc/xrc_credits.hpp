// The receives that back an XRC peer's credits. Each is reserved in the queue that the send which
// will use it names, so they are kept in the order of those sends.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "device/soft/rc/frame.hpp"
#include "device/soft/xrc.hpp"

namespace dapple::device::soft {

class XrcCredits {
 public:
  // The queues that the peer last asked for.
  QueueNumbers asked{};

  [[nodiscard]] std::uint32_t size() const { return end_ - next_; }
  [[nodiscard]] std::uint32_t count(const XrcQueue& queue) const {
    return static_cast<std::uint32_t>(std::ranges::count(unused(), &queue));
  }

  // Null is for an unknown queue: that send needs no receive to fail.
  void reserve(XrcQueue* queue) noexcept {
    DAPPLE_ASSERT(end_ < queues_.size());
    queues_[end_++] = queue;
    if (queue != nullptr) queue->reserve(1);
  }
  // Hands the next reservation to the caller, if it is in this queue.
  bool take(const XrcQueue& queue) noexcept {
    if (size() == 0 || queues_[next_] != &queue) return false;
    ++next_;
    return true;
  }
  void release() noexcept {
    while (size() != 0) {
      if (XrcQueue* queue = queues_[next_++]) queue->release(1);
    }
    next_ = end_ = 0;
  }
  void forget(const XrcQueue& queue) noexcept {
    for (XrcQueue*& each : queues_) {
      if (each == &queue) each = nullptr;
    }
  }

 private:
  [[nodiscard]] std::span<XrcQueue* const> unused() const {
    return std::span(queues_).subspan(next_, size());
  }

  std::array<XrcQueue*, kMaxCredits> queues_{};
  std::uint32_t next_ = 0;
  std::uint32_t end_ = 0;
};

}  // namespace dapple::device::soft
