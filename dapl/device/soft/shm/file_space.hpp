// Hands out ranges of a shared file, and takes them back.
#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace dapple::device::soft {

class FileSpace {
 public:
  explicit FileSpace(std::uint64_t start) : end_(start) {}

  // The offset of the smallest gap that will do, or else of the end.
  std::uint64_t take(std::uint64_t size) noexcept;
  // The range is lost if there is no memory to note it.
  void give_back(std::uint64_t offset, std::uint64_t size) noexcept;

 private:
  std::uint64_t end_;
  // The gaps. No two touch, and none touches the end.
  std::map<std::uint64_t, std::uint64_t> by_offset_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> by_size_;
};

}  // namespace dapple::device::soft
