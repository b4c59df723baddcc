// An XRC connection on InfiniBand or RoCE.
//
// It runs one way, so each side has two queue pairs in the hardware, which change state together:
//
//   XRC_SEND (the base class's) ----> the peer's XRC_RECV ----> the SRQ that the request names
//   XRC_RECV                    <---- the peer's XRC_SEND
#pragma once

#include <chrono>

#include "device/verbs/ib/queue_pair.hpp"
#include "device/verbs/xrc/domain.hpp"

namespace dapple::device::verbs {

class XrcQueuePair final : public IbQueuePair {
 public:
  XrcQueuePair(ProtectionDomain& pd, const QueuePairSpec& spec);
  XrcQueuePair(const XrcQueuePair&) = delete;
  XrcQueuePair& operator=(const XrcQueuePair&) = delete;
  ~XrcQueuePair() override;

  [[nodiscard]] cm::QpInfo info() const override;
  void to_rtr(const cm::Path& path) override;
  void report_failure() noexcept override;
  [[nodiscard]] std::uint32_t pending_receives() noexcept override;

  // For a receive that came by this connection. Gives all of its completion that the queue does
  // not.
  Completion note_receive(const ibv_wc& result) noexcept;

 private:
  int try_modify(ibv_qp_attr& change, int mask) noexcept override;
  bool receives_flushed() noexcept override;

  VerbsXrcDomain& domain_;
  DAT_HANDLE endpoint_;
  Owned<ibv_qp> receiver_;
  std::uint32_t peer_receiver_ = 0;
  std::chrono::steady_clock::time_point flush_by_;
};

}  // namespace dapple::device::verbs
