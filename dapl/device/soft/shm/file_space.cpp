#include "device/soft/shm/file_space.hpp"

#include <new>
#include <utility>

namespace dapple::device::soft {

std::uint64_t FileSpace::take(std::uint64_t size) noexcept {
  const auto best = by_size_.lower_bound({size, 0});
  if (best == by_size_.end()) return std::exchange(end_, end_ + size);
  auto gap = by_size_.extract(best);
  auto& [left, offset] = gap.value();
  left -= size;
  const std::uint64_t taken = offset + left;
  if (left == 0) {
    by_offset_.erase(offset);
  } else {
    by_offset_.find(offset)->second = left;
    by_size_.insert(std::move(gap));
  }
  return taken;
}

void FileSpace::give_back(std::uint64_t offset, std::uint64_t size) noexcept {
  const auto absorb = [&](auto gap) {
    offset = std::min(offset, gap->first);
    size += gap->second;
    by_size_.erase({gap->second, gap->first});
    return by_offset_.erase(gap);
  };
  auto next = by_offset_.lower_bound(offset);
  if (next != by_offset_.end() && next->first == offset + size) next = absorb(next);
  if (next != by_offset_.begin()) {
    const auto previous = std::prev(next);
    if (previous->first + previous->second == offset) absorb(previous);
  }
  if (offset + size == end_) {
    end_ = offset;
    return;
  }
  try {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  } catch (const std::bad_alloc&) {
    by_offset_.erase(offset);
  }
}

}  // namespace dapple::device::soft
