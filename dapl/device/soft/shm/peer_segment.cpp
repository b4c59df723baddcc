#include "device/soft/shm/peer_segment.hpp"

#include <sys/uio.h>

#include <cstddef>

#include "base/log.hpp"

namespace dapple::device::soft {
namespace {

// With hidepid, a process that is merely hidden would seem to be gone.
pid_t if_shown_by_proc(pid_t pid) {
  return pid != 0 && ::access(("/proc/" + std::to_string(pid) + "/task").c_str(), X_OK) == 0 ? pid
                                                                                             : 0;
}

}  // namespace

PeerSegment::PeerSegment(const cm::Gid& id, pid_t pid, int file_number)
    : pid_(pid),
      // Opened first: if the segment then proves to be the right one, so is this process.
      process_(open_process(pid_)),
      file_number_(file_number),
      name_(segment_name(id)) {
  const Descriptor file = open_shared_file(pid_, file_number_, name_, kBlocksOffset);
  process_ = unless_scarce(std::move(process_));
  map(id, file);
}

PeerSegment::PeerSegment(const cm::Gid& id, pid_t pid, Descriptor file, Descriptor lifeline)
    : pid_(if_shown_by_proc(pid)), process_(std::move(lifeline)), file_(std::move(file)) {
  check_shared_file(file_, kBlocksOffset);
  map(id, file_);
}

void PeerSegment::map(const cm::Gid& id, const Descriptor& file) {
  layout_ = Mapping(file, 0, kKeysOffset);
  keys_ = Mapping(file, kKeysOffset, kKeysSize, false);
  if (layout().id != id) {
    throw Error(failure(DAT_INVALID_ADDRESS), "the peer's shared memory is another adapter's");
  }
  attachable_ = pid_ != 0 && probe_attach(id);
  if (attachable_) return;
  log(Topic::device, "cross-memory attach to a peer is ",
      pid_ != 0 ? "forbidden" : "not possible across PID namespaces",
      ", so large and one-sided transfers are copied through the ring");
}

Mapping PeerSegment::map_block(std::uint64_t offset, std::uint64_t size) const {
  if (offset < kBlocksOffset || offset + size < offset) {
    throw Error(failure(DAT_INVALID_ADDRESS), "the peer's block is outside its shared memory");
  }
  if (!file_) return {open_shared_file(pid_, file_number_, name_, offset + size), offset, size};
  check_shared_file(file_, offset + size);
  return {file_, offset, size};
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
