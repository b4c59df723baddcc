// The soft device's UD queue pair.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "device/soft/receive_queue.hpp"
#include "device/soft/request_completion.hpp"
#include "device/soft/ud/port.hpp"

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

  DAT_RETURN post(const Request& request) noexcept override;
  DAT_RETURN post_receive_fast(std::uint32_t length, const Segment& buffer,
                               std::uint64_t cookie) noexcept override;
  DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                          std::uint64_t cookie) noexcept override;
  DAT_RETURN post_bind(const Bind& bind, std::uint32_t& key) noexcept override;
  void drain() noexcept override;
  void shut_down() noexcept override;
  [[nodiscard]] std::uint32_t pending_requests() noexcept override {
    return static_cast<std::uint32_t>(backlog_.size());
  }
  [[nodiscard]] std::uint32_t pending_receives() noexcept override {
    return receiver_.shares() ? 0 : receiver_.queue().posted();
  }

 private:
  // A send that found no room. It has its own copy, so its region and handle may go.
  struct Waiting {
    Ticket ticket;
    std::shared_ptr<Destination> destination;
    DatagramHeader header;
    std::vector<std::byte> payload;
  };

  bool deliver(const DatagramHeader& header, const std::byte* payload) noexcept override;
  bool retry() noexcept override;

  [[gnu::always_inline]] inline void describe(const Request& request,
                                              DatagramHeader& header) const noexcept;
  [[gnu::noinline]] DAT_RETURN post_slowly(const Request& request) noexcept;
  bool send(const Waiting& waiting) noexcept;
  DAT_RETURN add_to_backlog(const Request& request, const DatagramHeader& header) noexcept;
  void complete(const Ticket& ticket, DAT_DTO_COMPLETION_STATUS status) const noexcept {
    ticket.complete(request_sink_, owner_, status, Completion::kDatagram);
  }

  Context& context_;
  DatagramPort& port_;
  QueuePairNumber number_;
  std::uint32_t qkey_;
  Receiver receiver_;
  CompletionSink& request_sink_;
  DAT_HANDLE owner_;
  QueuePairObserver& observer_;
  std::uint32_t max_requests_;
  bool down_ = false;
  bool draining_ = false;
  std::list<Waiting> backlog_;
};

}  // namespace dapple::device::soft
