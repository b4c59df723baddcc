// An adapter's UD queue pairs, and those who have sent to them.
#pragma once

#include <vector>

#include "device/soft/context.hpp"
#include "device/udp/senders.hpp"

namespace dapple::device::soft {

enum class Delivery : std::uint8_t {
  done,
  took_last_receive,
  no_receive,
};

// A UD queue pair, as the port sees it.
class DatagramUser : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  // `addressee` goes into the route header: the adapter's node, or a group.
  virtual Delivery deliver(const udp::DatagramHeader& header, const std::byte* payload,
                           const cm::Gid& addressee) noexcept = 0;
  // Sends what was waiting. Returns whether any left; unlinks itself once all have.
  virtual bool retry() noexcept = 0;

  std::uint32_t qpn = 0;
  std::uint32_t qkey = 0;
  // The losses that the port counts.
  std::uint64_t wrong_key = 0;
  std::uint64_t peer_full = 0;
  udp::SendLosses send_losses;

 protected:
  ~DatagramUser() = default;
};

struct Sender : udp::ReturnAddress {
  [[nodiscard]] bool came_by_udp() const { return shm.layout_version == 0; }

  ShmAddress shm{};  // zeros unless it has sent through the inbox
};

class Directory {
 public:
  explicit Directory(std::uint64_t seed) : senders(seed) {}

  void add(DatagramUser& user) {
    const std::uint32_t index = QueuePairNumber::index_of(user.qpn);
    if (index >= users_.size()) users_.resize(index + 1);
    users_[index] = &user;
  }
  void remove(const DatagramUser& user) noexcept {
    users_[QueuePairNumber::index_of(user.qpn)] = last_ = nullptr;
  }
  [[nodiscard, gnu::always_inline]] DatagramUser* find(std::uint32_t qpn) const noexcept {
    const std::uint32_t index = QueuePairNumber::index_of(qpn);
    DatagramUser* user = index < users_.size() ? users_[index] : nullptr;
    return user != nullptr && user->qpn == qpn ? user : nullptr;
  }
  // Null, once the loss is counted, if nobody may have the datagram.
  [[nodiscard, gnu::always_inline]] DatagramUser* addressee(
      const udp::DatagramHeader& header) noexcept {
    // A predicted branch lets the delivery start before the header's cache line has arrived.
    if (last_ == nullptr || last_->qpn != header.qpn) [[unlikely]] {
      last_ = find(header.qpn);
    }
    DatagramUser* user = header.valid() ? last_ : nullptr;
    if (user != nullptr && user->qkey == header.qkey) [[likely]] {
      return user;
    }
    ++(user == nullptr ? losses.stray : user->wrong_key);
    return nullptr;
  }

  udp::ReceiveLosses losses;
  udp::RecentSenders<Sender> senders;

 private:
  std::vector<DatagramUser*> users_;
  DatagramUser* last_ = nullptr;
};

}  // namespace dapple::device::soft
