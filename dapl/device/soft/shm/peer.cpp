#include "device/soft/shm/peer.hpp"

#include <poll.h>

#include <csignal>
#include <mutex>

#include "base/cancel_state.hpp"
#include "base/log.hpp"
#include "device/soft/raw_calls.hpp"

namespace dapple::device::soft {

namespace {

// Stands in for a pending or dead peer's, to spare the data path a test. It has no key, and its
// inbox is full.
ShmSegmentLayout& absent_layout() {
  static ShmSegmentLayout layout;
  layout.inbox.written.store(Inbox::kSlots);
  return layout;
}

}  // namespace

ShmPeer::ShmPeer(Poller& poller, BlockCache& cache, SegmentExchange& exchange, const cm::Gid& id)
    : poller_(poller), layout_(&absent_layout()), blocks_(cache), exchange_(exchange), id_(id) {}

ShmPeer::~ShmPeer() {
  stop_asking();
  if (segment_ && segment_->process()) poller_.unwatch_end(segment_->process().get());
}

void ShmPeer::attach(std::shared_ptr<PeerSegment> segment) {
  // Without it only the connection's socket tells of a death.
  if (segment->process()) poller_.watch_end(segment->process().get(), *this);
  segment_ = std::move(segment);
  layout_ = &segment_->layout();
  keys_ = segment_->keys();
  pid_ = segment_->pid();
  proc_pid_ = segment_->proc_pid();
  cipher_ = layout_->cipher;
  attachable_ = segment_->attachable();
  refused_ = false;
  stop_asking();
}

bool ShmPeer::take_grant(const HandoverSocket& socket) {
  std::shared_ptr<PeerSegment> segment = exchange_.take_grant(socket, id_);
  if (!segment) return false;
  attach(std::move(segment));
  return true;
}

void ShmPeer::open_for_datagrams(const cm::QpInfo& remote, pid_t self) {
  if (is_pending() && !asking_) {
    HandoverSocket socket = exchange_.connect(remote);
    writer_ = exchange_.writer_token();
    exchange_.ask(socket, id_);
    poller_.watch_end(socket.descriptor(), *this);
    asking_ = std::move(socket);
    refused_ = false;
  }
  if (writer_ == 0) writer_ = pid_ != 0 ? self : exchange_.writer_token();
}

void ShmPeer::look_for_grant() noexcept {
  if (!asking_) return;
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  try {
    take_grant(*asking_);
  } catch (const std::exception& error) {
    stop_asking();
    refused_ = true;
    log(Topic::warning,
        "a peer's shared memory did not come, and any datagrams that waited for it are lost: ",
        error.what());
  }
}

void ShmPeer::stop_asking() noexcept {
  if (asking_) poller_.unwatch_end(asking_->descriptor());
  asking_.reset();
}

bool ShmPeer::check_dead() const noexcept {
  if (!segment_) return dead_;
  if (!segment_->process()) return ::kill(pid_, 0) != 0 && errno == ESRCH;
  // A post or a poll can get here, and must not be cancelled under a lock.
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  pollfd exit{segment_->process().get(), POLLIN, 0};
  return ::poll(&exit, 1, 0) > 0;
}

void ShmPeer::on_descriptor_ready() noexcept {
  if (!segment_) return look_for_grant();
  // Its process id may soon be somebody else's.
  dead_ = true;
  attachable_ = false;
  for (PeerDeathListener& listener : death_listeners_) listener.on_peer_died();

  // Any mapping would keep the whole of its file alive.
  blocks_.drop_all();
  layout_ = &absent_layout();
  pipes_ = {};
  poller_.unwatch_end(segment_->process().get());
  segment_.reset();
  unlink();
}

void ShmPeer::add_worker(unsigned worker) {
  const WakeupAddress& address = layout_->bells[worker].wakeup;
  // A handover shows that the network namespace is ours, even to a side that has no /proc.
  const bool presumed_near = proc_pid_ == 0 && !poller_.wakeup().is_apart_from(address);
  if (!pipes_[worker] && !presumed_near && !poller_.wakeup().reaches(address)) {
    if (proc_pid_ == 0) throw NoSharedMemory(Fallback::out_of_sight);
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
    poller_.wakeup().ring(proc_pid_, bell.wakeup);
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

ShmPeerTable::ShmPeerTable(ShmSegment& segment, SegmentExchange& exchange, Poller& poller,
                           unsigned worker, WorkerLock& lock)
    : segment_(segment), exchange_(exchange), poller_(poller), worker_(worker), lock_(lock) {
  segment_.set_listener(worker_, this);
  poller_.enrol_for_freed_blocks(*this);
}

std::shared_ptr<ShmPeer> ShmPeerTable::find(const cm::QpInfo& remote) {
  auto peer = peers_.find(remote.gid, [&] {
    auto made = std::make_shared<ShmPeer>(poller_, cache_, exchange_, remote.gid);
    all_.push_back(*made);
    return made;
  });
  if (peer->known_dead()) throw NoSharedMemory(Fallback::gone);
  if (peer->is_pending()) {
    if (auto segment = exchange_.open(remote)) peer->attach(std::move(segment));
  }
  peer->add_worker(Bell::worker_of(remote.qpn));
  return peer;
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
  for (ShmPeer& peer : all_) {
    if (peer.segment_) peer.blocks_.drop_unregistered(*peer.segment_);
  }
  return false;
}

}  // namespace dapple::device::soft
