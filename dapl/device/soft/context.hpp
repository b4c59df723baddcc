#pragma once

#include <unordered_set>
#include <vector>

#include "device/soft/address_space.hpp"
#include "device/soft/key_table.hpp"
#include "device/soft/poller.hpp"
#include "device/soft/shm/peer.hpp"
#include "device/soft/shm/segment.hpp"

namespace dapple::device::soft {

// What all the workers of one soft adapter share. Only the holder of the control lock changes it.
struct DeviceState {
  DeviceState(const Settings& asked, const Address& own_address, DeviceHost& device_host);

  DeviceHost& host;
  const Settings settings;
  const Address address;
  const bool tcp_only;
  const bool shm_only;
  const std::uint32_t mtu;
  const std::chrono::milliseconds peer_timeout;
  const std::shared_ptr<const cm::JobKey> job_key;

  const AddressSpace address_space;
  Random random;
  ShmSegment segment{random};
  KeyStore keys{segment, random, host};
  SegmentExchange exchange{segment, random, job_key.get(), !tcp_only};
  std::unordered_set<std::uint32_t> xrc_numbers;  // of the queues of all domains
  std::uint32_t last_xrc_number = random.next();
  // Peers lately logged as dead, by a hash, so that many connections make one line. Any worker's.
  std::array<std::atomic<std::uint64_t>, 64> reported_dead{};

 private:
  friend class QueuePairNumber;
  std::vector<std::uint32_t> free_indices_;
  std::uint32_t next_index_ = Inbox::kBellIndex + 1;
};

// What the queue pairs of one worker share.
struct alignas(kCacheLine) Context {
  Context(DeviceState& state, unsigned worker_index, WorkerLock& worker_lock)
      : device(state), worker(worker_index), lock(worker_lock) {}

  // The half of the handshake that every queue pair has in common.
  [[nodiscard]] cm::QpInfo info(cm::QpType type, std::uint32_t qpn) const;
  [[nodiscard]] ShmAddress shm_address() const {
    return tcp_only ? ShmAddress{} : segment.shm_address();
  }
  // The same for a UD queue pair, less its UDP port.
  [[nodiscard]] ShmAddress datagram_address() const;
  // What rules out shared memory with a peer before it is tried.
  [[nodiscard]] std::optional<Fallback> obstacle_to(const cm::QpInfo& peer) const;
  // The peer whose inbox takes datagrams for that queue pair. It may be pending. Null if they need
  // UDP, which with link=shm is an Error.
  std::shared_ptr<ShmPeer> find_inbox(const cm::QpInfo& peer);

  DeviceState& device;
  const unsigned worker;
  WorkerLock& lock;

  const Address address = device.address;
  const bool tcp_only = device.tcp_only;
  const std::uint32_t mtu = device.mtu;
  const std::chrono::milliseconds peer_timeout = device.peer_timeout;
  Random& random = device.random;  // under the control lock
  ShmSegment& segment = device.segment;

  Poller poller{segment, worker};
  KeyTable keys{device.keys, lock, segment.layout().bells[worker].accesses};
  ShmPeerTable peers{segment, device.exchange, poller, worker, lock};
};

// A queue pair's number:
//
//   23      19 18    16 15                0
//   | random  | worker | index on its bell |
class QueuePairNumber {
 public:
  explicit QueuePairNumber(Context& context);
  QueuePairNumber(const QueuePairNumber&) = delete;
  QueuePairNumber& operator=(const QueuePairNumber&) = delete;
  ~QueuePairNumber() { device_.free_indices_.push_back(index_of(value_)); }

  [[nodiscard]] std::uint32_t value() const { return value_; }
  static std::uint32_t index_of(std::uint32_t qpn) { return qpn % kMaxQueuePairs; }

 private:
  DeviceState& device_;
  std::uint32_t value_;
};

// The soft device needs nothing between a sink and its poller.
class SoftCompletionQueue final : public CompletionQueue {
 public:
  SoftCompletionQueue(Poller& poller, CompletionSink& sink) : poller_(poller), sink_(sink) {}
  void poll() noexcept override { poller_.poll(); }
  [[gnu::hot]] Polled poll_one(PlainCompletion& /*completion*/) noexcept override {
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
