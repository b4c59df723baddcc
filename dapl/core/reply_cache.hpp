// The address handles that an endpoint has made for its replies. Each may cost a mapping and a
// descriptor, or an object in the adapter, so only those that were used last are kept.
#pragma once

#include <list>
#include <memory>
#include <unordered_map>

#include "device/device.hpp"

namespace dapple::core {

// find() needs the domain's lock, and the rest the control lock too.
class ReplyCache {
 public:
  static constexpr std::size_t kCapacity = 256;

  // Null if there is none.
  [[nodiscard]] device::AddressHandle* find(const device::SenderId& sender) noexcept {
    const auto found = index_.find(sender);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    return found->second->handle.get();
  }

  void add(const device::SenderId& sender, std::unique_ptr<device::AddressHandle> handle) {
    std::list<Entry> added;
    added.push_back({sender, std::move(handle)});
    index_.emplace(sender, added.begin());
    entries_.splice(entries_.end(), added);
    if (entries_.size() > kCapacity) {
      index_.erase(entries_.front().sender);
      entries_.pop_front();
    }
  }

  void clear() noexcept {
    index_.clear();
    entries_.clear();
  }

 private:
  struct Entry {
    device::SenderId sender;
    std::unique_ptr<device::AddressHandle> handle;
  };

  std::list<Entry> entries_;  // the least recently used first
  std::unordered_map<device::SenderId, std::list<Entry>::iterator, device::SenderIdHash> index_;
};

}  // namespace dapple::core
