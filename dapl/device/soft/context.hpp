#pragma once

#include <vector>

#include "device/soft/key_table.hpp"
#include "device/soft/poller.hpp"
#include "device/soft/shm/peer.hpp"
#include "device/soft/shm/segment.hpp"

namespace dapple::device::soft {

// What all the objects of one soft adapter share.
struct Context {
  Context(const Settings& settings, const Address& own_address);

  // The half of the handshake that every queue pair has in common.
  [[nodiscard]] cm::QpInfo info(cm::QpType type, std::uint32_t qpn) const;
  [[nodiscard]] ShmAddress contact() const { return tcp_only ? ShmAddress{} : home.contact(); }
  std::shared_ptr<ShmPeer> find_neighbour(const cm::QpInfo& peer) {
    return tcp_only ? nullptr : neighbourhood.find(peer);
  }

  const Address address;
  const bool tcp_only;
  const std::uint32_t mtu;
  const std::chrono::milliseconds peer_timeout;

  Random random;
  ShmSegment home{random};
  KeyTable keys{home, random};
  Poller poller{home};
  ShmPeerTable neighbourhood{poller};

 private:
  friend class QueuePairNumber;
  std::vector<std::uint32_t> free_indices_;
  std::uint32_t next_index_ = Inbox::kBellIndex + 1;
};

// A queue pair's number: its index on the bell, under random bits.
class QueuePairNumber {
 public:
  explicit QueuePairNumber(Context& context);
  QueuePairNumber(const QueuePairNumber&) = delete;
  QueuePairNumber& operator=(const QueuePairNumber&) = delete;
  ~QueuePairNumber() { context_.free_indices_.push_back(index_of(value_)); }

  [[nodiscard]] std::uint32_t value() const { return value_; }
  static std::uint32_t index_of(std::uint32_t qpn) { return qpn % kMaxQueuePairs; }

 private:
  Context& context_;
  std::uint32_t value_;
};

// The soft device needs nothing between a sink and its poller.
class SoftCompletionQueue final : public CompletionQueue {
 public:
  SoftCompletionQueue(Poller& poller, CompletionSink& sink) : poller_(poller), sink_(sink) {}
  void poll() noexcept override { poller_.poll(); }
  Polled poll_one(PlainCompletion& /*completion*/) noexcept override {
    poller_.poll();
    return Polled::fully;
  }

  static CompletionSink& sink_of(CompletionQueue* queue) {
    return static_cast<SoftCompletionQueue*>(queue)->sink_;
  }

 private:
  Poller& poller_;
  CompletionSink& sink_;
};

}  // namespace dapple::device::soft
