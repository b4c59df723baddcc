#include "device/soft/rc/frame.hpp"

namespace dapple::device::soft {
namespace {

bool carries_data(FrameType type) { return type == FrameType::send || type == FrameType::write; }

bool length_fits(const Header& header) {
  if (is_atomic(header.type)) return header.length == sizeof(std::uint64_t);
  if (carries_data(header.type) || header.type == FrameType::read ||
      header.type == FrameType::response) {
    return header.length <= kMaxMessage;
  }
  return header.length == 0;
}

std::size_t queue_count(const Header& header) {
  return header.type == FrameType::send ? 1 : header.value.value();
}

bool may_name_queues(const Header& header) {
  if (header.type == FrameType::send) return !header.has(Header::kInvalidate);
  return header.type == FrameType::credit_request && header.value <= kMaxCredits;
}

bool flags_fit(const Header& header) {
  if ((header.flags & ~Header::kAllFlags) != 0 || header.reserved != 0) return false;
  if (header.has(Header::kImmediate | Header::kRendezvous) && !carries_data(header.type))
    return false;
  if (header.has(Header::kInvalidate) &&
      (header.type != FrameType::send || header.has(Header::kImmediate))) {
    return false;
  }
  if (header.has(Header::kXrc) && !may_name_queues(header)) return false;
  if (!header.has(Header::kRendezvous)) return header.pieces == 0;
  return header.pieces >= 1 && header.pieces <= kMaxSegments && header.length > kMaxLastWord;
}

}  // namespace

std::uint32_t Frame::payload_size() const {
  const bool follows = header.type == FrameType::response ||
                       (carries_data(header.type) && !header.has(Header::kRendezvous));
  return follows ? header.length.value() : 0;
}

std::size_t head_size(const Header& header) {
  if (header.type < FrameType::send || header.type > FrameType::credit) return 0;
  if (!length_fits(header) || !flags_fit(header)) return 0;
  std::size_t size = sizeof(Header);
  if (header.has(Header::kXrc)) size += queue_count(header) * sizeof(Little32);
  if (has_target(header.type)) size += sizeof(Target);
  if (is_atomic(header.type)) size += sizeof(Operands);
  if (header.has(Header::kRendezvous)) size += kMaxLastWord + header.pieces * sizeof(Segment);
  return size;
}

bool decode_head(const std::byte* head, Frame& frame) {
  const Header& header = frame.header;
  auto read = [next = head + sizeof(Header)](void* part, std::size_t size) mutable {
    std::memcpy(part, next, size);
    next += size;
  };
  if (header.has(Header::kXrc)) {
    read(header.type == FrameType::send ? &frame.queue : frame.queues.data(),
         queue_count(header) * sizeof(Little32));
  }
  if (has_target(header.type)) read(&frame.target, sizeof frame.target);
  if (is_atomic(header.type)) read(&frame.operands, sizeof frame.operands);
  if (!header.has(Header::kRendezvous)) return true;
  read(frame.last.data(), frame.last.size());
  read(frame.source.data(), header.pieces * sizeof(Segment));
  return total_length(frame.source.data(), header.pieces) == header.length;
}

}  // namespace dapple::device::soft
