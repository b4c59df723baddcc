// The calls of dapple/xrc.h.
#include "core/ep_rc.hpp"
#include "core/srq.hpp"
#include "core/xrc_domain.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

DAT_RETURN xrc_domain_create(DAT_PZ_HANDLE pz, va_list arguments) {
  auto* domain = va_arg(arguments, DAPPLE_XRC_DOMAIN_HANDLE*);
  return call<core::ProtectionZone>("dapple_xrc_domain_create", pz,
                                    [&](core::ProtectionZone& zone) {
                                      DAPPLE_XRC_DOMAIN_HANDLE& result = required(domain, 2);
                                      result = zone.adapter().make<core::XrcDomain>(zone).handle();
                                    });
}

DAT_RETURN xrc_domain_free(DAPPLE_XRC_DOMAIN_HANDLE domain) {
  return call<core::XrcDomain>("dapple_xrc_domain_free", domain, [](core::XrcDomain& xrc) {
    require(!xrc.in_use(), failure(DAT_INVALID_STATE));
    destroy(xrc);
  });
}

DAT_RETURN xrc_srq_create(DAPPLE_XRC_DOMAIN_HANDLE domain, va_list arguments) {
  auto* receives = va_arg(arguments, DAT_EVD_HANDLE);
  const auto* attributes = va_arg(arguments, const DAT_SRQ_ATTR*);
  auto* srq = va_arg(arguments, DAT_SRQ_HANDLE*);
  auto* number = va_arg(arguments, DAT_UINT32*);
  return call<core::XrcDomain>("dapple_xrc_srq_create", domain, [&](core::XrcDomain& xrc) {
    auto& evd = xrc.get<core::Evd>(receives, DAT_INVALID_HANDLE_EVD_RECV);
    require(evd.takes(DAT_EVD_DTO_FLAG), bad_handle(DAT_INVALID_HANDLE_EVD_RECV));
    DAT_SRQ_HANDLE& result = required(srq, 4);
    DAT_UINT32& its_number = required(number, 5);
    const auto& queue = xrc.adapter().make<core::Srq>(xrc, evd, required(attributes, 3));
    result = queue.handle();
    its_number = queue.device().number();
    xrc.adapter().count(DCNT_IA_SRQ_CREATE);
  });
}

DAT_RETURN xrc_ep_create(DAPPLE_XRC_DOMAIN_HANDLE domain, va_list arguments) {
  DAT_EP_PARAM handles{};
  handles.request_evd_handle = va_arg(arguments, DAT_EVD_HANDLE);
  handles.connect_evd_handle = va_arg(arguments, DAT_EVD_HANDLE);
  const auto* attributes = va_arg(arguments, const DAT_EP_ATTR*);
  auto* ep = va_arg(arguments, DAT_EP_HANDLE*);
  return call<core::XrcDomain>("dapple_xrc_ep_create", domain, [&](core::XrcDomain& xrc) {
    DAT_EP_HANDLE& result = required(ep, 5);
    core::Adapter& adapter = xrc.adapter();
    handles.pz_handle = xrc.zone().handle();
    auto setup = core::EndpointSetup::defaults(adapter, cm::QpType::xrc);
    setup.set_handles(adapter, DAT_EP_FIELD_ALL, handles);
    setup.xrc = core::Use(&xrc);
    if (attributes != nullptr) setup.attributes = *attributes;
    result = adapter.make<core::Endpoint>(adapter, setup).handle();
    adapter.count(DCNT_IA_EP_CREATE);
  });
}

DAT_RETURN xrc_post_send(DAT_EP_HANDLE ep, va_list arguments) noexcept {
  const auto number = va_arg(arguments, DAT_UINT32);
  const auto count = va_arg(arguments, DAT_COUNT);
  const auto* segments = va_arg(arguments, const DAT_LMR_TRIPLET*);
  const auto cookie = va_arg(arguments, DAT_DTO_COOKIE);
  const auto* immediate = va_arg(arguments, const DAT_UINT32*);
  device::Request request =
      make_request(immediate == nullptr ? device::Opcode::send : device::Opcode::send_immediate,
                   count, segments, cookie, va_arg(arguments, DAT_UINT32));
  if (immediate != nullptr) request.immediate = *immediate;
  return fast_call<core::Endpoint>(
      ep, core::on_rc([&](core::RcService& rc) { return rc.post_xrc_send(request, number); }));
}

}  // namespace

DAT_RETURN xrc_extension(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments) {
  switch (op) {
    case DAPPLE_XRC_SEND_OP: return xrc_post_send(handle, arguments);
    case DAPPLE_XRC_DOMAIN_CREATE_OP: return xrc_domain_create(handle, arguments);
    case DAPPLE_XRC_DOMAIN_FREE_OP: return xrc_domain_free(handle);
    case DAPPLE_XRC_SRQ_CREATE_OP: return xrc_srq_create(handle, arguments);
    case DAPPLE_XRC_EP_CREATE_OP: return xrc_ep_create(handle, arguments);
    default: return kUnsupported;
  }
}

}  // namespace dapple::api
