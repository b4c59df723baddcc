// The datagram service: any number of handshakes, each of which ends in an address handle, and
// sends to those handles. The endpoint is UNCONNECTED until it first meets a peer, then CONNECTED,
// and DISCONNECTED only if its queue pair fails.
#pragma once

#include "core/address_handle.hpp"
#include "core/ep.hpp"

namespace dapple::core {

class UdService final : public Service {
 public:
  explicit UdService(Endpoint& endpoint);
  ~UdService() override { drop_handshakes(); }

  [[nodiscard]] DAPPLE_UD_ADDRESS export_address() const;
  [[nodiscard]] DAT_IB_ADDR_HANDLE import_address(const DAPPLE_UD_ADDRESS& encoded);
  // Null unless the consumer's handle is live and of this endpoint's zone.
  [[nodiscard]] AddressHandle* find_destination(const DAT_IB_ADDR_HANDLE* address) const noexcept;

  // Sets the request's destination.
  DAT_RETURN set_destination(device::Request& request, const DAT_IB_ADDR_HANDLE* address) noexcept;
  // In the request, the caller sets the opcode, flags, segments, cookie and any immediate data.
  DAT_RETURN post_send(device::Request& request, const DAT_IB_ADDR_HANDLE* address) noexcept {
    std::uint64_t length = 0;
    // The common case: the same peer and the same region as last time.
    if (request.segment_count != 1 || request.segments == nullptr ||
        !sources_.covers(*request.segments, length) || length > mtu_ ||
        request.flags > kAllCompletionFlags || address == nullptr ||
        address->ah != last_destination_) [[unlikely]] {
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
  void clear_caches() noexcept override { sources_.clear(); }
  void close() noexcept override;
  void on_down(bool orderly) noexcept override;
  void on_drained() noexcept override {}

  [[nodiscard]] device::QueuePair& queue_pair() const;
  void drop_handshakes() noexcept;
  [[gnu::noinline]] DAT_RETURN check_and_send(device::Request& request,
                                              const DAT_IB_ADDR_HANDLE* address) noexcept;

  Endpoint& endpoint_;
  RegionCache sources_;
  DAT_HANDLE last_destination_ = nullptr;  // set before that cache is first filled
  std::uint32_t mtu_;
  List<Connection> handshakes_;  // owned
};

inline UdService* Endpoint::ud() const noexcept {
  return datagram_ ? static_cast<UdService*>(service_.get()) : nullptr;
}

}  // namespace dapple::core
