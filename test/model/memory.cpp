#include "model/memory.hpp"

#include <algorithm>
#include <cstring>

#include "model/cookie.hpp"

namespace dapple::test::model {
namespace {

constexpr std::size_t kGap = 61;  // between the segments of an SRQ's buffer

Bytes from_allocator(const Node& node, std::size_t size) {
  void* memory = nullptr;
  ok(dapple_mem_alloc(node.ia, size, &memory));
  return {static_cast<std::uint8_t*>(memory), size};
}

// Calls `visit` with each piece of memory and its position among the `size` bytes after `skip`.
template <class Visit>
void for_each_piece(const Segments& segments, std::size_t skip, std::size_t size, Visit visit) {
  std::size_t done = 0;
  for (const DAT_LMR_TRIPLET& segment : segments) {
    const std::size_t skipped = std::min<std::size_t>(skip, segment.segment_length);
    const std::size_t length = std::min(segment.segment_length - skipped, size - done);
    auto* start = reinterpret_cast<std::uint8_t*>(segment.virtual_address);
    if (length > 0) visit(Bytes(start + skipped, length), done);
    skip -= skipped;
    done += length;
  }
  require(done == size, "the segments are too short");
}

void require_untouched(const Buffer& buffer, const std::string& name) {
  if (untouched(buffer.bytes())) return;
  const auto* stray = std::find_if(buffer.data, buffer.data + buffer.size, std::identity());
  throw Failure("a stray or repeated store at " + name + std::to_string(stray - buffer.data), {});
}

}  // namespace

Memory::Memory(Node& node, const Rules& rules, const Planner& planner, unsigned end) : node_(node) {
  for (const Area area : {kHeapArena, kAllocatorArena, kHeapScratch, kAllocatorScratch}) {
    const std::size_t size = area < kArenas ? planner.arena(end, area).size() : rules.area_size();
    const bool heap = area == kHeapArena || area == kHeapScratch;
    areas_[area] = node.register_memory(heap ? node.memory(size) : from_allocator(node, size));
    if (area < kArenas) scatter(planner.arena(end, area), areas_[area].all());
  }
}

Segments Memory::segments(const Ranges& ranges) const {
  Segments result;
  for (const Range& range : ranges) {
    result.push_back(areas_[range.area].segment(range.offset, range.size));
  }
  return result;
}

void Memory::register_again() {
  for (const Area area : {kHeapScratch, kAllocatorScratch}) {
    ok(dat_lmr_free(areas_[area].lmr));
    areas_[area] = node_.register_memory(areas_[area].bytes());
  }
}

void Memory::verify(const Planner& planner, unsigned end) const {
  require_match(planner.arena(end, kHeapArena), areas_[kHeapArena].all(), "heap-arena");
  require_match(planner.arena(end, kAllocatorArena), areas_[kAllocatorArena].all(),
                "allocator-arena");
  require_untouched(areas_[kHeapScratch], "heap offset ");
  require_untouched(areas_[kAllocatorScratch], "allocator offset ");
}

SharedQueue::SharedQueue(Node& node, const Rules& rules, std::size_t buffers)
    : handle_(node.shared_queue(static_cast<DAT_COUNT>(buffers))),
      message_size_(rules.max_message) {
  const std::size_t size = message_size_ + 2 * kGap;
  for (std::size_t index = 0; index < buffers; ++index) {
    buffers_.push_back(
        node.register_memory(index % 2 == 0 ? node.memory(size) : from_allocator(node, size)));
    post(index);
  }
}

Segments SharedQueue::buffer(std::size_t index) const {
  const Buffer& whole = buffers_.at(index);
  if (index % 3 == 0) return whole.part(0, message_size_);
  const std::size_t head = index % 3 == 1 ? 5 : 5000;
  return {whole.segment(0, head), whole.segment(head + kGap, message_size_ - head)};
}

void SharedQueue::post(std::size_t index) const {
  ok(post_shared(handle_, buffer(index), Cookie{Queue::receives, index}.bits()));
}

void SharedQueue::verify() const {
  for (const Buffer& buffer : buffers_) require_untouched(buffer, "an SRQ buffer's offset ");
}

void scatter(const Payload& bytes, const Segments& segments) {
  for_each_piece(segments, 0, bytes.size(), [&](Bytes piece, std::size_t at) {
    std::memcpy(piece.data(), &bytes[at], piece.size());
  });
}

bool matches(const Payload& bytes, const Segments& segments, std::size_t skip) {
  bool same = true;
  for_each_piece(segments, skip, bytes.size(), [&](Bytes piece, std::size_t at) {
    same = same && std::memcmp(piece.data(), &bytes[at], piece.size()) == 0;
  });
  return same;
}

void require_match(const Payload& bytes, const Segments& segments, const std::string& what) {
  if (matches(bytes, segments)) return;
  for_each_piece(segments, 0, bytes.size(), [&](Bytes piece, std::size_t at) {
    const auto [got, wanted] = std::mismatch(piece.begin(), piece.end(), &bytes[at]);
    if (got == piece.end()) return;
    throw Failure(what + ": byte " + std::to_string(wanted - bytes.data()) + " of " +
                      std::to_string(bytes.size()) + " is " + std::to_string(*got) + ", not " +
                      std::to_string(*wanted),
                  {});
  });
  throw Failure(what + ": the data was still landing", {});
}

void wipe(const Segments& segments, std::size_t size) {
  for_each_piece(segments, 0, size, [](Bytes piece, std::size_t) { clear(piece); });
}

}  // namespace dapple::test::model
