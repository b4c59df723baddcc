// A PSP, RSP or CSP: it listens, and turns each request that arrives into a CR and its event.
#pragma once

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
  [[nodiscard]] std::uint16_t tcp_port() const;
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

}  // namespace dapple::core
