// Keeps the LMRs of recent buffers. As in MPI libraries, one whose pages have been given back is
// freed only later, when other pages may be at its address.
#pragma once

#include <list>

#include "support/node.hpp"

namespace dapple::test {

class RegistrationCache {
 public:
  struct Counts {
    unsigned hits = 0;
    unsigned stale = 0;
    unsigned evictions = 0;
  };

  explicit RegistrationCache(const Node& node) : node_(node) {}

  // `bytes` starts an allocation. The LMR covers its whole pages, and stays until released.
  Buffer acquire(Bytes bytes);
  void release(const Buffer& buffer);

  [[nodiscard]] const Counts& counts() const { return counts_; }

 private:
  struct Entry {
    Buffer buffer;  // from the start of the allocation to the end of the LMR
    std::uint64_t mapping;
    bool in_use;
  };

  static constexpr std::size_t kCapacity = 6;

  void evict();

  const Node& node_;
  std::list<Entry> entries_;  // the least recently used is first
  Counts counts_;
};

}  // namespace dapple::test
