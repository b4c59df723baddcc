#include "net/endpoint.hpp"

#include <dapple/xrc.h>

#include <algorithm>
#include <stdexcept>

#include "cli/text.hpp"

namespace dapple::tool {
namespace {

constexpr DAT_COUNT kRequestBacklog = 128;
constexpr DAT_COUNT kConnectionEvents = 8;

std::string connection_failure_text(int event_number) {
  switch (event_number) {
    case DAT_CONNECTION_EVENT_PEER_REJECTED:
    case DAT_IB_UD_CONNECTION_REJECT_EVENT: return "the peer rejected the request";
    case DAT_CONNECTION_EVENT_NON_PEER_REJECTED:
    case DAT_IB_UD_CONNECTION_ERROR_EVENT: return "the connection was refused";
    case DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR: return "the peer did not finish connecting";
    case DAT_CONNECTION_EVENT_TIMED_OUT: return "the peer did not answer in time";
    case DAT_CONNECTION_EVENT_UNREACHABLE: return "the peer is unreachable";
    case DAT_CONNECTION_EVENT_DISCONNECTED:
    case DAT_CONNECTION_EVENT_BROKEN: return "the connection broke";
    default: return concat("unexpected event 0x", std::hex, event_number);
  }
}

}  // namespace

std::optional<DAT_EVENT> wait_for_event(DAT_EVD_HANDLE evd, Seconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  do {
    const double microseconds = std::clamp(timeout.count() * 1e6, 1.0, DAT_TIMEOUT_INFINITE - 1.0);
    DAT_EVENT event;
    DAT_COUNT more = 0;
    const DAT_RETURN status =
        dat_evd_wait(evd, static_cast<DAT_TIMEOUT>(microseconds), 1, &event, &more);
    if (!detail::may_wait_again(status)) {
      check(status, "wait for an event");
      return event;
    }
    timeout = deadline - std::chrono::steady_clock::now();
  } while (timeout.count() > 0);
  return std::nullopt;
}

Listener::Listener(const Device& adapter, DAT_CONN_QUAL qualifier)
    : evd_(adapter.create_evd(kRequestBacklog, DAT_EVD_CR_FLAG)), qualifier_(qualifier) {
  try {
    service_point_ = adapter.listen(qualifier_, evd_.get());
  } catch (const detail::Failure& failure) {
    if (failure.code() != detail::errc::address_in_use) throw;
    throw std::runtime_error(concat("cannot listen on ", address_of(adapter).text(),
                                    ": the port is in use; choose another with --port"));
  }
}

std::optional<Request> Listener::next(Seconds timeout) const {
  const auto event = wait_for_event(evd_.get(), timeout);
  if (!event) return std::nullopt;
  DAT_CR_HANDLE handle = event->event_data.cr_arrival_event_data.cr_handle;
  DAT_CR_PARAM parameters{};
  check(dat_cr_query(handle, DAT_CR_FIELD_ALL, &parameters), "read a connection request");
  Request request{handle, event->event_number != DAT_CONNECTION_REQUEST_EVENT,
                  Address(parameters.remote_ia_address_ptr), ""};
  if (parameters.private_data_size > 0) {
    request.private_data.assign(static_cast<const char*>(parameters.private_data),
                                static_cast<std::size_t>(parameters.private_data_size));
  }
  return request;
}

Endpoint::Endpoint(const Device& adapter, const Shape& shape)
    : datagram_(shape.datagram),
      names_link_(!datagram_ && adapter.announces(DAPPLE_ATTR_LINK_QUERY)),
      completions_(adapter.create_evd(static_cast<DAT_COUNT>(shape.requests + shape.receives),
                                      DAT_EVD_DTO_FLAG)),
      connection_events_(adapter.create_evd(kConnectionEvents, DAT_EVD_CONNECTION_FLAG)) {
  DAT_EP_ATTR attributes = adapter.endpoint_attributes(static_cast<DAT_COUNT>(shape.requests));
  attributes.max_recv_dtos = static_cast<DAT_COUNT>(shape.receives);
  attributes.max_message_size = attributes.max_rdma_size = shape.message_size;
  if (datagram_) attributes.service_type = static_cast<DAT_SERVICE_TYPE>(DAT_IB_SERVICE_TYPE_UD);
  attributes.max_recv_iov = attributes.max_request_iov = attributes.max_rdma_read_iov =
      attributes.max_rdma_write_iov = static_cast<DAT_COUNT>(shape.segments);
  DAT_EP_HANDLE made = nullptr;
  if (shape.xrc_domain != nullptr) {
    check(dapple_xrc_ep_create(shape.xrc_domain, completions(), connection_events_.get(),
                               &attributes, &made),
          "create an XRC endpoint");
  } else if (shape.shared_queue != nullptr) {
    check(dat_ep_create_with_srq(adapter.ia(), adapter.pz(), completions(), completions(),
                                 connection_events_.get(), shape.shared_queue, &attributes, &made),
          "create an endpoint with a shared receive queue");
  } else {
    made = adapter.create_endpoint(attributes, completions(), connection_events_.get()).release();
  }
  endpoint_.reset(made);
}

void Endpoint::connect(Address host, DAT_CONN_QUAL qualifier, std::string private_data,
                       Seconds timeout) {
  const auto microseconds = std::chrono::ceil<std::chrono::microseconds>(timeout).count();
  check(dat_ep_connect(handle(), host.get(), qualifier, static_cast<DAT_TIMEOUT>(microseconds),
                       static_cast<DAT_COUNT>(private_data.size()), private_data.data(),
                       DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG),
        "connect");
  // The provider's own timeout says more, so let it come first. Stock has none for UD.
  await_established(timeout + Seconds(1));
}

void Endpoint::accept(const Request& request, Seconds timeout) {
  check(dat_cr_accept(request.handle, handle(), 0, nullptr), "accept");
  await_established(timeout);
}

LinkText Endpoint::link() const {
  DAPPLE_LINK link{};
  if (names_link_) check(dapple_ep_query_link(handle(), &link), "query the link");
  const char* name = link_name(link.kind);
  return {name == nullptr ? "" : name, link.why};
}

void Endpoint::await_established(Seconds timeout) {
  const auto event = wait_for_event(connection_events_.get(), timeout);
  if (!event) throw std::runtime_error(connection_failure_text(DAT_CONNECTION_EVENT_TIMED_OUT));
  const int number = event->event_number;
  if (number == DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED) {
    peer_ = detail::extension_of(*event).remote_ah;
  } else if (number != DAT_CONNECTION_EVENT_ESTABLISHED) {
    throw std::runtime_error(connection_failure_text(number));
  }
}

}  // namespace dapple::tool
