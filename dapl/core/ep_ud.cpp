#include "core/ep_ud.hpp"

#include "base/diagnostic.hpp"
#include "base/log.hpp"
#include "core/ia.hpp"
#include "core/inline_payload.hpp"

namespace dapple::core {
namespace {

cm::Ended local_error_of(cm::ConnectionId handshake) {
  return {.connection = handshake, .reason = cm::Ending::local_error, .private_data = {}};
}

device::SenderId to_sender_id(const DAPPLE_UD_ID& id) { return {std::to_array(id.node), id.qpn}; }

Address checked_group(const DAT_SOCK_ADDR& given) {
  const bool is_ip = given.sa_family == AF_INET || given.sa_family == AF_INET6;
  Address group;
  group.any.sa_family = given.sa_family;
  if (is_ip) group = copy_ip_address(&given);
  if (!is_multicast(group)) {
    throw Error(
        failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_MALFORMED),
        dapple::to_string(group) + " is not a multicast address, in 224.0.0.0/4 or ff00::/8");
  }
  return group.port() == 0 ? group.with_port(DAPPLE_UD_GROUP_PORT) : group;
}

}  // namespace

UdService::UdService(Endpoint& endpoint)
    : endpoint_(endpoint), mtu_(endpoint.adapter().limits().mtu) {}

std::unique_ptr<Connection> UdService::prepare(cm::Role role) {
  return std::make_unique<Connection>(endpoint_, *this, role, 1);
}

void UdService::begin(std::unique_ptr<Connection> handshake) noexcept {
  last_handshake_ = handshake->id();
  handshakes_.push_back(*handshake.release());
}

void UdService::cancel(cm::ConnectionId handshake) noexcept {
  handshakes_.remove_and_dispose_if([&](const Connection& each) { return each.id() == handshake; },
                                    std::default_delete<Connection>());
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
    on_ended(handshake, local_error_of(established.connection));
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
  extension.context.as_64 = static_cast<std::uint64_t>(ended.connection);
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
  while (!handshakes_.empty()) {
    on_ended(handshakes_.front(), local_error_of(handshakes_.front().id()));
  }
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
  return keep(queue_pair().create_address_handle(peer.info, peer.adapter), peer.info.qpn,
              peer.adapter);
}

DAT_IB_ADDR_HANDLE UdService::keep(std::unique_ptr<cm::AddressHandle> handle, std::uint32_t qpn,
                                   const Address& address) {
  ProtectionZone& zone = *endpoint_.setup_.zone;
  return zone.address_handles()
      .make<AddressHandle>(zone, std::move(handle), nullptr)
      .describe(qpn, address);
}

DAT_IB_ADDR_HANDLE UdService::sender_address(const DAPPLE_UD_ID& sender) {
  device::FoundAddress found = queue_pair().address_of_sender(to_sender_id(sender));
  return keep(std::move(found.handle), sender.qpn, found.address);
}

void UdService::prepare_reply(const DAPPLE_UD_ID& sender) {
  const device::SenderId id = to_sender_id(sender);
  if (replies_.find(id) != nullptr) return;
  try {
    replies_.add(id, queue_pair().address_of_sender(id).handle);
  } catch (const Error& error) {
    // Strangers can cause this as often as they like, so only the first gets a line in the log.
    if (!std::exchange(reply_failed_, true)) throw;
    note_cause(error.what());
    throw StatusError(error.code());
  }
}

DAT_IB_ADDR_HANDLE UdService::group_address(const DAT_SOCK_ADDR& group) {
  const Address checked = checked_group(group);
  return keep(queue_pair().address_of_group(checked), device::kGroupQpn, checked);
}

void UdService::join(const DAT_SOCK_ADDR& group) { queue_pair().join(checked_group(group)); }

void UdService::leave(const DAT_SOCK_ADDR& group) { queue_pair().leave(checked_group(group)); }

std::uint32_t UdService::path_payload(const AddressHandle& destination) const {
  return std::min(queue_pair().path_payload(destination.device()), mtu_);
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

DAT_RETURN UdService::check(device::Request& request, InlinePayload& payload) noexcept {
  if ((request.flags & ~kAllCompletionFlags) != 0) return bad_argument(6);
  if (request.segment_count > endpoint_.setup_.max_send_segments()) return bad_argument(2);
  std::uint64_t length = 0;
  if (request.segment_count != 1 || request.segments == nullptr ||
      !sources_.covers(*request.segments, length)) {
    const DAT_RETURN status = endpoint_.adapter().memory().check(
        endpoint_, *endpoint_.zone(), request.segments, request.segment_count, Direction::read,
        &sources_, length);
    if (status != kSuccess) {
      if (!payload.take(request, endpoint_.adapter().limits().max_inject)) return status;
      length = request.length;
    }
  }
  if (length > mtu_) return failure(DAT_LENGTH_ERROR);
  request.length = static_cast<std::uint32_t>(length);
  return kSuccess;
}

DAT_RETURN UdService::check_and_send(device::Request& request,
                                     const DAT_IB_ADDR_HANDLE* address) noexcept {
  InlinePayload payload;
  DAT_RETURN status = set_destination(request, address);
  if (status == kSuccess) status = check(request, payload);
  return status == kSuccess ? endpoint_.submit(request, DCNT_EP_POST_SEND_UD) : status;
}

DAT_RETURN UdService::describe(const DAPPLE_UD_SEND& send, device::Request& request,
                               InlinePayload& payload) noexcept {
  request = {};
  request.opcode =
      send.immediate == nullptr ? device::Opcode::send : device::Opcode::send_immediate;
  request.flags = bits(send.flags);
  request.segments = send.segments;
  request.segment_count = static_cast<std::uint32_t>(send.count);
  request.cookie = send.cookie.as_64;
  if (send.immediate != nullptr) request.immediate = *send.immediate;
  if (send.ah != nullptr || send.sender == nullptr) {
    const DAT_RETURN status = set_destination(request, send.ah);
    if (status != kSuccess) return status;
  } else {
    const device::SenderId sender = to_sender_id(*send.sender);
    request.destination = replies_.find(sender);
    request.remote_key = sender.qpn;
    if (request.destination == nullptr) {
      const auto& own = endpoint_.queue_pair_;
      if (!own || !own->answers_without_handle(sender)) return kReplyUnprepared;
      device::set_addressee(request, sender);
    }
  }
  return check(request, payload);
}

DAT_RETURN UdService::post_sends(std::span<const DAPPLE_UD_SEND> sends,
                                 std::size_t& posted) noexcept {
  std::array<device::Request, 64> requests;
  InlinePayload payload;
  DAT_RETURN status = kSuccess;
  while (status == kSuccess && posted < sends.size()) {
    std::size_t ready = 0;
    while (ready < requests.size() && posted + ready < sends.size()) {
      status = describe(sends[posted + ready], requests[ready], payload);
      // There is room for one unregistered payload, so it ends its batch.
      if (status != kSuccess || (requests[ready++].flags & device::kInlineFlag) != 0) break;
    }
    if (ready == 0) break;
    std::size_t taken = 0;
    const DAT_RETURN outcome = endpoint_.queue_pair_->post_batch({requests.data(), ready}, taken);
    for (std::size_t i = 0; i < taken; ++i) {
      endpoint_.fast_.count(DCNT_EP_POST_SEND_UD, requests[i].length);
    }
    posted += taken;
    if (outcome != kSuccess) return outcome;
  }
  return status;
}

}  // namespace dapple::core
