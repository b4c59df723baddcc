// A CR. Accepting, rejecting and handing off each leave it for the caller to destroy.
#pragma once

#include <memory>

#include "core/cm_router.hpp"
#include "core/object.hpp"
#include "core/queued_event.hpp"

namespace dapple::core {

class Endpoint;

class ConnectionRequest final : public Object, public CmId {
 public:
  static constexpr Kind kKind = Kind::cr;
  static constexpr DAT_RETURN_SUBTYPE kBadHandle = DAT_INVALID_HANDLE_CR;

  ConnectionRequest(Adapter& adapter, const cm::Request& request, cm::Qualifier qualifier);
  ~ConnectionRequest() override;

  [[nodiscard]] cm::QpType type() const noexcept { return type_; }
  [[nodiscard]] const Address& remote_address() const noexcept { return remote_address_; }
  [[nodiscard]] cm::Qualifier qualifier() const noexcept { return qualifier_; }

  // `endpoint` may be null if the request came with one.
  void accept(Endpoint* endpoint, cm::PrivateData private_data);
  void reject(cm::PrivateData private_data);
  void hand_off(cm::Qualifier qualifier);
  [[nodiscard]] DAT_CR_PARAM query();

 private:
  friend class ServicePoint;

  void on_established(cm::Established /*established*/) noexcept override {}
  // The requester has left. The consumer finds out when it answers.
  void on_ended(const cm::Ended& /*ended*/) noexcept override {}
  void check_reply(cm::PrivateData private_data, unsigned position) const;

  cm::QpType type_;
  Address remote_address_;
  cm::Qualifier qualifier_;
  std::size_t max_reply_data_;
  std::shared_ptr<PrivateBuffer> private_data_;
  Endpoint* endpoint_ = nullptr;  // reserved for it, or created for it
};

}  // namespace dapple::core
