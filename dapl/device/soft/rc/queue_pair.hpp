// The soft device's RC or XRC queue pair. It chooses the link during the handshake.
#pragma once

#include <memory>

#include "device/soft/rc/link.hpp"
#include "device/soft/shm/link.hpp"
#include "device/soft/shm/negotiation.hpp"

namespace dapple::device::soft {

class RcQueuePair final : public QueuePair, LinkOwner, KeyUser, XrcUser {
 public:
  RcQueuePair(Context& context, const QueuePairSpec& spec, std::uint32_t zone);
  RcQueuePair(const RcQueuePair&) = delete;
  RcQueuePair& operator=(const RcQueuePair&) = delete;
  ~RcQueuePair() override;

  [[nodiscard]] cm::QpInfo info() const override;
  [[nodiscard]] std::uint8_t read_depth_limit() const override { return read_depth_out_; }
  void to_init() override {
    if (!link_ && !offered_) negotiation_.restart();
  }
  void to_rtr(const cm::Path& path) override;
  void to_rts(const cm::Path& path) override;
  std::unique_ptr<cm::AddressHandle> create_address_handle(const cm::QpInfo& remote,
                                                           const Address& address) override;
  [[nodiscard]] std::uint32_t ready_word() const override { return negotiation_.ready_word(); }
  void on_ready(std::uint32_t word) override;
  [[nodiscard]] bool wants_socket() const override { return true; }
  void adopt_socket(int descriptor) override;

  DAT_RETURN post(const Request& request) noexcept override;
  DAT_RETURN post_send_fast(std::uint32_t length, const Segment& source, std::uint64_t cookie,
                            std::uint32_t flags) noexcept override;
  DAT_RETURN post_receive_fast(std::uint32_t length, const Segment& buffer,
                               std::uint64_t cookie) noexcept override;
  DAT_RETURN post_write_fast(const Segment& source, const DAT_RMR_TRIPLET& target,
                             std::uint64_t cookie, std::uint32_t flags) noexcept override;
  DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                          std::uint64_t cookie) noexcept override;
  DAT_RETURN post_bind(const Bind& bind, std::uint32_t& key) noexcept override;
  void drain() noexcept override;
  void shut_down() noexcept override;
  [[nodiscard]] std::uint32_t pending_requests() noexcept override;
  [[nodiscard]] std::uint32_t pending_receives() noexcept override;
  [[nodiscard]] LinkReport link() const noexcept override {
    return {kind_, kind_ == DAPPLE_LINK_NONE ? "" : negotiation_.why(), fault_};
  }
  void add_probes(status::Probes& probes) const noexcept override;

 private:
  [[gnu::cold, gnu::noinline]] DAT_RETURN post_unlinked(const Request& request) noexcept;
  void on_revoked(std::uint32_t key) noexcept override;
  void on_queue_freed(const XrcQueue& queue) noexcept override {
    if (link_) link_->on_queue_freed(queue);
  }
  void on_link_down(const Fault& fault) noexcept override;
  void on_drained() noexcept override { observer_.on_drained(); }
  LinkParts parts() { return {context_, requester_, responder_, *this}; }
  void end_accept() noexcept;
  void report_death(const char* how) noexcept;

  std::unique_ptr<Link> link_;
  bool down_ = false;
  Context& context_;
  QueuePairObserver& observer_;
  QueuePairNumber number_;
  Requester requester_;
  Responder responder_;

  std::unique_ptr<ShmLink> offered_;  // until the handshake settles on it
  DAPPLE_LINK_KIND kind_ = DAPPLE_LINK_NONE;
  const char* fault_ = nullptr;
  ShmNegotiation negotiation_{context_};
  Address peer_address_;
  std::uint64_t peer_node_ = 0;  // half of its adapter's random id
  std::uint32_t peer_pid_ = 0;
  std::uint8_t peer_features_ = 0;
  std::uint8_t read_depth_in_;
  std::uint8_t read_depth_out_;
  bool accepting_ = false;
};

}  // namespace dapple::device::soft
