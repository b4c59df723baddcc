// A UD queue pair on iWARP. The adapter has no part in it: see udp_port.hpp.
#pragma once

#include <boost/circular_buffer.hpp>
#include <list>

#include "device/udp/outbox.hpp"
#include "device/verbs/iwarp/shared_queue.hpp"
#include "device/verbs/requests.hpp"
#include "device/verbs/ud/udp_port.hpp"

namespace dapple::device::verbs {

class UdpQueuePair final : public QueuePair, UdpReceiver, EventTarget, Task {
 public:
  UdpQueuePair(ProtectionDomain& pd, std::shared_ptr<UdpPort> carrier, const QueuePairSpec& spec);
  ~UdpQueuePair() override;

  [[nodiscard]] cm::QpInfo info() const override;
  [[nodiscard]] std::uint8_t read_depth_limit() const override { return 0; }
  void to_init() override { pd_.port().require_alive(); }
  void to_rtr(const cm::Path& /*path*/) override {}
  void to_rts(const cm::Path& /*path*/) override {}
  std::unique_ptr<cm::AddressHandle> create_address_handle(const cm::QpInfo& remote,
                                                           const Address& remote_address) override;

  DAT_RETURN post(const Request& request) noexcept override;
  DAT_RETURN post_batch(std::span<const Request> requests, std::size_t& posted) noexcept override;
  DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                          std::uint64_t cookie) noexcept override;
  DAT_RETURN post_bind(const Bind& /*bind*/, std::uint32_t& /*key*/) noexcept override {
    return failure(DAT_MODEL_NOT_SUPPORTED);
  }

  [[nodiscard]] bool answers_without_handle(const SenderId& sender) const noexcept override;
  FoundAddress address_of_sender(const SenderId& sender) override;
  std::unique_ptr<AddressHandle> address_of_group(const Address& group) override;
  void join(const Address& group) override { carrier_->join(group, *this); }
  void leave(const Address& group) override { carrier_->leave(group, *this); }
  [[nodiscard]] DAPPLE_UD_DROPS drops() noexcept override;
  [[nodiscard]] std::uint32_t path_payload(const AddressHandle& destination) override;

  void drain() noexcept override;
  void shut_down() noexcept override;
  [[nodiscard]] std::uint32_t pending_requests() noexcept override {
    return static_cast<std::uint32_t>(in_outbox_.size() + backlog_.size());
  }
  [[nodiscard]] std::uint32_t pending_receives() noexcept override;
  [[nodiscard]] LinkReport link() const noexcept override;
  void add_probes(status::Probes& probes) const noexcept override;

 private:
  // What a send's completion needs.
  struct Ticket {
    std::uint64_t cookie;
    std::uint32_t length;
    std::uint32_t flags;
    Opcode opcode;
  };
  // A send for which the outbox had no room. It has its own copy, so its region and handle may go.
  struct Waiting {
    Ticket ticket;
    udp::Route route;
    udp::DatagramHeader header;
    std::vector<std::byte> payload;
  };

  Delivery deliver(const udp::Datagram& datagram, const cm::Gid& destination) noexcept override;
  void on_async_event(ibv_event_type event) noexcept override;
  void attend() noexcept override;

  [[nodiscard]] udp::ReturnAddress way_of(const Request& request) const noexcept;
  DAT_RETURN enqueue(const Request& request) noexcept;
  // Sends what the socket will take. True if nothing is left.
  bool transmit() noexcept;
  void let_datagrams_leave() noexcept;
  void complete(const Ticket& ticket, std::uint8_t status) noexcept;

  [[nodiscard]] const HeldReceive* next_receive() const noexcept;
  [[nodiscard]] std::uint8_t place(const HeldReceive& receive, const udp::Datagram& datagram,
                                   const cm::Gid& destination) noexcept;
  void report_receive(Completion completion) noexcept;
  void flush_receive(std::uint64_t cookie) noexcept;

  ProtectionDomain& pd_;
  Reactor& reactor_;
  std::shared_ptr<UdpPort> carrier_;
  QueuePairObserver& observer_;
  CompletionGroup& receive_group_;
  IwarpSharedQueue* shared_;
  RequestReporter reporter_;
  SenderId id_;
  std::uint32_t qkey_;
  std::uint32_t max_requests_;
  bool down_ = false;
  bool draining_ = false;
  bool muted_ = false;

  boost::circular_buffer<HeldReceive> receives_;
  std::uint32_t receives_posted_ = 0;  // its size, as a word for `dapple status`
  std::uint64_t no_receive_ = 0;
  std::uint64_t too_long_ = 0;
  std::uint64_t wrong_key_ = 0;
  udp::ReceiveLosses earlier_losses_;  // the adapter's, when this was made
  udp::SendLosses send_losses_;

  boost::circular_buffer<Ticket> in_outbox_{udp::Outbox::kCapacity};
  std::list<Waiting> backlog_;
  udp::Outbox outbox_;
};

}  // namespace dapple::device::verbs
