#include "device/soft/memory.hpp"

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

}  // namespace

SoftRegion::SoftRegion(DeviceState& device, std::uint32_t zone, void* address, std::size_t length,
                       Access access)
    : keys_(device.keys) {
  const bool writable = access.local_write || access.remote_write || access.remote_atomic;
  device.host.unlocked(
      [&] { device.address_space.check_usable(address_of(address), length, writable); });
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
