#include "core/cr.hpp"

#include <system_error>

#include "core/ep.hpp"
#include "core/ia.hpp"
#include "core/sp.hpp"

namespace dapple::core {

ConnectionRequest::ConnectionRequest(Adapter& adapter, const cm::Request& request,
                                     cm::Qualifier qualifier)
    : Object(adapter, kKind),
      CmId(adapter.cm_router()),
      type_(request.type),
      remote_address_(request.remote_address),
      qualifier_(qualifier),
      max_reply_data_(request.max_reply_data),
      private_data_(std::make_shared<PrivateBuffer>()) {
  private_data_->assign(request.private_data);
}

ConnectionRequest::~ConnectionRequest() {
  if (endpoint_ == nullptr) return;
  if (endpoint_->claim() == Claim::provider) {
    destroy(*endpoint_);
  } else {
    endpoint_->set_claim(Claim::none);
  }
}

void ConnectionRequest::check_reply(cm::PrivateData private_data, unsigned position) const {
  if (private_data.size() <= max_reply_data_) return;
  throw Error(bad_argument(position), "the peer at " + dapple::to_string(remote_address_) +
                                          " takes at most " + std::to_string(max_reply_data_) +
                                          " bytes of private data, not " +
                                          std::to_string(private_data.size()));
}

void ConnectionRequest::accept(Endpoint* endpoint, cm::PrivateData private_data) {
  if (endpoint_ != nullptr) {
    require(endpoint == nullptr || endpoint == endpoint_, bad_argument(2));
    endpoint = endpoint_;
  } else if (endpoint != nullptr) {
    endpoint->require_free();
  } else {
    throw StatusError(bad_handle(DAT_INVALID_HANDLE_EP));
  }
  check_reply(private_data, 3);
  endpoint->accept(*this, private_data);
  endpoint->set_claim(Claim::none);
  endpoint_ = nullptr;
  adapter().count(DCNT_IA_SP_CR_ACCEPTED);
}

void ConnectionRequest::reject(cm::PrivateData private_data) {
  check_reply(private_data, 2);
  if (id() != cm::ConnectionId::none) {
    try {
      adapter().cm_router().manager().reject(id(), private_data);
      adapter().count(DCNT_IA_CM_USER_REJ_TX);
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::not_connected) throw;
    }
    detach();
  }
  adapter().count(DCNT_IA_SP_CR_REJECTED);
}

void ConnectionRequest::hand_off(cm::Qualifier qualifier) {
  ServicePoint* point = adapter().cm_router().find_service_point(qualifier);
  require(point != nullptr && !point->is_spent() && point->takes(type_), bad_argument(2));
  const auto size = static_cast<std::size_t>(private_data_->size);
  point->offer({.type = type_,
                .remote_address = remote_address_,
                .private_data = {private_data_->bytes.data(), size},
                .max_reply_data = max_reply_data_},
               this);
}

DAT_CR_PARAM ConnectionRequest::query() {
  return {&remote_address_.any, remote_address_.port(), private_data_->size,
          private_data_->bytes.data(), endpoint_ == nullptr ? nullptr : endpoint_->handle()};
}

}  // namespace dapple::core
