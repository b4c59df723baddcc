// The extension calls for UD, apart from the single send.
#include <algorithm>
#include <cstring>
#include <span>

#include "core/ep_ud.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

using core::Endpoint;
using core::UdService;

core::UdService& ud_of(const Endpoint& endpoint) {
  require(endpoint.is_datagram(), endpoint.not_datagram());
  return *endpoint.ud();
}

core::AddressHandle& destination_of(const Endpoint& endpoint, const DAT_IB_ADDR_HANDLE* address) {
  core::AddressHandle* found = ud_of(endpoint).find_destination(&required(address, 2));
  if (found == nullptr) throw core::StatusError(bad_handle(DAT_INVALID_HANDLE2));
  return *found;
}

DAT_RETURN free_address(DAT_EP_HANDLE ep, va_list arguments) {
  const auto* address = va_arg(arguments, const DAT_IB_ADDR_HANDLE*);
  return call<Endpoint>("dat_ib_ud_ah_free", ep,
                        [&](Endpoint& endpoint) { destroy(destination_of(endpoint, address)); });
}

// Nothing of a UD handshake outlives its event.
DAT_RETURN free_handshake(DAT_EP_HANDLE ep) {
  return call<Endpoint>("dat_ib_ud_cm_free", ep, [](Endpoint& endpoint) {
    require(endpoint.is_datagram(), endpoint.not_datagram());
  });
}

DAT_RETURN export_address(DAT_EP_HANDLE ep, va_list arguments) {
  auto* address = va_arg(arguments, DAPPLE_UD_ADDRESS*);
  return call<Endpoint>("dapple_ud_export_address", ep, [&](Endpoint& endpoint) {
    required(address, 2) = ud_of(endpoint).export_address();
  });
}

DAT_RETURN import_address(DAT_EP_HANDLE ep, va_list arguments) {
  const auto* address = va_arg(arguments, const DAPPLE_UD_ADDRESS*);
  auto* handle = va_arg(arguments, DAT_IB_ADDR_HANDLE*);
  return call<Endpoint>("dapple_ud_import_address", ep, [&](Endpoint& endpoint) {
    DAT_IB_ADDR_HANDLE& result = required(handle, 3);
    result = ud_of(endpoint).import_address(required(address, 2));
  });
}

DAT_RETURN identify_peer(DAT_EP_HANDLE ep, va_list arguments) {
  const auto* address = va_arg(arguments, const DAT_IB_ADDR_HANDLE*);
  auto* id = va_arg(arguments, DAPPLE_UD_ID*);
  return call<Endpoint>("dapple_ud_peer_id", ep, [&](Endpoint& endpoint) {
    const cm::Gid node = destination_of(endpoint, address).device().node();
    std::copy(node.begin(), node.end(), required(id, 3).node);
    id->qpn = address->qpn;
  });
}

DAT_RETURN query_link(DAT_EP_HANDLE ep, va_list arguments) {
  auto* link = va_arg(arguments, DAPPLE_LINK*);
  return call<Endpoint>("dapple_ep_query_link", ep, [&](const Endpoint& endpoint) {
    required(link, 2) = {endpoint.link().kind, {}};
    endpoint.link().why.copy(link->why, sizeof link->why - 1);
  });
}

DAT_RETURN address_sender(DAT_EP_HANDLE ep, va_list arguments) {
  const auto* sender = va_arg(arguments, const DAPPLE_UD_ID*);
  auto* handle = va_arg(arguments, DAT_IB_ADDR_HANDLE*);
  return call<Endpoint>("dapple_ud_sender_address", ep, [&](Endpoint& endpoint) {
    DAT_IB_ADDR_HANDLE& result = required(handle, 3);
    result = ud_of(endpoint).sender_address(required(sender, 2));
  });
}

DAT_RETURN address_group(DAT_EP_HANDLE ep, va_list arguments) {
  const auto* group = va_arg(arguments, const DAT_SOCK_ADDR*);
  auto* handle = va_arg(arguments, DAT_IB_ADDR_HANDLE*);
  return call<Endpoint>("dapple_ud_group_address", ep, [&](Endpoint& endpoint) {
    DAT_IB_ADDR_HANDLE& result = required(handle, 3);
    result = ud_of(endpoint).group_address(required(group, 2));
  });
}

DAT_RETURN join_group(DAT_EP_HANDLE ep, va_list arguments) {
  const auto* group = va_arg(arguments, const DAT_SOCK_ADDR*);
  return call<Endpoint>("dapple_ud_join", ep,
                        [&](Endpoint& endpoint) { ud_of(endpoint).join(required(group, 2)); });
}

DAT_RETURN leave_group(DAT_EP_HANDLE ep, va_list arguments) {
  const auto* group = va_arg(arguments, const DAT_SOCK_ADDR*);
  return call<Endpoint>("dapple_ud_leave", ep,
                        [&](Endpoint& endpoint) { ud_of(endpoint).leave(required(group, 2)); });
}

DAT_RETURN query_drops(DAT_EP_HANDLE ep, va_list arguments) {
  auto* drops = va_arg(arguments, DAPPLE_UD_DROPS*);
  return call<Endpoint>("dapple_ud_query_drops", ep,
                        [&](Endpoint& endpoint) { required(drops, 2) = ud_of(endpoint).drops(); });
}

DAT_RETURN query_path(DAT_EP_HANDLE ep, va_list arguments) {
  const auto* address = va_arg(arguments, const DAT_IB_ADDR_HANDLE*);
  auto* bytes = va_arg(arguments, DAT_COUNT*);
  return call<Endpoint>("dapple_ud_path_payload", ep, [&](Endpoint& endpoint) {
    DAT_COUNT& result = required(bytes, 3);
    result =
        static_cast<DAT_COUNT>(ud_of(endpoint).path_payload(destination_of(endpoint, address)));
  });
}

// A reply that has to make an address handle is a set-up call too.
DAT_RETURN send_all(std::string_view name, DAT_EP_HANDLE ep, std::span<const DAPPLE_UD_SEND> sends,
                    std::size_t& posted) noexcept {
  DAT_RETURN status = fast_call<Endpoint>(ep, [&](Endpoint& endpoint) {
    return endpoint.is_datagram() ? endpoint.ud()->post_sends(sends, posted)
                                  : endpoint.not_datagram();
  });
  if (status != UdService::kReplyUnprepared) return status;
  const DAT_RETURN prepared = call<Endpoint>(name, ep, [&](Endpoint& endpoint) {
    while (status == UdService::kReplyUnprepared) {
      ud_of(endpoint).prepare_reply(*sends[posted].sender);
      status = endpoint.ud()->post_sends(sends, posted);
    }
  });
  return prepared == kSuccess ? status : prepared;
}

DAT_RETURN post_reply(DAT_EP_HANDLE ep, va_list arguments) noexcept {
  DAPPLE_UD_SEND send{};
  send.count = va_arg(arguments, DAT_COUNT);
  send.segments = va_arg(arguments, const DAT_LMR_TRIPLET*);
  send.sender = va_arg(arguments, const DAPPLE_UD_ID*);
  send.cookie = va_arg(arguments, DAT_DTO_COOKIE);
  const auto flags = va_arg(arguments, DAT_UINT32);
  std::memcpy(&send.flags, &flags, sizeof flags);  // it may be out of the enum's range
  std::size_t posted = 0;
  return send_all("dapple_ud_post_reply", ep, {&send, 1}, posted);
}

// Checks the arguments that both batches have, and gives `post` the list and the count to add to.
template <typename Item, typename Post>
DAT_RETURN post_list(va_list arguments, Post post) noexcept {
  const auto* items = va_arg(arguments, const Item*);
  const auto count = va_arg(arguments, DAT_COUNT);
  auto* result = va_arg(arguments, DAT_COUNT*);
  store_if_wanted(result, 0);
  if (count < 0) return bad_argument(3);
  if (items == nullptr && count != 0) return bad_argument(2);
  std::size_t posted = 0;
  const DAT_RETURN status = post(std::span(items, static_cast<std::size_t>(count)), posted);
  store_if_wanted(result, static_cast<DAT_COUNT>(posted));
  return status;
}

DAT_RETURN post_sends(DAT_EP_HANDLE ep, va_list arguments) noexcept {
  return post_list<DAPPLE_UD_SEND>(arguments, [ep](auto sends, std::size_t& posted) {
    return send_all("dapple_ud_post_sends", ep, sends, posted);
  });
}

DAT_RETURN post_receives(DAT_EP_HANDLE ep, va_list arguments) noexcept {
  return post_list<DAPPLE_UD_RECV>(arguments, [ep](auto receives, std::size_t& posted) {
    return fast_call<Endpoint>(ep, [&](Endpoint& endpoint) {
      if (!endpoint.is_datagram()) return endpoint.not_datagram();
      core::FastPath& path = *slot_of(ep).fast_path;
      for (const DAPPLE_UD_RECV& receive : receives) {
        DAT_RETURN status = kSuccess;
        std::uint64_t length = 0;
        if (receive.count == 1 && receive.segments != nullptr &&
            path.receive_buffers.covers(*receive.segments, length)) {
          status = path.queue_pair->post_receive_fast(static_cast<std::uint32_t>(length),
                                                      *receive.segments, receive.cookie.as_64);
          if (status == kSuccess) path.count(DCNT_EP_POST_RECV, length);
        } else {
          status = endpoint.post_receive(
              receive.segments, static_cast<std::uint32_t>(receive.count), receive.cookie.as_64);
        }
        if (status != kSuccess) return status;
        ++posted;
      }
      return kSuccess;
    });
  });
}

}  // namespace

DAT_RETURN datagram_extension(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments) {
  switch (op) {
    case DAT_IB_UD_AH_FREE_OP: return free_address(handle, arguments);
    case DAT_IB_UD_CM_FREE_OP: return free_handshake(handle);
    case DAPPLE_UD_EXPORT_ADDRESS_OP: return export_address(handle, arguments);
    case DAPPLE_UD_IMPORT_ADDRESS_OP: return import_address(handle, arguments);
    case DAPPLE_UD_PEER_ID_OP: return identify_peer(handle, arguments);
    case DAPPLE_UD_POST_REPLY_OP: return post_reply(handle, arguments);
    case DAPPLE_UD_SENDER_ADDRESS_OP: return address_sender(handle, arguments);
    case DAPPLE_UD_JOIN_OP: return join_group(handle, arguments);
    case DAPPLE_UD_LEAVE_OP: return leave_group(handle, arguments);
    case DAPPLE_UD_GROUP_ADDRESS_OP: return address_group(handle, arguments);
    case DAPPLE_UD_POST_SENDS_OP: return post_sends(handle, arguments);
    case DAPPLE_UD_POST_RECVS_OP: return post_receives(handle, arguments);
    case DAPPLE_EVD_DEQUEUE_MANY_OP: return evd_dequeue_many(handle, arguments);
    case DAPPLE_UD_QUERY_DROPS_OP: return query_drops(handle, arguments);
    case DAPPLE_UD_PATH_PAYLOAD_OP: return query_path(handle, arguments);
    default: return kUnsupported;  // the collectives too
  }
}

}  // namespace dapple::api
