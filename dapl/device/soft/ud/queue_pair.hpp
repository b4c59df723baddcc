// The soft device's UD queue pair.
//
// Sends complete in order. One that has not is in the outbox, on its way to the UDP socket, or
// behind all of those in the backlog. While there is any, the queue pair is linked to the port for
// retries.
#pragma once

#include <boost/container/static_vector.hpp>
#include <list>
#include <memory>
#include <vector>

#include "device/soft/burst.hpp"
#include "device/soft/receive_queue.hpp"
#include "device/soft/request_completion.hpp"
#include "device/soft/ud/port.hpp"
#include "device/udp/outbox.hpp"

namespace dapple::device::soft {

class UdQueuePair final : public QueuePair, DatagramUser {
 public:
  UdQueuePair(Context& context, DatagramPort& port, const QueuePairSpec& spec);
  UdQueuePair(const UdQueuePair&) = delete;
  UdQueuePair& operator=(const UdQueuePair&) = delete;
  ~UdQueuePair() override;

  [[nodiscard]] cm::QpInfo info() const override;
  [[nodiscard]] std::uint8_t read_depth_limit() const override { return 0; }
  void to_init() override {}
  void to_rtr(const cm::Path& /*path*/) override {}
  void to_rts(const cm::Path& /*path*/) override {}
  std::unique_ptr<cm::AddressHandle> create_address_handle(const cm::QpInfo& remote,
                                                           const Address& address) override;
  [[nodiscard]] bool answers_without_handle(const SenderId& sender) const noexcept override;
  FoundAddress address_of_sender(const SenderId& sender) override;
  std::unique_ptr<AddressHandle> address_of_group(const Address& group) override;
  void join(const Address& group) override { port_.udp().join(group, *this); }
  void leave(const Address& group) override { port_.udp().leave(group, *this); }
  [[nodiscard]] std::uint32_t path_payload(const AddressHandle& destination) override;
  [[nodiscard]] DAPPLE_UD_DROPS drops() noexcept override;
  void add_probes(status::Probes& probes) const noexcept override;

  DAT_RETURN post_batch(std::span<const Request> requests, std::size_t& posted) noexcept override;
  DAT_RETURN post(const Request& request) noexcept override;
  DAT_RETURN post_receive_fast(std::uint32_t length, const Segment& buffer,
                               std::uint64_t cookie) noexcept override;
  DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                          std::uint64_t cookie) noexcept override;
  DAT_RETURN post_bind(const Bind& bind, std::uint32_t& key) noexcept override;
  void drain() noexcept override;
  void shut_down() noexcept override;
  [[nodiscard]] std::uint32_t pending_requests() noexcept override;
  [[nodiscard]] std::uint32_t pending_receives() noexcept override {
    return receiver_.shares() ? 0 : receiver_.queue().posted();
  }

 private:
  // A send that found no room. It has its own copy, so its region and handle may go.
  struct Waiting {
    Ticket ticket;
    std::shared_ptr<Destination> destination;
    udp::DatagramHeader header;
    std::vector<std::byte> payload;
  };

  // Made by the first send over UDP.
  struct Staging {
    Staging(udp::Socket& socket, DatagramUser& user) : outbox(socket, user.qpn, user.send_losses) {}

    boost::container::static_vector<Ticket, udp::Outbox::kCapacity> tickets;
    udp::Outbox outbox;
  };

  Delivery deliver(const udp::DatagramHeader& header, const std::byte* payload,
                   const cm::Gid& addressee) noexcept override;
  bool retry() noexcept override;

  [[gnu::noinline]] void follow(Destination& to) noexcept;
  [[gnu::always_inline]] inline bool post_to_inbox(const Request& request) noexcept;
  [[gnu::noinline]] DAT_RETURN post_slowly(const Request& request) noexcept;
  // Whatever goes over UDP stays in the outbox.
  DAT_RETURN enqueue(const Request& request) noexcept;
  // False if there is no room just now.
  bool submit(const Ticket& ticket, Destination& to, const udp::DatagramHeader& header,
              std::span<const Segment> segments) noexcept;
  bool submit(const Waiting& waiting) noexcept;
  DAT_RETURN add_to_backlog(const Request& request, const Destination& to,
                            const udp::DatagramHeader& header) noexcept;
  [[nodiscard]] bool has_staged() const { return staging_ && !staging_->tickets.empty(); }
  // Returns whether any left.
  bool flush_outbox() noexcept;
  void send_or_retry_later() noexcept;
  // The last try for each send that has not completed.
  void give_up_sends() noexcept;
  void complete(const Ticket& ticket, DAT_DTO_COMPLETION_STATUS status) const noexcept {
    ticket.complete(request_sink_, owner_, status, Completion::kDatagram);
  }

  Context& context_;
  DatagramPort& port_;
  QueuePairNumber number_;
  SenderId id_;
  Receiver receiver_;
  CompletionSink& request_sink_;
  DAT_HANDLE owner_;
  QueuePairObserver& observer_;
  std::uint32_t max_requests_;
  bool down_ = false;
  bool draining_ = false;
  std::list<Waiting> backlog_;
  std::unique_ptr<Staging> staging_;
  BurstDetector bursts_;

  std::uint64_t no_receive_ = 0;
  std::uint64_t too_long_ = 0;
  // The adapter's counts when this was made.
  udp::ReceiveLosses earlier_losses_;
  std::uint64_t earlier_buffer_drops_ = 0;  // of the sockets and the inbox together
};

}  // namespace dapple::device::soft
