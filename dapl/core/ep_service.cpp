#include "core/ep_service.hpp"

#include "core/ia.hpp"

namespace dapple::core {
namespace {

DAT_IA_COUNTERS failure_counter(cm::Ending reason) {
  switch (reason) {
    case cm::Ending::peer_rejected: return DCNT_IA_CM_USER_REJ_RX;
    case cm::Ending::refused: return DCNT_IA_CM_ERR_REFUSED;
    case cm::Ending::timed_out: return DCNT_IA_CM_ERR_TIMEOUT;
    default: return DCNT_IA_CM_ERR;
  }
}

}  // namespace

Connection::Connection(const Object& endpoint, Service& service, cm::Role role, std::size_t events)
    : CmId(endpoint.adapter().cm_router()),
      endpoint_(endpoint),
      service_(service),
      role_(role),
      spare_events_(events) {}

DAT_EVENT_NUMBER Connection::failure_event(cm::Ending reason) const noexcept {
  if (!is_requester()) return DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR;
  switch (reason) {
    case cm::Ending::peer_rejected: return DAT_CONNECTION_EVENT_PEER_REJECTED;
    case cm::Ending::unreachable: return DAT_CONNECTION_EVENT_UNREACHABLE;
    case cm::Ending::timed_out: return DAT_CONNECTION_EVENT_TIMED_OUT;
    default: return DAT_CONNECTION_EVENT_NON_PEER_REJECTED;
  }
}

void Connection::note_success(Adapter& adapter, const cm::Established& established) noexcept {
  adapter.count(is_requester() ? DCNT_IA_CM_ACTIVE_EST : DCNT_IA_CM_PASSIVE_EST);
  private_data_->assign(established.private_data);
}

void Connection::note_failure(Adapter& adapter, const cm::Ended& ended) noexcept {
  adapter.count(failure_counter(ended.reason));
  private_data_->assign(ended.private_data);
}

void Connection::on_established(cm::Established established) noexcept {
  const DomainGuard guard(endpoint_.domain());
  service_.on_established(*this, std::move(established));
}

void Connection::on_ended(const cm::Ended& ended) noexcept {
  const DomainGuard guard(endpoint_.domain());
  service_.on_ended(*this, ended);
}

}  // namespace dapple::core
