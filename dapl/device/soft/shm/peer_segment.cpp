#include "device/soft/shm/peer_segment.hpp"

#include <sys/uio.h>

#include <cstddef>

#include "base/log.hpp"

namespace dapple::device::soft {

PeerSegment::PeerSegment(const cm::Gid& id, const ShmAddress& address)
    : pid_(static_cast<pid_t>(address.pid.value())) {
  // Opened first: if the segment then proves to be the right one, so is this process.
  process_ = open_process(pid_);
  file_ = open_shared_file(pid_, static_cast<int>(address.segment_number.value()), segment_name(id),
                           kBlocksOffset);
  layout_ = Mapping(file_, 0, kKeysOffset);
  keys_ = Mapping(file_, kKeysOffset, kKeysSize, false);
  attachable_ = probe_attach(id);
  if (!attachable_) {
    log(Topic::device, "cross-memory attach to process ", pid_,
        " is forbidden, so large and one-sided transfers are copied through the ring");
  }
}

void PeerSegment::open_pipe_of(unsigned worker) {
  const Bell& bell = layout().bells[worker];
  if (!pipes_[worker]) pipes_[worker] = open_pipe(pid_, bell.pipe_number, bell.pipe_inode);
}

bool PeerSegment::probe_attach(const cm::Gid& id) const {
  const std::uint64_t base = layout().own_address;
  cm::Gid seen{};
  iovec here{seen.data(), seen.size()};
  iovec there{pointer_to(base + offsetof(ShmSegmentLayout, id)), seen.size()};
  if (::process_vm_readv(pid_, &here, 1, &there, 1, 0) < 0 || seen != id) return false;
  here.iov_len = 1;
  there = {pointer_to(base + offsetof(ShmSegmentLayout, probe)), 1};
  return ::process_vm_writev(pid_, &here, 1, &there, 1, 0) == 1;
}

}  // namespace dapple::device::soft
