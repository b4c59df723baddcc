// How an endpoint connects, accepts and disconnects, and meets UD peers.
#include <system_error>

#include "base/log.hpp"
#include "core/adapter.hpp"
#include "core/address_handle.hpp"
#include "core/endpoint.hpp"
#include "core/service_point.hpp"

namespace dapple::core {
namespace {

DAT_EVENT_NUMBER failure_event(cm::Role role, cm::Ending reason) {
  if (role == cm::Role::acceptor) return DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR;
  switch (reason) {
    case cm::Ending::peer_rejected: return DAT_CONNECTION_EVENT_PEER_REJECTED;
    case cm::Ending::unreachable: return DAT_CONNECTION_EVENT_UNREACHABLE;
    case cm::Ending::timed_out: return DAT_CONNECTION_EVENT_TIMED_OUT;
    default: return DAT_CONNECTION_EVENT_NON_PEER_REJECTED;
  }
}

DAT_IA_COUNTERS failure_counter(cm::Ending reason) {
  switch (reason) {
    case cm::Ending::peer_rejected: return DCNT_IA_CM_USER_REJ_RX;
    case cm::Ending::refused: return DCNT_IA_CM_ERR_REFUSED;
    case cm::Ending::timed_out: return DCNT_IA_CM_ERR_TIMEOUT;
    default: return DCNT_IA_CM_ERR;
  }
}

cm::Ended ending(cm::Ending reason) { return {.reason = reason, .private_data = {}}; }

}  // namespace

// An RC connection has an event at each end of its life, and with an SRQ an asynchronous one.
Connection::Connection(Endpoint& endpoint, cm::Role role)
    : CmId(endpoint.adapter().cm_router()),
      endpoint_(endpoint),
      role_(role),
      spare_(endpoint.is_datagram()               ? 1
             : endpoint.shared_queue() == nullptr ? 2
                                                  : 3) {}

void Connection::on_established(cm::Established established) noexcept {
  endpoint_.on_established(*this, std::move(established));
}

void Connection::on_ended(const cm::Ended& ended) noexcept { endpoint_.on_ended(*this, ended); }

std::unique_ptr<Connection> Endpoint::prepare_connection(cm::Role role) {
  require(zone() != nullptr, bad_state(DAT_INVALID_STATE_EP_PZ));
  require(setup_.events.handle() != nullptr, bad_state(DAT_INVALID_STATE_EP_EVD_CONNECT));
  auto connection = std::make_unique<Connection>(*this, role);
  if (datagram_) return connection;
  if (!queue_pair_) queue_pair_ = make_queue_pair(setup_);
  try {
    queue_pair_->to_init();
    hand_over_receives();
  } catch (const std::exception&) {
    abandon_preparation();
    throw;
  }
  return connection;
}

// The receives are still held, and the next attempt gives them to a new queue pair.
void Endpoint::abandon_preparation() noexcept {
  if (!datagram_) queue_pair_.reset();
}

void Endpoint::begin(std::unique_ptr<Connection> connection) noexcept {
  ++fast_.counters[DCNT_EP_CONNECT];
  const bool requester = connection->role_ == cm::Role::requester;
  adapter().count(requester ? DCNT_IA_CM_REQ_TX : DCNT_IA_CM_REP_TX);
  connections_.push_back(*connection.release());
  if (datagram_) return;
  held_receives_ = decltype(held_receives_)();
  held_segments_ = decltype(held_segments_)();
  set_phase(requester ? Phase::connecting : Phase::accepting);
}

void Endpoint::connect(const Address& peer, cm::Service service, DAT_TIMEOUT timeout,
                       cm::PrivateData private_data) {
  require_free();
  std::optional<std::chrono::microseconds> limit;
  if (timeout != DAT_TIMEOUT_INFINITE) limit.emplace(timeout);
  auto connection = prepare_connection(cm::Role::requester);
  try {
    connection->attach(
        adapter().cm_router().manager().connect(*queue_pair_, peer, service, private_data, limit));
  } catch (const std::exception&) {
    abandon_preparation();
    throw;
  }
  remote_address_ = peer;
  remote_service_ = service;
  begin(std::move(connection));
}

void Endpoint::connect_like(const Endpoint& model, DAT_TIMEOUT timeout,
                            cm::PrivateData private_data) {
  require(model.connected(), model.wrong_state());
  if (!model.connections_.empty() && model.connections_.front().role_ == cm::Role::acceptor) {
    throw Error(bad_argument(2), "the endpoint accepted its connection with " +
                                     dapple::to_string(model.remote_address_) +
                                     ", so it knows no qualifier there to connect to");
  }
  connect(model.remote_address_, model.remote_service_, timeout, private_data);
}

void Endpoint::accept(ConnectionRequest& request, cm::PrivateData private_data) {
  if (datagram_ != (request.type() == cm::QpType::ud)) {
    throw Error(bad_argument(2), "the request from " + dapple::to_string(request.remote_address()) +
                                     (datagram_ ? " is for RC, and the endpoint is UD"
                                                : " is for UD, and the endpoint is RC"));
  }
  require(phase_ != Phase::disconnected, wrong_state());
  auto connection = prepare_connection(cm::Role::acceptor);
  try {
    if (request.id() != cm::ConnectionId::none) {
      adapter().cm_router().manager().accept(request.id(), *queue_pair_, private_data);
    }
  } catch (const std::exception& error) {
    request.hang_up();
    const auto* cause = dynamic_cast<const std::system_error*>(&error);
    if (cause == nullptr || cause->code() != std::errc::not_connected) {
      abandon_preparation();
      throw;
    }
  }
  remote_address_ = request.remote_address();
  remote_service_ = {remote_address_.port(), true};
  local_qualifier_ = request.qualifier();
  Connection& accepted = *connection;
  accepted.take_over(request);
  begin(std::move(connection));
  if (accepted.id() == cm::ConnectionId::none)
    on_ended(accepted, ending(cm::Ending::accept_failed));
}

void Endpoint::on_established(Connection& connection, cm::Established established) noexcept {
  const bool requester = connection.role_ == cm::Role::requester;
  adapter().count(requester ? DCNT_IA_CM_ACTIVE_EST : DCNT_IA_CM_PASSIVE_EST);
  if (requester) local_qualifier_ = established.local_port;
  connection.private_data_->assign(established.private_data);
  if (datagram_) {
    on_datagram_peer(connection, std::move(established));
    return;
  }
  agreed_reads_out_ = established.path.read_depth_out;
  queue_pair_->on_established();
  set_phase(Phase::connected);
  announce(connection, DAT_CONNECTION_EVENT_ESTABLISHED, requester);
  if (early_end_) {
    finish(*early_end_);
  } else if (std::exchange(leaves_when_established_, false)) {
    start_draining();
  } else {
    check_watermarks();
  }
}

void Endpoint::on_datagram_peer(Connection& connection, cm::Established established) noexcept {
  connection.detach();
  DAT_IB_EXTENSION_EVENT_DATA extension{};
  try {
    const auto& address = setup_.zone->address_handles().make<AddressHandle>(
        *setup_.zone, std::move(established.address_handle), connection.private_data_);
    extension.remote_ah =
        address.describe(established.path.remote.qpn, established.path.remote_address);
  } catch (const std::exception& error) {
    log(Topic::error, "making the address handle of a UD peer: ", error.what());
    fail_handshake(connection, ending(cm::Ending::local_error));
    return;
  }
  extension.type =
      connection.role_ == cm::Role::requester ? DAT_IB_UD_REMOTE_AH : DAT_IB_UD_PASSIVE_REMOTE_AH;
  extension.context.as_64 = static_cast<std::uint64_t>(established.connection);
  adapter().count(DCNT_IA_CM_AH_RESOLVED);
  if (phase_ == Phase::unconnected) set_phase(Phase::connected);
  announce(connection, event_number(DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED), true, extension);
  delete &connection;
}

void Endpoint::on_ended(Connection& connection, const cm::Ended& ended) noexcept {
  if (datagram_ || phase_ == Phase::connecting || phase_ == Phase::accepting) {
    fail_handshake(connection, ended);
  } else if (ended.reason == cm::Ending::disconnected) {
    adapter().count(DCNT_IA_CM_DREQ_RX);
    finish(DAT_CONNECTION_EVENT_DISCONNECTED);
  } else {
    finish(DAT_CONNECTION_EVENT_BROKEN);
  }
}

void Endpoint::fail_handshake(Connection& connection, const cm::Ended& ended) noexcept {
  adapter().count(failure_counter(ended.reason));
  connection.private_data_->assign(ended.private_data);
  DAT_EVENT_NUMBER number = failure_event(connection.role_, ended.reason);
  if (!datagram_) {
    finish(number, true);
    return;
  }
  // As in stock, a failure to reach the peer has the same event as on RC.
  DAT_IB_EXTENSION_EVENT_DATA extension{};
  extension.type = DAT_IB_UD_CONNECT_ERROR;
  extension.status = DAT_IB_OP_ERR;
  if (ended.reason == cm::Ending::peer_rejected ||
      (ended.reason == cm::Ending::refused && ended.answered)) {
    number = event_number(DAT_IB_UD_CONNECTION_REJECT_EVENT);
    extension.type = DAT_IB_UD_CONNECT_REJECT;
  } else if (ended.reason == cm::Ending::local_error || connection.role_ == cm::Role::acceptor) {
    number = event_number(DAT_IB_UD_CONNECTION_ERROR_EVENT);
  }
  announce(connection, number, true, extension);
  delete &connection;
}

void Endpoint::disconnect(bool graceful) {
  if (datagram_ || phase_ == Phase::disconnected) return;
  require(phase_ != Phase::unconnected, wrong_state());
  if (graceful && phase_ == Phase::draining) return;
  if (phase_ != Phase::draining) adapter().count(DCNT_IA_CM_DREQ_TX);
  if (graceful && connected()) {
    start_draining();
  } else if (graceful && phase_ == Phase::accepting && pending_requests() != 0) {
    leaves_when_established_ = true;
  } else {
    finish(DAT_CONNECTION_EVENT_DISCONNECTED);
  }
}

void Endpoint::start_draining() noexcept {
  set_phase(Phase::draining);
  queue_pair_->drain();
}

void Endpoint::on_drained() noexcept {
  if (phase_ == Phase::draining) finish(DAT_CONNECTION_EVENT_DISCONNECTED);
}

void Endpoint::on_down(bool orderly) noexcept {
  if (phase_ == Phase::disconnected) return;
  const DAT_EVENT_NUMBER number =
      orderly ? DAT_CONNECTION_EVENT_DISCONNECTED : DAT_CONNECTION_EVENT_BROKEN;
  if (datagram_) {
    set_phase(Phase::disconnected);
    while (!connections_.empty()) {
      fail_handshake(connections_.front(), ending(cm::Ending::local_error));
    }
    adapter().post_async(DAT_ASYNC_ERROR_EP_BROKEN, handle(), DAT_EP_OTHER_ERROR);
  } else if (phase_ == Phase::accepting) {
    // The peer may have connected, sent and left before the manager read its ready message.
    early_end_ = number;
  } else if (phase_ == Phase::connecting) {
    finish(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
  } else if (phase_ == Phase::unconnected) {
    fail_held_receives(0);
  } else if (orderly) {
    adapter().count(DCNT_IA_CM_DREQ_RX);
    finish_in_order();
  } else {
    finish(number);
  }
}

// The manager may not run inside a device's call, so the thread does it, unless an agent has it.
void Endpoint::finish_in_order() noexcept {
  early_end_ = DAT_CONNECTION_EVENT_DISCONNECTED;
  const auto catch_up = [](Endpoint& self) {
    self.adapter().cm_router().manager().catch_up();
    if (self.early_end_ && self.phase_ != Phase::accepting) self.finish(*self.early_end_);
  };
  if (!adapter().cm_router().has_accepts() || adapter().progress().is_in_agent() ||
      !adapter().progress().defer_on<Endpoint>(handle(), catch_up)) {
    finish(*early_end_);
  }
}

void Endpoint::finish(DAT_EVENT_NUMBER number, bool with_private_data) noexcept {
  const std::unique_ptr<Connection> connection(&connections_.front());
  const bool was_established = connected() || phase_ == Phase::draining;
  set_phase(Phase::disconnected);
  early_end_.reset();
  leaves_when_established_ = false;
  connection->hang_up();
  queue_pair_->shut_down();
  announce(*connection, number, with_private_data);
  if (!was_established) return;
  ++fast_.counters[DCNT_EP_DISCONNECT];
  // This tells the consumer that the endpoint holds no more of the SRQ's buffers.
  if (setup_.shared_queue) {
    adapter().post_async(DAT_ASYNC_ERROR_EP_BROKEN, handle(), DAT_EP_OTHER_ERROR,
                         &connection->spare_);
  }
}

void Endpoint::announce(Connection& connection, DAT_EVENT_NUMBER number, bool with_private_data,
                        const DAT_IB_EXTENSION_EVENT_DATA& extension) noexcept {
  private_data_ = connection.private_data_;
  QueuedEvent notice;
  notice.private_data = private_data_;
  notice.event.event_number = number;
  notice.event.event_data.connect_event_data = {
      handle(), with_private_data ? private_data_->size : 0, private_data_->bytes.data()};
  set_extension(notice.event, extension);
  setup_.events.post(adapter(), notice, &connection.spare_);
}

void Endpoint::drop_connections() noexcept {
  connections_.clear_and_dispose(std::default_delete<Connection>());
}

DAPPLE_UD_ADDRESS Endpoint::export_address() const {
  require(datagram_, not_datagram());
  require(queue_pair_ != nullptr, bad_state(DAT_INVALID_STATE_EP_PZ));
  return encode_address({queue_pair_->info(), adapter().limits().address});
}

DAT_IB_ADDR_HANDLE Endpoint::import_address(const DAPPLE_UD_ADDRESS& encoded) {
  require(datagram_, not_datagram());
  require(queue_pair_ != nullptr, bad_state(DAT_INVALID_STATE_EP_PZ));
  DatagramAddress peer = decode_address(encoded);
  if (peer.info.kind != queue_pair_->info().kind) {
    throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED),
                "of this adapter and that at " + dapple::to_string(peer.adapter) +
                    ", one is soft and the other is not; open the same kind of device on both");
  }
  // A link-local address means nothing without our own interface.
  const Address& own = adapter().limits().address;
  if (peer.adapter.family() == AF_INET6 && own.family() == AF_INET6) {
    peer.adapter.v6.sin6_scope_id = own.v6.sin6_scope_id;
  }
  const auto& address = setup_.zone->address_handles().make<AddressHandle>(
      *setup_.zone, queue_pair_->create_address_handle(peer.info, peer.adapter), nullptr);
  return address.describe(peer.info.qpn, peer.adapter);
}

}  // namespace dapple::core
