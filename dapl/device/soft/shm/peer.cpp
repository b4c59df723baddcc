#include "device/soft/shm/peer.hpp"

#include <poll.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstddef>

#include "base/cancel_state.hpp"
#include "base/log.hpp"
#include "device/soft/raw_calls.hpp"

namespace dapple::device::soft {

ShmPeer::ShmPeer(Poller& poller, const cm::Gid& id, const ShmAddress& contact)
    : poller_(poller), pid_(static_cast<pid_t>(contact.pid.value())) {
  // Opened first: if the home then proves to be the right one, so is this process.
  process_ = Descriptor(static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)));
  file_ = open_shared_file(pid_, static_cast<int>(contact.home_number.value()), home_name(id),
                           kBlocksOffset);
  segment_ = Mapping(file_, 0, kKeysOffset);
  keys_ = Mapping(file_, kKeysOffset, kKeysSize, false);
  ShmSegmentLayout& layout = segment_.as<ShmSegmentLayout>();
  doorbell_ = open_pipe(pid_, layout.pipe_number, layout.pipe_inode);
  bell_ = &layout.bell;
  cipher_ = layout.cipher;
  attachable_ = probe_attach(id);
  if (!attachable_) {
    log(Topic::device, "cross-memory attach to process ", pid_,
        " is forbidden, so large and one-sided transfers are copied through the ring");
  }
  // Without it (before Linux 5.3) only the connection's socket tells of a death.
  if (process_) poller_.watch_end(process_.get(), *this);
}

ShmPeer::~ShmPeer() {
  if (process_) poller_.unwatch_end(process_.get());
}

bool ShmPeer::probe_attach(const cm::Gid& id) const {
  const std::uint64_t base = segment_.as<ShmSegmentLayout>().own_address;
  cm::Gid seen{};
  iovec here{seen.data(), seen.size()};
  iovec there{pointer_to(base + offsetof(ShmSegmentLayout, id)), seen.size()};
  if (::process_vm_readv(pid_, &here, 1, &there, 1, 0) < 0 || seen != id) return false;
  here.iov_len = 1;
  there = {pointer_to(base + offsetof(ShmSegmentLayout, probe)), 1};
  return ::process_vm_writev(pid_, &here, 1, &there, 1, 0) == 1;
}

bool ShmPeer::check_dead() const noexcept {
  if (dead_) return true;
  if (!process_) return ::kill(pid_, 0) != 0 && errno == ESRCH;
  // A post or a poll can get here, and must not be cancelled under the adapter's lock.
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  pollfd exit{process_.get(), POLLIN, 0};
  return ::poll(&exit, 1, 0) > 0;
}

void ShmPeer::on_descriptor_ready() noexcept {
  // Its process id may soon be somebody else's.
  dead_ = true;
  attachable_ = false;
  for (PeerDeathListener& listener : death_listeners_) listener.on_peer_died();
}

void ShmPeer::mark(std::uint32_t index) const noexcept {
  const std::uint32_t word = index % kMaxQueuePairs / 64;
  bell_->words[word].fetch_or(std::uint64_t{1} << index % 64);
  bell_->groups.fetch_or(std::uint64_t{1} << word / Bell::kWordsPerGroup);
}

void ShmPeer::ring(std::uint32_t index) const noexcept {
  mark(index);
  std::uint32_t sleep = bell_->armed.load();
  if (sleep == 0) return;
  raw::ring(doorbell_.get());
  bell_->armed.compare_exchange_strong(sleep, 0);
}

std::byte* ShmPeer::map(const MrEntry& grant, std::uint64_t address, std::uint64_t size) noexcept {
  if (last_block_ == nullptr || grant.block_offset != last_offset_) [[unlikely]] {
    last_block_ = map_block(grant);
    last_offset_ = grant.block_offset;
    if (last_block_ == nullptr) return nullptr;
  }
  const std::uint64_t offset = address - grant.block_start;
  if (offset > last_block_->size() || size > last_block_->size() - offset) return nullptr;
  return last_block_->data() + offset;
}

const Mapping* ShmPeer::map_block(const MrEntry& grant) noexcept {
  // We are not told when a block is freed. Its pages go anyway, so this only bounds our mappings.
  constexpr std::size_t kMaxMappedBlocks = 1024;
  try {
    if (const auto found = blocks_.find(grant.block_offset); found != blocks_.end()) {
      return &found->second;
    }
    const std::uint64_t size = file_size(file_);
    if (grant.block_offset < kBlocksOffset || grant.block_offset > size ||
        grant.block_size > size - grant.block_offset) {
      return nullptr;
    }
    if (blocks_.size() == kMaxMappedBlocks) {
      blocks_.clear();
      ++mappings_dropped_;
    }
    return &blocks_
                .emplace(grant.block_offset, Mapping(file_, grant.block_offset, grant.block_size))
                .first->second;
  } catch (const std::exception&) {
    return nullptr;
  }
}

std::shared_ptr<ShmPeer> ShmPeerTable::find(const cm::QpInfo& peer) {
  const ShmAddress contact = ShmAddress::of(peer);
  if (contact.layout_version != kLayoutVersion) return nullptr;
  if (known_.size() >= purge_at_) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
    purge_at_ = 2 * known_.size() + 16;
  }
  std::weak_ptr<ShmPeer>& known = known_[peer.gid];
  std::shared_ptr<ShmPeer> neighbour = known.lock();
  if (neighbour) return neighbour->known_dead() ? nullptr : neighbour;
  try {
    neighbour = std::make_shared<ShmPeer>(poller_, peer.gid, contact);
  } catch (const Error& error) {
    log_no_shared_memory(error);
  }
  known = neighbour;
  return neighbour;
}

void log_no_shared_memory(const Error& error) {
  const bool ran_out = DAT_GET_TYPE(error.code()) == DAT_INSUFFICIENT_RESOURCES;
  log(ran_out ? Topic::warning : Topic::device,
      "using sockets instead of shared memory for a peer: ", error.what());
}

}  // namespace dapple::device::soft
