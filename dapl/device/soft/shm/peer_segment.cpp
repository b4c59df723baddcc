#include "device/soft/shm/peer_segment.hpp"

#include <sys/uio.h>

#include <cstddef>

#include "base/log.hpp"

namespace dapple::device::soft {

PeerSegment::PeerSegment(const cm::Gid& id, const ShmAddress& address)
    : pid_(static_cast<pid_t>(address.pid.value())),
      // Opened first: if the segment then proves to be the right one, so is this process.
      process_(open_process(pid_)),
      file_number_(static_cast<int>(address.segment_number.value())),
      name_(segment_name(id)) {
  const Descriptor file = open_shared_file(pid_, file_number_, name_, kBlocksOffset);
  process_ = unless_scarce(std::move(process_));
  layout_ = Mapping(file, 0, kKeysOffset);
  keys_ = Mapping(file, kKeysOffset, kKeysSize, false);
  attachable_ = probe_attach(id);
  if (!attachable_) {
    log(Topic::device, "cross-memory attach to process ", pid_,
        " is forbidden, so large and one-sided transfers are copied through the ring");
  }
}

Mapping PeerSegment::map_block(std::uint64_t offset, std::uint64_t size) const {
  if (offset < kBlocksOffset || offset + size < offset) {
    throw Error(failure(DAT_INVALID_ADDRESS), "the peer's block is outside its shared memory");
  }
  return {open_shared_file(pid_, file_number_, name_, offset + size), offset, size};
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
