// The reliable service, RC or XRC: one connection at a time (ep_rc.cpp), and its requests
// (ep_rc_post.cpp).
//
//   UNCONNECTED --connect--> ACTIVE_CONNECTION_PENDING --+
//        ^      --accept---> COMPLETION_PENDING ---------+--established--> CONNECTED
//        |                                                                     | graceful
//      reset                                                                   v disconnect
//        +------------------ DISCONNECTED <------------drained------- DISCONNECT_PENDING
//
// A failure or an abrupt disconnect leads to DISCONNECTED from any state but UNCONNECTED.
#pragma once

#include <memory>
#include <optional>

#include "core/early_receives.hpp"
#include "core/ep.hpp"
#include "core/inline_payload.hpp"

namespace dapple::core {

class RcService final : public Service {
 public:
  RcService(Endpoint& endpoint, cm::QpType type)
      : endpoint_(endpoint),
        xrc_(type == cm::QpType::xrc),
        sources_(xrc_ ? xrc_sources_ : endpoint.fast_.sources) {}

  void disconnect(bool graceful);
  void break_connection() noexcept { finish(DAT_CONNECTION_EVENT_BROKEN); }
  [[nodiscard]] bool is_acceptor() const { return connection_ && !connection_->is_requester(); }
  // What the handshake agreed. The attributes keep what the consumer asked for.
  [[nodiscard]] std::optional<DAT_COUNT> reads_out() const { return reads_out_; }
  // Null once receives go to the queue pair.
  [[nodiscard]] EarlyReceives* early_receives() noexcept {
    return state() == DAT_EP_STATE_UNCONNECTED ? &early_receives_ : nullptr;
  }

  // In a request, the caller sets the opcode, flags, segments, cookie and any operands.
  DAT_RETURN post_send(device::Request& request) noexcept;
  DAT_RETURN post_xrc_send(device::Request& request, std::uint32_t queue_number) noexcept;
  DAT_RETURN post_write(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept;
  DAT_RETURN post_read(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept;
  DAT_RETURN post_atomic(device::Request& request, const DAT_RMR_TRIPLET* remote) noexcept;
  DAT_RETURN post_bind(device::Bind bind, std::uint32_t& key) noexcept;
  [[nodiscard]] DAT_RETURN check_request_state() const noexcept;

 private:
  [[nodiscard]] bool can_connect() const noexcept override {
    return state() == DAT_EP_STATE_UNCONNECTED;
  }
  std::unique_ptr<Connection> prepare(cm::Role role) override;
  void abandon() noexcept override;
  void begin(std::unique_ptr<Connection> connection) noexcept override;
  void on_established(Connection& connection, cm::Established established) noexcept override;
  void on_ended(Connection& connection, const cm::Ended& ended) noexcept override;
  [[nodiscard]] bool is_busy() const noexcept override { return connection_ != nullptr; }
  [[nodiscard]] std::uint32_t pending_receives() noexcept override;
  void clear_caches() noexcept override {
    read_buffers_.clear();
    xrc_sources_.clear();
  }
  void close() noexcept override;
  void on_down(bool orderly) noexcept override;
  void on_drained() noexcept override;

  [[nodiscard]] DAT_EP_STATE state() const noexcept { return endpoint_.state_; }
  [[nodiscard]] bool is_accepting() const { return state() == DAT_EP_STATE_COMPLETION_PENDING; }
  [[nodiscard]] bool is_draining() const { return state() == DAT_EP_STATE_DISCONNECT_PENDING; }
  [[nodiscard]] bool is_established() const { return endpoint_.connected() || is_draining(); }
  void set_state(DAT_EP_STATE state) noexcept { endpoint_.set_state(state); }
  [[nodiscard]] bool has_failed() noexcept;
  void start_draining() noexcept;
  void finish_after_accepts() noexcept;
  // The one way in which a connection, or the attempt at one, ends.
  void finish(DAT_EVENT_NUMBER number, bool with_private_data = false) noexcept;

  // A send or write gives `fallback`, for a short payload that is not registered.
  DAT_RETURN check_request(device::Request& request, Direction direction,
                           std::uint32_t max_segments, InlinePayload* fallback = nullptr) noexcept;

  Endpoint& endpoint_;
  const bool xrc_;
  // The fast path's cache stays empty on XRC: a hit there would post a send that names no queue.
  RegionCache xrc_sources_;
  RegionCache& sources_;
  RegionCache read_buffers_;
  EarlyReceives early_receives_;
  std::unique_ptr<Connection> connection_;
  // The connection has ended, but this event must follow an ESTABLISHED that is still to come.
  std::optional<DAT_EVENT_NUMBER> delayed_end_;
  bool drains_when_established_ = false;  // a graceful disconnect came during the accept
  std::optional<DAT_COUNT> reads_out_;
};

inline RcService* Endpoint::rc() const noexcept {
  return datagram_ ? nullptr : static_cast<RcService*>(service_.get());
}

// Makes a call on an endpoint out of one on its RC service. A UD endpoint is a bad handle to it.
template <typename Call>
auto on_rc(Call call) noexcept {
  return [call](Endpoint& endpoint) {
    return endpoint.is_datagram() ? bad_handle(Endpoint::kBadHandle) : call(*endpoint.rc());
  };
}

}  // namespace dapple::core
