#include "device/soft/shm/block_cache.hpp"

#include <pthread.h>

#include "base/cancel_state.hpp"

namespace dapple::device::soft {
namespace {

// A worker can evict only its own. So one that comes late may take a few from a reserve.
constexpr std::uint32_t kCommonMappings = 4096;
constexpr std::uint32_t kReservedMappings = 1024;
constexpr std::uint32_t kLeastShare = 64;

constinit std::atomic<std::uint32_t> mapped_blocks{0};

}  // namespace

MappedBlock::MappedBlock(PeerBlocks& owner, std::uint64_t offset, Mapping mapping) noexcept
    : owner_(owner), offset_(offset), mapping_(std::move(mapping)) {
  ++mapped_blocks;
  // The access that follows checks its key after this store, so the block's owner will see it.
  if (owner_.cache_.size_++ == 0) owner_.cache_.bell_.maps_blocks.store(1);
}

MappedBlock::~MappedBlock() {
  --mapped_blocks;
  if (--owner_.cache_.size_ == 0) owner_.cache_.bell_.maps_blocks.store(0);
  ++owner_.dropped_;
  owner_.last_ = nullptr;
}

bool BlockCache::make_room() noexcept {
  if (mapped_blocks < kCommonMappings + (size_ < kLeastShare ? kReservedMappings : 0)) return true;
  if (by_use_.empty()) return false;
  const MappedBlock& oldest = by_use_.front();
  oldest.owner_.blocks_.erase(std::uint64_t{oldest.offset_});
  return true;
}

std::byte* PeerBlocks::map(const PeerSegment& segment, const PublishedKey& slot, std::uint32_t key,
                           const MrEntry& entry, std::uint64_t address,
                           std::uint64_t size) noexcept {
  if (last_ == nullptr || last_->offset_ != entry.block_offset ||
      last_->mapping_.size() != entry.block_size) [[unlikely]] {
    last_ = find_or_map(segment, entry);
    if (last_ == nullptr) return nullptr;
  }
  last_->slot_ = &slot;
  last_->key_ = key;
  const std::uint64_t offset = address - entry.block_start;
  if (offset > entry.block_size || size > entry.block_size - offset) return nullptr;
  return last_->mapping_.data() + offset;
}

MappedBlock* PeerBlocks::find_or_map(const PeerSegment& segment, const MrEntry& entry) noexcept {
  auto found = blocks_.find(entry.block_offset);
  // The mapping of a freed block serves for a new one of the same offset and size.
  if (found == blocks_.end() || found->second.mapping_.size() != entry.block_size) {
    const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
    if (found != blocks_.end()) blocks_.erase(found);
    if (!cache_.make_room()) return nullptr;
    try {
      found = blocks_
                  .try_emplace(entry.block_offset, *this, entry.block_offset,
                               segment.map_block(entry.block_offset, entry.block_size))
                  .first;
    } catch (const std::exception&) {
      return nullptr;
    }
  }
  MappedBlock& block = found->second;
  block.unlink();
  cache_.by_use_.push_back(block);
  return &block;
}

void PeerBlocks::drop_unregistered(const PeerSegment& segment) noexcept {
  if (blocks_.empty()) return;
  const std::uint32_t frees = segment.layout().blocks_freed.load();
  if (std::exchange(frees_seen_, frees) == frees) return;
  std::erase_if(blocks_, [](const auto& entry) {
    return entry.second.slot_->key.load() != entry.second.key_;
  });
}

}  // namespace dapple::device::soft
