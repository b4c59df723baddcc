#include "device/soft/shm/peer.hpp"

#include <poll.h>

#include <csignal>

#include "base/cancel_state.hpp"
#include "base/log.hpp"
#include "device/soft/raw_calls.hpp"

namespace dapple::device::soft {

ShmPeer::ShmPeer(Poller& poller, std::shared_ptr<PeerSegment> segment)
    : poller_(poller),
      segment_(std::move(segment)),
      layout_(segment_->layout()),
      keys_(segment_->keys()),
      pid_(segment_->pid()),
      cipher_(layout_.cipher),
      attachable_(segment_->attachable()) {
  // Without it only the connection's socket tells of a death.
  if (segment_->process()) poller_.watch_end(segment_->process().get(), *this);
}

ShmPeer::~ShmPeer() {
  if (segment_->process()) poller_.unwatch_end(segment_->process().get());
}

bool ShmPeer::check_dead() const noexcept {
  if (dead_) return true;
  if (!segment_->process()) return ::kill(pid_, 0) != 0 && errno == ESRCH;
  // A post or a poll can get here, and must not be cancelled under a lock.
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  pollfd exit{segment_->process().get(), POLLIN, 0};
  return ::poll(&exit, 1, 0) > 0;
}

void ShmPeer::on_descriptor_ready() noexcept {
  // Its process id may soon be somebody else's.
  dead_ = true;
  attachable_ = false;
  for (PeerDeathListener& listener : death_listeners_) listener.on_peer_died();
}

void ShmPeer::mark(std::uint32_t address) const noexcept {
  Bell& bell = layout_.bells[Bell::worker_of(address)];
  const std::uint32_t word = address % kMaxQueuePairs / 64;
  bell.words[word].fetch_or(std::uint64_t{1} << address % 64);
  bell.groups.fetch_or(std::uint64_t{1} << word / Bell::kWordsPerGroup);
}

void ShmPeer::ring(std::uint32_t address) const noexcept {
  mark(address);
  const unsigned worker = Bell::worker_of(address);
  Bell& bell = layout_.bells[worker];
  std::uint32_t sleep = bell.armed.load();
  if (sleep == 0) return;
  raw::ring(segment_->pipe_of(worker));
  bell.armed.compare_exchange_strong(sleep, 0);
}

std::byte* ShmPeer::map(const MrEntry& entry, std::uint64_t address, std::uint64_t size) noexcept {
  if (last_block_ == nullptr || entry.block_offset != last_offset_) [[unlikely]] {
    last_block_ = map_block(entry);
    last_offset_ = entry.block_offset;
    if (last_block_ == nullptr) return nullptr;
  }
  const std::uint64_t offset = address - entry.block_start;
  if (offset > last_block_->size() || size > last_block_->size() - offset) return nullptr;
  return last_block_->data() + offset;
}

const Mapping* ShmPeer::map_block(const MrEntry& entry) noexcept {
  // We are not told when a block is freed. Its pages go anyway, so this only bounds our mappings.
  constexpr std::size_t kMaxMappedBlocks = 1024;
  try {
    if (const auto found = blocks_.find(entry.block_offset); found != blocks_.end()) {
      return &found->second;
    }
    const std::uint64_t size = file_size(segment_->file());
    if (entry.block_offset < kBlocksOffset || entry.block_offset > size ||
        entry.block_size > size - entry.block_offset) {
      return nullptr;
    }
    if (blocks_.size() == kMaxMappedBlocks) {
      blocks_.clear();
      ++mappings_dropped_;
    }
    return &blocks_
                .emplace(entry.block_offset,
                         Mapping(segment_->file(), entry.block_offset, entry.block_size))
                .first->second;
  } catch (const std::exception&) {
    return nullptr;
  }
}

std::shared_ptr<ShmPeer> ShmPeerTable::find(const cm::QpInfo& remote) {
  const ShmAddress address = ShmAddress::of(remote);
  if (address.layout_version != kLayoutVersion) return nullptr;
  try {
    const auto segment = segments_.find(
        remote.gid, [&] { return std::make_shared<PeerSegment>(remote.gid, address); });
    auto peer =
        peers_.find(remote.gid, [&] { return std::make_shared<ShmPeer>(poller_, segment); });
    if (peer->known_dead()) return nullptr;
    segment->open_pipe_of(Bell::worker_of(remote.qpn));
    return peer;
  } catch (const Error& error) {
    log_no_shared_memory(error);
    return nullptr;
  }
}

void log_no_shared_memory(const Error& error) {
  const bool ran_out = DAT_GET_TYPE(error.code()) == DAT_INSUFFICIENT_RESOURCES;
  log(ran_out ? Topic::warning : Topic::device,
      "using sockets instead of shared memory for a peer: ", error.what());
}

}  // namespace dapple::device::soft
