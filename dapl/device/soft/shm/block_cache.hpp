// One worker's mappings of blocks from its peers' allocators. Linux allows a process about 65,000
// mappings, so all the workers of all adapters share a small part of that.
#pragma once

#include <unordered_map>

#include "device/soft/key_table.hpp"
#include "device/soft/shm/peer_segment.hpp"

namespace dapple::device::soft {

class PeerBlocks;

class MappedBlock : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  MappedBlock(PeerBlocks& owner, std::uint64_t offset, Mapping mapping) noexcept;
  MappedBlock(const MappedBlock&) = delete;
  MappedBlock& operator=(const MappedBlock&) = delete;
  ~MappedBlock();

 private:
  friend class BlockCache;
  friend class PeerBlocks;

  PeerBlocks& owner_;
  std::uint64_t offset_;
  Mapping mapping_;
  // The key that it was last used under. While that stands, the block has not been freed.
  const PublishedKey* slot_ = nullptr;
  std::uint32_t key_ = 0;
};

class BlockCache {
 public:
  explicit BlockCache(Bell& bell) : bell_(bell) {}

 private:
  friend class MappedBlock;
  friend class PeerBlocks;

  // Evicts one block if need be. False if there is no room to be had.
  bool make_room() noexcept;

  Bell& bell_;
  AutoList<MappedBlock> by_use_;  // least recent first
  std::uint32_t size_ = 0;
};

// The part of the cache that is one peer's.
class PeerBlocks {
 public:
  explicit PeerBlocks(BlockCache& cache) : cache_(cache) {}

  // Where [address, address + size) of a region is in our own address space, or null if it cannot
  // be mapped. `entry` is a copy of what `slot` held under `key`.
  std::byte* map(const PeerSegment& segment, const PublishedKey& slot, std::uint32_t key,
                 const MrEntry& entry, std::uint64_t address, std::uint64_t size) noexcept;
  // What map() gave stays valid until this changes.
  [[nodiscard]] std::uint32_t dropped() const { return dropped_; }
  // Drops those that the peer may have freed.
  void drop_unregistered(const PeerSegment& segment) noexcept;
  void drop_all() noexcept { blocks_.clear(); }

 private:
  friend class BlockCache;
  friend class MappedBlock;

  MappedBlock* find_or_map(const PeerSegment& segment, const MrEntry& entry) noexcept;

  BlockCache& cache_;
  std::uint32_t dropped_ = 0;
  std::uint32_t frees_seen_ = 0;
  MappedBlock* last_ = nullptr;
  std::unordered_map<std::uint64_t, MappedBlock> blocks_;  // by file offset
};

}  // namespace dapple::device::soft
