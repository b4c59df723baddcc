#include "core/ep_ud.hpp"

#include "base/log.hpp"
#include "core/ia.hpp"
#include "core/inline_payload.hpp"

namespace dapple::core {
namespace {

constexpr cm::Ended kLocalError{.reason = cm::Ending::local_error, .private_data = {}};

}  // namespace

UdService::UdService(Endpoint& endpoint)
    : endpoint_(endpoint), mtu_(endpoint.adapter().limits().mtu) {}

std::unique_ptr<Connection> UdService::prepare(cm::Role role) {
  return std::make_unique<Connection>(endpoint_, *this, role, 1);
}

void UdService::begin(std::unique_ptr<Connection> handshake) noexcept {
  handshakes_.push_back(*handshake.release());
}

void UdService::on_established(Connection& handshake, cm::Established established) noexcept {
  handshake.note_success(endpoint_.adapter(), established);
  if (handshake.is_requester()) endpoint_.local_qualifier_ = established.local_port;
  handshake.detach();
  DAT_IB_EXTENSION_EVENT_DATA extension{};
  try {
    ProtectionZone& zone = *endpoint_.setup_.zone;
    const auto& address = zone.address_handles().make<AddressHandle>(
        zone, std::move(established.address_handle), handshake.private_data());
    extension.remote_ah =
        address.describe(established.path.remote.qpn, established.path.remote_address);
  } catch (const std::exception& error) {
    log(Topic::error, "making the address handle of a UD peer: ", error.what());
    on_ended(handshake, kLocalError);
    return;
  }
  const std::unique_ptr<Connection> finished(&handshake);
  extension.type = handshake.is_requester() ? DAT_IB_UD_REMOTE_AH : DAT_IB_UD_PASSIVE_REMOTE_AH;
  extension.context.as_64 = static_cast<std::uint64_t>(established.connection);
  endpoint_.adapter().count(DCNT_IA_CM_AH_RESOLVED);
  if (endpoint_.state_ == DAT_EP_STATE_UNCONNECTED) endpoint_.set_state(DAT_EP_STATE_CONNECTED);
  endpoint_.post_connection_event(handshake, event_number(DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED),
                                  true, extension);
}

void UdService::on_ended(Connection& handshake, const cm::Ended& ended) noexcept {
  const std::unique_ptr<Connection> finished(&handshake);
  handshake.note_failure(endpoint_.adapter(), ended);
  // As in stock, a failure to reach the peer has the same event as on RC.
  DAT_EVENT_NUMBER number = handshake.failure_event(ended.reason);
  DAT_IB_EXTENSION_EVENT_DATA extension{};
  extension.type = DAT_IB_UD_CONNECT_ERROR;
  extension.status = DAT_IB_OP_ERR;
  if (ended.reason == cm::Ending::peer_rejected ||
      (ended.reason == cm::Ending::refused && ended.answered)) {
    number = event_number(DAT_IB_UD_CONNECTION_REJECT_EVENT);
    extension.type = DAT_IB_UD_CONNECT_REJECT;
  } else if (ended.reason == cm::Ending::local_error || !handshake.is_requester()) {
    number = event_number(DAT_IB_UD_CONNECTION_ERROR_EVENT);
  }
  endpoint_.post_connection_event(handshake, number, true, extension);
}

void UdService::on_down(bool /*orderly*/) noexcept {
  if (endpoint_.state_ == DAT_EP_STATE_DISCONNECTED) return;
  endpoint_.set_state(DAT_EP_STATE_DISCONNECTED);
  while (!handshakes_.empty()) on_ended(handshakes_.front(), kLocalError);
  endpoint_.adapter().post_async(DAT_ASYNC_ERROR_EP_BROKEN, endpoint_.handle(), DAT_EP_OTHER_ERROR);
}

void UdService::drop_handshakes() noexcept {
  handshakes_.clear_and_dispose(std::default_delete<Connection>());
}

// The queue pair is not shut down, since datagrams that were posted must still leave.
void UdService::close() noexcept {
  drop_handshakes();
  endpoint_.set_state(DAT_EP_STATE_DISCONNECTED);
}

std::uint32_t UdService::pending_receives() noexcept {
  return endpoint_.queue_pair_ ? endpoint_.queue_pair_->pending_receives() : 0;
}

device::QueuePair& UdService::queue_pair() const {
  require(endpoint_.queue_pair_ != nullptr, bad_state(DAT_INVALID_STATE_EP_PZ));
  return *endpoint_.queue_pair_;
}

DAPPLE_UD_ADDRESS UdService::export_address() const {
  return encode_address({queue_pair().info(), endpoint_.adapter().limits().address});
}

DAT_IB_ADDR_HANDLE UdService::import_address(const DAPPLE_UD_ADDRESS& encoded) {
  const cm::DeviceKind own_kind = queue_pair().info().kind;
  DatagramAddress peer = decode_address(encoded);
  if (peer.info.kind != own_kind) {
    throw Error(failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED),
                "of this adapter and that at " + dapple::to_string(peer.adapter) +
                    ", one is soft and the other is not; open the same kind of device on both");
  }
  // A link-local address means nothing without our own interface.
  const Address& own = endpoint_.adapter().limits().address;
  if (peer.adapter.family() == AF_INET6 && own.family() == AF_INET6) {
    peer.adapter.v6.sin6_scope_id = own.v6.sin6_scope_id;
  }
  ProtectionZone& zone = *endpoint_.setup_.zone;
  const auto& address = zone.address_handles().make<AddressHandle>(
      zone, queue_pair().create_address_handle(peer.info, peer.adapter), nullptr);
  return address.describe(peer.info.qpn, peer.adapter);
}

AddressHandle* UdService::find_destination(const DAT_IB_ADDR_HANDLE* address) const noexcept {
  auto* found = address == nullptr ? nullptr : endpoint_.find<AddressHandle>(address->ah);
  return found != nullptr && found->zone() == endpoint_.zone() ? found : nullptr;
}

DAT_RETURN UdService::set_destination(device::Request& request,
                                      const DAT_IB_ADDR_HANDLE* address) noexcept {
  if (address == nullptr) return bad_argument(4);
  const AddressHandle* destination = find_destination(address);
  if (destination == nullptr) return bad_handle(DAT_INVALID_HANDLE4);
  last_destination_ = destination->handle();
  request.destination = &destination->device();
  request.remote_key = address->qpn;
  return kSuccess;
}

DAT_RETURN UdService::check_and_send(device::Request& request,
                                     const DAT_IB_ADDR_HANDLE* address) noexcept {
  DAT_RETURN status = set_destination(request, address);
  if (status != kSuccess) return status;
  if ((request.flags & ~kAllCompletionFlags) != 0) return bad_argument(6);
  if (request.segment_count > endpoint_.setup_.max_send_segments()) return bad_argument(2);
  std::uint64_t length = 0;
  status =
      endpoint_.adapter().memory().check(endpoint_, *endpoint_.zone(), request.segments,
                                         request.segment_count, Direction::read, &sources_, length);
  InlinePayload payload;
  if (status != kSuccess) {
    if (!payload.take(request, endpoint_.adapter().limits().max_inject)) return status;
    length = request.length;
  }
  if (length > mtu_) return failure(DAT_LENGTH_ERROR);
  request.length = static_cast<std::uint32_t>(length);
  return endpoint_.submit(request, DCNT_EP_POST_SEND_UD);
}

}  // namespace dapple::core
