#include "device/soft/memory.hpp"

#include <sys/mman.h>

#include "base/checkers.hpp"

namespace dapple::device::soft {
namespace {

MrEntry entry_for(std::uint32_t zone, std::uint64_t start, std::uint64_t length, Access access) {
  MrEntry entry{};
  entry.rights = (access.local_write ? MrEntry::kLocalWrite : 0) |
                 (access.remote_read ? MrEntry::kRemoteRead : 0) |
                 (access.remote_write ? MrEntry::kRemoteWrite : 0) |
                 (access.remote_atomic ? MrEntry::kRemoteAtomic : 0);
  entry.zone = zone;
  entry.start = start;
  entry.length = length;
  return entry;
}

// A real adapter refuses memory that it cannot pin. We pin nothing, and must not touch what may be
// gigabytes of unused buffer, so the protection is checked at the two ends only.
void check_usable(std::uint64_t start, std::uint64_t length, bool writable) {
  const memcheck::Unchecked whole_pages;
  const std::size_t page = page_size();
  const std::uint64_t first = start / page * page;
  const std::uint64_t last = (start + length - 1) / page * page;
  if (last < first ||
      (::msync(pointer_to(first), last + page - first, MS_ASYNC) != 0 && errno == ENOMEM)) {
    throw Error(failure(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3),
                "part of the memory to register is not mapped");
  }
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  const auto refused = [advice](std::uint64_t address, std::size_t size) {
    return ::madvise(pointer_to(address), size, advice) != 0 && errno == EINVAL;
  };
  // An empty range is refused only by a kernel that does not know the advice.
  if ((refused(first, page) || (last != first && refused(last, page))) && !refused(first, 0)) {
    throw Error(failure(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3),
                writable ? "the memory to register for writing is not writable"
                         : "the memory to register is not readable");
  }
}

}  // namespace

SoftRegion::SoftRegion(KeyStore& keys, DeviceHost& host, std::uint32_t zone, void* address,
                       std::size_t length, Access access)
    : keys_(keys) {
  const bool writable = access.local_write || access.remote_write || access.remote_atomic;
  host.unlocked([&] { check_usable(address_of(address), length, writable); });
  key_ = keys_.add(entry_for(zone, address_of(address), length, access));
}

std::uint32_t SoftWindow::bind(const Bind& bind, std::uint32_t qpn) {
  std::uint32_t key = 0;
  if (bind.region != nullptr) {
    MrEntry entry = entry_for(zone_, bind.address, bind.length, bind.access);
    if (scope_ == WindowScope::queue_pair) entry.queue_pair = qpn;
    key = keys_.add(entry, bind.region->local_key());
  }
  keys_.revoke(std::exchange(key_, key));
  return key;
}

}  // namespace dapple::device::soft
