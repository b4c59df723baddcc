// The datagram service: any number of handshakes, each of which ends in an address handle, and
// sends to those handles. The endpoint is UNCONNECTED until it first meets a peer, then CONNECTED,
// and DISCONNECTED only if its queue pair fails.
#pragma once

#include <span>

#include "core/address_handle.hpp"
#include "core/ep.hpp"
#include "core/reply_cache.hpp"

namespace dapple::core {

class InlinePayload;

class UdService final : public Service {
 public:
  explicit UdService(Endpoint& endpoint);
  ~UdService() override { drop_handshakes(); }

  [[nodiscard]] DAPPLE_UD_ADDRESS export_address() const;
  [[nodiscard]] DAT_IB_ADDR_HANDLE import_address(const DAPPLE_UD_ADDRESS& encoded);
  // Null unless the consumer's handle is live and of this endpoint's zone.
  [[nodiscard]] AddressHandle* find_destination(const DAT_IB_ADDR_HANDLE* address) const noexcept;

  [[nodiscard]] DAT_IB_ADDR_HANDLE sender_address(const DAPPLE_UD_ID& sender);
  [[nodiscard]] DAT_IB_ADDR_HANDLE group_address(const DAT_SOCK_ADDR& group);
  void join(const DAT_SOCK_ADDR& group);
  void leave(const DAT_SOCK_ADDR& group);
  [[nodiscard]] DAPPLE_UD_DROPS drops() const { return queue_pair().drops(); }
  [[nodiscard]] std::uint32_t path_payload(const AddressHandle& destination) const;

  // What post_sends gives at a reply that needs prepare_reply first, which takes the control lock.
  static constexpr DAT_RETURN kReplyUnprepared = failure(DAT_INVALID_ADDRESS);
  // Adds to `posted`, and starts there.
  DAT_RETURN post_sends(std::span<const DAPPLE_UD_SEND> sends, std::size_t& posted) noexcept;
  void prepare_reply(const DAPPLE_UD_ID& sender);
  // None if its requester had left before the accept.
  [[nodiscard]] cm::ConnectionId last_handshake() const noexcept { return last_handshake_; }
  void cancel(cm::ConnectionId handshake) noexcept;

  // Sets the request's destination.
  DAT_RETURN set_destination(device::Request& request, const DAT_IB_ADDR_HANDLE* address) noexcept;
  // In the request, the caller sets the opcode, flags, segments, cookie and any immediate data.
  DAT_RETURN post_send(device::Request& request, const DAT_IB_ADDR_HANDLE* address) noexcept {
    std::uint64_t length = 0;
    // The common case: the same peer and the same region as last time.
    if (request.segment_count != 1 || request.segments == nullptr ||
        !sources_.covers(*request.segments, length) || length > mtu_ ||
        request.flags > kAllCompletionFlags || address == nullptr ||
        address->ah != last_destination_ || last_destination_ == nullptr) [[unlikely]] {
      return check_and_send(request, address);
    }
    const auto* destination = endpoint_.live<AddressHandle>(last_destination_);
    if (destination == nullptr || destination->zone() != endpoint_.zone()) [[unlikely]] {
      return check_and_send(request, address);
    }
    request.length = static_cast<std::uint32_t>(length);
    request.destination = &destination->device();
    request.remote_key = address->qpn;
    return endpoint_.submit(request, DCNT_EP_POST_SEND_UD);
  }

 private:
  [[nodiscard]] bool can_connect() const noexcept override {
    return endpoint_.state_ != DAT_EP_STATE_DISCONNECTED;
  }
  std::unique_ptr<Connection> prepare(cm::Role role) override;
  void begin(std::unique_ptr<Connection> handshake) noexcept override;
  void on_established(Connection& handshake, cm::Established established) noexcept override;
  void on_ended(Connection& handshake, const cm::Ended& ended) noexcept override;
  [[nodiscard]] bool is_busy() const noexcept override { return !handshakes_.empty(); }
  [[nodiscard]] std::uint32_t pending_receives() noexcept override;
  void clear_caches() noexcept override {
    sources_.clear();
    replies_.clear();
  }
  void close() noexcept override;
  void on_down(bool orderly) noexcept override;
  void on_drained() noexcept override {}

  [[nodiscard]] device::QueuePair& queue_pair() const;
  void drop_handshakes() noexcept;
  [[nodiscard]] DAT_IB_ADDR_HANDLE keep(std::unique_ptr<cm::AddressHandle> handle,
                                        std::uint32_t qpn, const Address& address);
  // Checks all but the destination, and sets the length. Unregistered bytes go into `payload`.
  DAT_RETURN check(device::Request& request, InlinePayload& payload) noexcept;
  DAT_RETURN describe(const DAPPLE_UD_SEND& send, device::Request& request,
                      InlinePayload& payload) noexcept;
  [[gnu::noinline]] DAT_RETURN check_and_send(device::Request& request,
                                              const DAT_IB_ADDR_HANDLE* address) noexcept;

  Endpoint& endpoint_;
  RegionCache sources_;
  DAT_HANDLE last_destination_ = nullptr;
  std::uint32_t mtu_;
  ReplyCache replies_;
  bool reply_failed_ = false;
  List<Connection> handshakes_;  // owned
  cm::ConnectionId last_handshake_ = cm::ConnectionId::none;
};

inline UdService* Endpoint::ud() const noexcept {
  return datagram_ ? static_cast<UdService*>(service_.get()) : nullptr;
}

}  // namespace dapple::core
