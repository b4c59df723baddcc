// The calls of dapple/control.h.
#include <dapple/control.h>

#include "base/diagnostic.hpp"
#include "core/cno.hpp"
#include "core/ep_ud.hpp"
#include "core/sp.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

DAT_RETURN choose_error_buffer(DAT_IA_HANDLE ia, va_list arguments) {
  auto* buffer = va_arg(arguments, char*);
  const auto size = va_arg(arguments, std::size_t);
  if (core::kind_of(ia) != Kind::ia) return bad_handle(DAT_INVALID_HANDLE_IA);
  set_error_buffer(buffer, size);
  return kSuccess;
}

DAT_RETURN find_tcp_port(DAT_HANDLE sp, va_list arguments) {
  auto* port = va_arg(arguments, in_port_t*);
  const Kind kind = core::kind_of(sp);
  if (kind != Kind::psp && kind != Kind::rsp && kind != Kind::csp) {
    return bad_handle(DAT_INVALID_HANDLE1);
  }
  return call_as<core::ServicePoint>(
      kind, DAT_INVALID_HANDLE1, "dapple_sp_tcp_port", sp,
      [&](const core::ServicePoint& point) { required(port, 2) = point.tcp_port(); });
}

template <typename Body>
DAT_RETURN call_on_handshakes(std::string_view name, DAT_EP_HANDLE ep, Body body) {
  return call<core::Endpoint>(name, ep, [&](const core::Endpoint& endpoint) {
    require(endpoint.is_datagram(), endpoint.not_datagram());
    body(*endpoint.ud());
  });
}

DAT_RETURN find_last_handshake(DAT_EP_HANDLE ep, va_list arguments) {
  auto* handshake = va_arg(arguments, DAT_UINT64*);
  return call_on_handshakes("dapple_ud_last_handshake", ep, [&](const core::UdService& service) {
    required(handshake, 2) = static_cast<DAT_UINT64>(service.last_handshake());
  });
}

DAT_RETURN cancel_handshake(DAT_EP_HANDLE ep, va_list arguments) {
  const cm::ConnectionId handshake{va_arg(arguments, DAT_UINT64)};
  return call_on_handshakes("dapple_ud_cancel_handshake", ep,
                            [&](core::UdService& service) { service.cancel(handshake); });
}

DAT_RETURN create_direct_cno(DAT_IA_HANDLE ia, va_list arguments) {
  auto* descriptor = va_arg(arguments, DAT_FD*);
  auto* cno = va_arg(arguments, DAT_CNO_HANDLE*);
  return call<core::Adapter>("dapple_cno_direct_create", ia, [&](core::Adapter& adapter) {
    DAT_FD& descriptor_result = required(descriptor, 2);
    DAT_CNO_HANDLE& result = required(cno, 3);
    const auto& object = adapter.make<core::Cno>(adapter, core::Cno::Direct{});
    descriptor_result = object.query().proxy.fd;
    result = object.handle();
  });
}

}  // namespace

DAT_RETURN control_extension(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments) {
  switch (op) {
    case DAPPLE_SET_ERROR_BUFFER_OP: return choose_error_buffer(handle, arguments);
    case DAPPLE_SP_TCP_PORT_OP: return find_tcp_port(handle, arguments);
    case DAPPLE_UD_LAST_HANDSHAKE_OP: return find_last_handshake(handle, arguments);
    case DAPPLE_UD_CANCEL_HANDSHAKE_OP: return cancel_handshake(handle, arguments);
    case DAPPLE_CNO_DIRECT_CREATE_OP: return create_direct_cno(handle, arguments);
    default: return kUnsupported;
  }
}

}  // namespace dapple::api
