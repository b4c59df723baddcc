// The address handles that an endpoint has made for its replies. Each may cost a mapping and a
// descriptor, or an object in the adapter, so only some are kept.
#pragma once

#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/random.hpp"
#include "device/device.hpp"

namespace dapple::core {

// find() needs the domain's lock, and the rest the control lock too.
class ReplyCache {
 public:
  static constexpr std::size_t kCapacity = 256;

  // Null if there is none.
  [[nodiscard]] device::AddressHandle* find(const device::SenderId& sender) const noexcept {
    const auto found = handles_.find(sender);
    return found == handles_.end() ? nullptr : found->second.get();
  }

  // The handle that makes room is chosen at random. If it were the least recently used, one client
  // too many, taking turns with the others, would leave every one of them without.
  void add(const device::SenderId& sender, std::unique_ptr<device::AddressHandle> handle) {
    senders_.reserve(kCapacity);
    const std::size_t victim = random_.next() % kCapacity;
    handles_.emplace(sender, std::move(handle));
    if (senders_.size() < kCapacity) {
      senders_.push_back(sender);
    } else {
      handles_.erase(std::exchange(senders_[victim], sender));
    }
  }

  void clear() noexcept {
    handles_.clear();
    senders_.clear();
  }

 private:
  std::unordered_map<device::SenderId, std::unique_ptr<device::AddressHandle>, device::SenderIdHash>
      handles_;
  std::vector<device::SenderId> senders_;  // its keys
  Random random_;
};

}  // namespace dapple::core
