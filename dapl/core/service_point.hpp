// The passive side of connection: PSPs, RSPs and CSPs, and the requests that arrive at them.
#pragma once

#include <memory>
#include <optional>

#include "core/cm_router.hpp"
#include "core/evd.hpp"
#include "core/object.hpp"

namespace dapple::core {

class Endpoint;

class ServicePoint final : public Object {
 public:
  struct Setup {
    Kind kind = Kind::psp;
    std::optional<cm::Qualifier> qualifier;  // of a CSP, the port; none means any
    Evd* evd = nullptr;
    bool creates_endpoints = false;
    Endpoint* reserved = nullptr;
    DAT_COMM comm{};
  };

  ServicePoint(Adapter& adapter, const Setup& setup);
  ~ServicePoint() override;

  [[nodiscard]] cm::Service service() const noexcept { return service_; }
  [[nodiscard]] Evd& evd() const noexcept { return *evd_; }
  // An RSP serves one request.
  [[nodiscard]] bool is_spent() const noexcept {
    return kind_ == Kind::rsp && reserved_ == nullptr;
  }
  [[nodiscard]] bool takes(cm::QpType type) const noexcept;

  cm::Admission admit(const cm::Request& request) noexcept;
  // Makes a request object and its event. With a predecessor, it takes over that one's connection.
  void offer(const cm::Request& request, CmId* predecessor);

  [[nodiscard]] DAT_PSP_PARAM query_public() const;
  [[nodiscard]] DAT_RSP_PARAM query_reserved() const;
  [[nodiscard]] DAT_CSP_PARAM query_common();

 private:
  Kind kind_;
  cm::Service service_;
  Use<Evd> evd_;
  bool creates_endpoints_;
  Endpoint* reserved_;
  DAT_EP_HANDLE reserved_handle_ = nullptr;
  DAT_COMM comm_;
  Address address_;
  cm::ListenerId listener_ = cm::ListenerId::none;
};

// A CR. Accepting, rejecting and handing off each leave it for the caller to destroy.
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
