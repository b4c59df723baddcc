#include "device/soft/shm/peer.hpp"

#include <poll.h>

#include <csignal>
#include <mutex>

#include "base/cancel_state.hpp"
#include "base/log.hpp"
#include "device/soft/raw_calls.hpp"

namespace dapple::device::soft {

namespace {

// Stands in for a dead peer's, to spare the data path a test. It has no key, and its inbox is shut.
ShmSegmentLayout& dead_layout() {
  static ShmSegmentLayout layout;
  layout.inbox.written.store(Inbox::kSlots);
  return layout;
}

}  // namespace

ShmPeer::ShmPeer(Poller& poller, BlockCache& cache, std::shared_ptr<PeerSegment> segment)
    : poller_(poller),
      segment_(std::move(segment)),
      layout_(&segment_->layout()),
      keys_(segment_->keys()),
      pid_(segment_->pid()),
      cipher_(layout_->cipher),
      attachable_(segment_->attachable()),
      blocks_(cache) {
  // Without it only the connection's socket tells of a death.
  if (segment_->process()) poller_.watch_end(segment_->process().get(), *this);
}

ShmPeer::~ShmPeer() {
  if (!dead_ && segment_->process()) poller_.unwatch_end(segment_->process().get());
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

  // Any mapping would keep the whole of its file alive.
  blocks_.drop_all();
  layout_ = &dead_layout();
  pipes_ = {};
  poller_.unwatch_end(segment_->process().get());
  segment_.reset();
  unlink();
}

void ShmPeer::add_worker(unsigned worker) {
  const WakeupAddress& address = layout_->bells[worker].wakeup;
  if (!pipes_[worker] && !poller_.wakeup().reaches(address)) {
    pipes_[worker] = unless_scarce(open_pipe(pid_, address.pipe_number, address.pipe_inode));
  }
  workers_[worker] = true;
}

void ShmPeer::mark(std::uint32_t address) const noexcept {
  layout_->bells[Bell::worker_of(address)].news.add(address);
}

void ShmPeer::ring(std::uint32_t address) const noexcept {
  mark(address);
  const unsigned worker = Bell::worker_of(address);
  Bell& bell = layout_->bells[worker];
  std::uint32_t sleep = bell.armed.load();
  if (sleep == 0) return;
  if (pipes_[worker]) {
    raw::ring(pipes_[worker].get());
  } else {
    poller_.wakeup().ring(pid_, bell.wakeup);
  }
  bell.armed.compare_exchange_strong(sleep, 0);
}

void ShmPeer::announce_access(std::uint32_t address) const noexcept {
  layout_->bells[Bell::worker_of(address)].accesses.add(address);
}

void ShmPeer::report_freed_blocks() const noexcept {
  for (unsigned worker = 0; worker < kMaxWorkers; ++worker) {
    Bell& bell = layout_->bells[worker];
    if (!workers_[worker] || bell.maps_blocks.load() == 0) continue;
    bell.blocks_freed.store(1);
    // Any index will do.
    ring(Bell::address(worker, 0));
  }
}

ShmPeerTable::ShmPeerTable(ShmSegment& segment, PeerSegmentTable& segments, Poller& poller,
                           unsigned worker, WorkerLock& lock)
    : segment_(segment), segments_(segments), poller_(poller), worker_(worker), lock_(lock) {
  segment_.set_listener(worker_, this);
  poller_.enrol_for_freed_blocks(*this);
}

std::shared_ptr<ShmPeer> ShmPeerTable::find(const cm::QpInfo& remote) {
  const ShmAddress address = ShmAddress::of(remote);
  if (address.layout_version != kLayoutVersion) return nullptr;
  try {
    auto peer = peers_.find(remote.gid, [&] {
      auto segment = segments_.find(
          remote.gid, [&] { return std::make_shared<PeerSegment>(remote.gid, address); });
      auto made = std::make_shared<ShmPeer>(poller_, cache_, std::move(segment));
      all_.push_back(*made);
      return made;
    });
    if (peer->known_dead()) return nullptr;
    peer->add_worker(Bell::worker_of(remote.qpn));
    return peer;
  } catch (const Error& error) {
    log_no_shared_memory(error);
    return nullptr;
  }
}

// The worker's thread tells the peers, so that a free costs the same however many there are.
void ShmPeerTable::on_block_freed() noexcept {
  const std::lock_guard guard(lock_);
  if (!all_.empty()) poller_.set_alarm(*this);
}

void ShmPeerTable::on_alarm() noexcept {
  constexpr std::chrono::milliseconds kReportInterval{100};
  const Clock::time_point now = Clock::now();
  if (now - last_report_ < kReportInterval) return poller_.set_alarm(*this);
  last_report_ = now;
  for (const ShmPeer& peer : all_) peer.report_freed_blocks();
}

bool ShmPeerTable::progress() noexcept {
  // This is polled for some milliseconds after each report.
  if (poller_.bell().blocks_freed.load(std::memory_order_relaxed) == 0) return false;
  poller_.bell().blocks_freed.exchange(0);
  for (ShmPeer& peer : all_) peer.blocks_.drop_unregistered(*peer.segment_);
  return false;
}

void log_no_shared_memory(const Error& error) {
  const bool ran_out = DAT_GET_TYPE(error.code()) == DAT_INSUFFICIENT_RESOURCES;
  log(ran_out ? Topic::warning : Topic::device,
      "using sockets instead of shared memory for a peer: ", error.what());
}

}  // namespace dapple::device::soft
