// An XRC domain of the adapter, and its shared queues.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "device/verbs/shared_queue.hpp"

namespace dapple::device::verbs {

class XrcQueuePair;
class XrcSharedQueue;

class VerbsXrcDomain final : public XrcDomain {
 public:
  explicit VerbsXrcDomain(ProtectionDomain& pd);

  std::unique_ptr<SharedQueue> create_queue(Worker& worker, CompletionQueue& completions,
                                            std::uint32_t depth, std::uint32_t max_segments,
                                            SharedQueueObserver& observer) override;

  [[nodiscard]] ibv_xrcd& get() const { return *xrcd_; }
  // The adapter checks a write, read or atomic against the zone of the SRQ that it names. So each
  // domain has one for peers to name, which never has a receive.
  [[nodiscard]] std::uint32_t rdma_srq() const { return rdma_srq_number_; }
  // Takes the completions of all the queues.
  void poll_cq() const noexcept;

  // A completion tells its connection only by the number of the queue pair that received it.
  void attach(std::uint32_t receive_qpn, XrcQueuePair& user) { users_[receive_qpn] = &user; }
  void detach(std::uint32_t receive_qpn) noexcept { users_.erase(receive_qpn); }

 private:
  friend class XrcSharedQueue;

  ProtectionDomain& pd_;
  Owned<ibv_xrcd> xrcd_;
  Owned<ibv_cq> unused_cq_;
  Owned<ibv_srq> rdma_srq_;
  std::uint32_t rdma_srq_number_;
  std::vector<const XrcSharedQueue*> queues_;
  std::unordered_map<std::uint32_t, XrcQueuePair*> users_;
};

class XrcSharedQueue final : public SharedReceiveQueue {
 public:
  XrcSharedQueue(VerbsXrcDomain& domain, VerbsWorker& worker, CompletionGroup& completions,
                 std::uint32_t depth, std::uint32_t max_segments, SharedQueueObserver& observer);
  XrcSharedQueue(const XrcSharedQueue&) = delete;
  XrcSharedQueue& operator=(const XrcSharedQueue&) = delete;
  ~XrcSharedQueue() override;

  [[nodiscard]] std::uint32_t number() const noexcept override { return number_; }

 private:
  void on_receive(const Receive& receive, const ibv_wc& result,
                  const std::byte* header) noexcept override;

  VerbsXrcDomain& domain_;
  CompletionSink& sink_;
  std::uint32_t number_;
};

}  // namespace dapple::device::verbs
