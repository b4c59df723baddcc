#include "core/sp.hpp"

#include "base/log.hpp"
#include "core/cr.hpp"
#include "core/ep.hpp"
#include "core/ia.hpp"

namespace dapple::core {

ServicePoint::ServicePoint(Adapter& adapter, const Setup& setup)
    : Object(adapter, setup.kind),
      kind_(setup.kind),
      service_{setup.qualifier.value_or(0), setup.kind == Kind::csp},
      evd_(setup.evd),
      creates_endpoints_(setup.creates_endpoints),
      reserved_(setup.reserved),
      comm_(setup.comm) {
  require(evd_->takes(DAT_EVD_CR_FLAG), bad_handle(DAT_INVALID_HANDLE_EVD_CR));
  if (reserved_ != nullptr) reserved_->require_free();
  CmRouter& cm_router = adapter.cm_router();
  listener_ = setup.qualifier ? cm_router.listen(service_, *this)
                              : cm_router.listen_anywhere(service_, *this);
  address_ = adapter.limits().address.with_port(static_cast<std::uint16_t>(service_.qualifier));
  adapter.count(DCNT_IA_CM_LISTEN);
  if (reserved_ != nullptr) {
    reserved_->set_claim(Claim::service_point);
    reserved_handle_ = reserved_->handle();
  }
}

ServicePoint::~ServicePoint() {
  adapter().cm_router().stop_listening(listener_);
  if (reserved_ != nullptr) reserved_->set_claim(Claim::none);
}

std::uint16_t ServicePoint::tcp_port() const {
  return adapter().cm_router().manager().tcp_port(listener_);
}

bool ServicePoint::takes(cm::QpType type) const noexcept {
  return reserved_ == nullptr || reserved_->type() == type;
}

cm::Admission ServicePoint::admit(const cm::Request& request) noexcept {
  const bool datagram = request.type == cm::QpType::ud;
  if (is_spent() || (datagram && !adapter().limits().datagrams)) return cm::Admission::refused;
  if (request.type == cm::QpType::xrc && !adapter().limits().xrc) return cm::Admission::no_xrc;
  if (!takes(request.type)) {
    log(Topic::warning, "refused a request at qualifier ", service_.qualifier, ": it is for ",
        cm::name_of(request.type), ", and the reserved endpoint is not");
    return cm::Admission::refused;
  }
  if (evd_->blocks_listener()) return cm::Admission::later;
  try {
    offer(request, nullptr);
    adapter().count(DCNT_IA_CM_REQ_RX);
    return cm::Admission::taken;
  } catch (const std::exception& error) {
    log(Topic::error, "refused a request at qualifier ", service_.qualifier, ": ", error.what());
    return cm::Admission::refused;
  }
}

void ServicePoint::offer(const cm::Request& request, CmId* predecessor) {
  QueuedEvents node(1);
  auto& arrival = adapter().make<ConnectionRequest>(adapter(), request, service_.qualifier);
  try {
    // Only the consumer knows which XRC domain an endpoint should have.
    if (creates_endpoints_ && request.type != cm::QpType::xrc) {
      arrival.endpoint_ =
          &adapter().make<Endpoint>(adapter(), EndpointSetup::defaults(adapter(), request.type));
      arrival.endpoint_->set_claim(Claim::provider);
    }
    if (predecessor == nullptr) arrival.attach(request.connection);
  } catch (const std::exception&) {
    destroy(arrival);
    throw;
  }
  if (predecessor != nullptr) arrival.take_over(*predecessor);
  if (reserved_ != nullptr) {
    arrival.endpoint_ = std::exchange(reserved_, nullptr);
    arrival.endpoint_->set_claim(Claim::request);
  }

  QueuedEvent queued;
  queued.private_data = arrival.private_data_;
  queued.event.event_number = DAT_CONNECTION_REQUEST_EVENT;
  if (request.type == cm::QpType::ud) {
    queued.event.event_number = event_number(DAT_IB_UD_CONNECTION_REQUEST_EVENT);
    DAT_IB_EXTENSION_EVENT_DATA extension{};
    extension.type = DAT_IB_UD_CONNECT_REQUEST;
    set_extension(queued.event, extension);
  } else if (request.type == cm::QpType::xrc) {
    const DAT_UINT32 type = DAPPLE_XRC_CONNECT_REQUEST;
    std::memcpy(queued.event.event_extension_data, &type, sizeof type);
  }
  DAT_CR_ARRIVAL_EVENT_DATA& data = queued.event.event_data.cr_arrival_event_data;
  data.sp_handle.psp_handle = handle();
  data.local_ia_address_ptr = adapter().address_for_consumer();
  data.conn_qual = service_.qualifier;
  data.cr_handle = arrival.handle();
  data.truncate_flag = DAT_FALSE;
  adapter().count(DCNT_IA_SP_CR);
  evd_->post(queued, &node);
}

DAT_PSP_PARAM ServicePoint::query_public() const {
  return {adapter().consumer_handle(), service_.qualifier, evd_.handle(),
          creates_endpoints_ ? DAT_PSP_PROVIDER_FLAG : DAT_PSP_CONSUMER_FLAG};
}

DAT_RSP_PARAM ServicePoint::query_reserved() const {
  return {adapter().consumer_handle(), service_.qualifier, evd_.handle(), reserved_handle_};
}

DAT_CSP_PARAM ServicePoint::query_common() {
  return {adapter().consumer_handle(), &comm_, &address_.any, evd_.handle()};
}

}  // namespace dapple::core
