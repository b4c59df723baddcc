// What the two kinds of request queue share.
#pragma once

#include <cstddef>
#include <vector>

#include "device/verbs/receive_queue.hpp"

namespace dapple::device::verbs {

// In Request::flags. The consumer may have freed the memory since the post, so only the adapter,
// which checks the key, may read it: the payload must not be inlined.
inline constexpr std::uint32_t kHeldFlag = 0x1000'0000;

inline bool may_inline(const Request& request, std::uint64_t length, std::uint32_t limit) {
  return length <= limit && (request.flags & kHeldFlag) == 0;
}

// A request that cannot go to the hardware yet, with its own copy of what the post only lent.
class HeldRequest {
 public:
  explicit HeldRequest(const Request& request)
      : request_(request), segments_(request.segments, request.segments + request.segment_count) {
    if ((request.flags & kInlineFlag) == 0) {
      request_.flags |= kHeldFlag;
    } else if (request.segment_count > 0) {
      const std::byte* start = bytes_of(segments_[0]);
      payload_.assign(start, start + request.length);
      segments_[0].virtual_address = reinterpret_cast<std::uintptr_t>(payload_.data());
    }
    request_.segments = segments_.data();
  }
  HeldRequest(const HeldRequest&) = delete;
  HeldRequest& operator=(const HeldRequest&) = delete;

  [[nodiscard]] const Request& get() const { return request_; }

 private:
  Request request_;
  SegmentList segments_;
  std::vector<std::byte> payload_;
};

// Queues the completions that requests are owed.
class RequestReporter {
 public:
  explicit RequestReporter(const QueuePairSpec& spec)
      : sink_(static_cast<CompletionGroup*>(spec.request_queue)->sink()),
        owner_(spec.owner),
        kind_(spec.type == cm::QpType::ud ? Completion::kDatagram : 0) {}

  [[nodiscard]] DAT_HANDLE owner() const { return owner_; }

  // For a success that is known to be owed one.
  void report_success(Opcode opcode, std::uint64_t cookie, std::uint32_t length,
                      std::uint32_t flags) noexcept {
    add(owner_, opcode, cookie, length, flags, DAT_DTO_SUCCESS);
  }
  void report(Opcode opcode, std::uint64_t cookie, std::uint32_t length, std::uint32_t flags,
              std::uint8_t status, DAT_HANDLE window = nullptr) noexcept {
    const bool failed = status != DAT_DTO_SUCCESS;
    if ((flags & kInjectFlag) != 0 || (!failed && (flags & DAT_COMPLETION_SUPPRESS_FLAG) != 0)) {
      return;
    }
    add(window != nullptr ? window : owner_, opcode, cookie, failed ? 0 : length, flags, status);
  }
  void flush(const Request& request) noexcept {
    report(request.opcode, request.cookie, 0, request.flags, DAT_DTO_ERR_FLUSHED);
  }

 private:
  void add(DAT_HANDLE owner, Opcode opcode, std::uint64_t cookie, std::uint32_t length,
           std::uint32_t flags, std::uint8_t status) noexcept {
    static_assert(Completion::kQuiet == 2 * DAT_COMPLETION_UNSIGNALLED_FLAG);
    CompletionSink& sink = sink_;
    const auto quiet = static_cast<std::uint8_t>(2 * (flags & DAT_COMPLETION_UNSIGNALLED_FLAG));
    Completion& completion = sink.next();
    completion.owner = owner;
    completion.cookie = cookie;
    completion.length = length;
    completion.opcode = opcode;
    completion.status = status;
    completion.flags = kind_ | quiet;
    sink.commit();
  }

  CompletionSink& sink_;
  DAT_HANDLE owner_;
  std::uint8_t kind_;
};

}  // namespace dapple::device::verbs
