// dat_extension_op: the IB extensions and Dapple's own.
#include <dapple/control.h>

#include <algorithm>
#include <span>

#include "core/ep_rc.hpp"
#include "core/ep_ud.hpp"
#include "edge.hpp"

namespace dapple::api {
namespace {

using core::Adapter;
using core::Endpoint;
using core::on_rc;
using core::RcService;
using device::Opcode;

DAT_RETURN post_atomic(DAT_EP_HANDLE ep, Opcode opcode, va_list arguments) noexcept {
  const auto operand = va_arg(arguments, DAT_UINT64);
  const auto swap = opcode == Opcode::compare_swap ? va_arg(arguments, DAT_UINT64) : 0;
  const auto* result = va_arg(arguments, const DAT_LMR_TRIPLET*);
  const auto cookie = va_arg(arguments, DAT_DTO_COOKIE);
  const auto* remote = va_arg(arguments, const DAT_RMR_TRIPLET*);
  device::Request request = make_request(opcode, 1, result, cookie, va_arg(arguments, DAT_UINT32));
  request.operand = operand;
  request.swap = swap;
  return fast_call<Endpoint>(ep,
                             on_rc([&](RcService& rc) { return rc.post_atomic(request, remote); }));
}

DAT_RETURN post_write_immediate(DAT_EP_HANDLE ep, va_list arguments) noexcept {
  const auto count = va_arg(arguments, DAT_COUNT);
  const auto* segments = va_arg(arguments, const DAT_LMR_TRIPLET*);
  const auto cookie = va_arg(arguments, DAT_DTO_COOKIE);
  const auto* remote = va_arg(arguments, const DAT_RMR_TRIPLET*);
  const auto immediate = va_arg(arguments, DAT_UINT32);
  device::Request request =
      make_request(Opcode::write_immediate, count, segments, cookie, va_arg(arguments, DAT_UINT32));
  request.immediate = immediate;
  return fast_call<Endpoint>(ep,
                             on_rc([&](RcService& rc) { return rc.post_write(request, remote); }));
}

// A UD send, or a send with immediate data on either service.
template <Opcode kOpcode>
[[gnu::noinline]] DAT_RETURN post_addressed(DAT_EP_HANDLE ep, va_list arguments) noexcept {
  device::Request request;
  request.opcode = kOpcode;
  request.segment_count = static_cast<std::uint32_t>(va_arg(arguments, DAT_COUNT));
  request.segments = va_arg(arguments, const DAT_LMR_TRIPLET*);
  const auto* address = va_arg(arguments, const DAT_IB_ADDR_HANDLE*);
  request.cookie = va_arg(arguments, DAT_DTO_COOKIE).as_64;
  request.immediate = kOpcode == Opcode::send_immediate ? va_arg(arguments, DAT_UINT32) : 0;
  request.flags = va_arg(arguments, DAT_UINT32);
  request.remote_address = request.operand = request.swap = 0;
  return fast_call<Endpoint>(ep, [&](Endpoint& endpoint) {
    if (endpoint.is_datagram()) [[likely]] {
      return endpoint.ud()->post_send(request, address);
    }
    if (kOpcode == Opcode::send) return endpoint.not_datagram();
    request.remote_key = 0;
    request.destination = nullptr;
    return address == nullptr ? endpoint.rc()->post_send(request) : bad_argument(4);
  });
}

DAT_RETURN inject(DAT_EP_HANDLE ep, va_list arguments) noexcept {
  const auto* data = va_arg(arguments, const void*);
  const auto size = va_arg(arguments, DAT_SEG_LENGTH);
  const auto* address = va_arg(arguments, const DAT_IB_ADDR_HANDLE*);
  const auto* immediate = va_arg(arguments, const DAT_UINT32*);
  return fast_call<Endpoint>(
      ep, [&](Endpoint& endpoint) { return endpoint.inject(data, size, address, immediate); });
}

DAT_RETURN allocate_memory(DAT_IA_HANDLE ia, va_list arguments) {
  const auto size = va_arg(arguments, DAT_VLEN);
  auto** memory = va_arg(arguments, void**);
  return call<Adapter>("dapple_mem_alloc", ia, [&](Adapter& adapter) {
    void*& result = required(memory, 3);
    result = adapter.memory().allocate(adapter.device(), size);
    adapter.count(DCNT_IA_MEM_ALLOC);
    adapter.counters()[DCNT_IA_MEM_ALLOC_DATA] += size;
  });
}

DAT_RETURN free_memory(DAT_IA_HANDLE ia, va_list arguments) {
  auto* memory = va_arg(arguments, void*);
  return call<Adapter>("dapple_mem_free", ia, [&](Adapter& adapter) {
    adapter.memory().free(memory);
    adapter.count(DCNT_IA_MEM_FREE);
  });
}

std::span<DAT_UINT64> counters_of(core::Object& object, Kind kind) {
  switch (kind) {
    case Kind::ia: return static_cast<Adapter&>(object).counters();
    case Kind::ep: return static_cast<Endpoint&>(object).counters();
    case Kind::evd: return static_cast<core::Evd&>(object).counters();
    default: throw core::StatusError(bad_handle(DAT_INVALID_HANDLE1));
  }
}

DAT_RETURN read_counters(DAT_HANDLE handle, bool print, va_list arguments) {
  const auto which = va_arg(arguments, int);
  auto* values = print ? nullptr : va_arg(arguments, DAT_UINT64*);
  const bool reset = va_arg(arguments, int) != 0;
  const Kind kind = core::kind_of(handle);
  return call_as<core::Object>(
      kind, DAT_INVALID_HANDLE1, "dat_ib_query_counters", handle, [&](core::Object& object) {
        if (print) {
          core::print_counters(kind, counters_of(object, kind), which, reset);
        } else {
          core::query_counters(counters_of(object, kind), which, values, reset);
        }
      });
}

// The connection counters always run, and the port's are not sampled.
DAT_RETURN switch_counters(DAT_IA_HANDLE ia, va_list arguments) {
  const auto type = va_arg(arguments, DAT_UINT32);
  return call<Adapter>("dat_ib_start_counter", ia, [&](Adapter& /*adapter*/) {
    require(type <= DCNT_IA_DIAG, bad_argument(2));
    require(type == DCNT_IA_CM, kUnsupported);
  });
}

DAT_RETURN close_query(DAT_IA_HANDLE ia) {
  return call<Adapter>("dat_ib_close_query", ia, [](Adapter& adapter) { adapter.close(false); });
}

DAT_RETURN open_query(const char* name, va_list arguments) {
  auto* result = va_arg(arguments, DAT_IA_HANDLE*);
  static_cast<void>(va_arg(arguments, DAT_IA_ATTR_MASK));
  auto* ia_attributes = va_arg(arguments, DAT_IA_ATTR*);
  static_cast<void>(va_arg(arguments, DAT_PROVIDER_ATTR_MASK));
  auto* provider_attributes = va_arg(arguments, DAT_PROVIDER_ATTR*);
  if (result == nullptr) return bad_argument(2);

  DAT_IA_HANDLE ia = nullptr;
  DAT_RETURN status = open_for_query(name, &ia);
  if (status != kSuccess) return status;
  status = call<Adapter>("dat_ib_open_query", ia, [&](Adapter& adapter) {
    if (ia_attributes != nullptr) adapter.describe(*ia_attributes);
    if (provider_attributes != nullptr) adapter.describe(*provider_attributes);
    *result = ia;
  });
  if (status != kSuccess) close_query(ia);
  return status;
}

[[gnu::noinline]] DAT_RETURN other_extension(DAT_HANDLE handle, DAT_EXTENDED_OP op,
                                             va_list arguments) {
  switch (op) {
    case DAT_IB_FETCH_AND_ADD_OP: return post_atomic(handle, Opcode::fetch_add, arguments);
    case DAT_IB_CMP_AND_SWAP_OP: return post_atomic(handle, Opcode::compare_swap, arguments);
    case DAT_IB_RDMA_WRITE_IMMED_OP: return post_write_immediate(handle, arguments);
    case DAT_IB_QUERY_COUNTERS_OP: return read_counters(handle, false, arguments);
    case DAT_IB_PRINT_COUNTERS_OP: return read_counters(handle, true, arguments);
    case DAT_IB_START_COUNTERS_OP:
    case DAT_IB_STOP_COUNTERS_OP: return switch_counters(handle, arguments);
    // libdat2 puts the name in place of the handle.
    case DAT_IB_OPEN_QUERY_OP: return open_query(static_cast<const char*>(handle), arguments);
    case DAT_IB_CLOSE_QUERY_OP: return close_query(handle);
    case DAPPLE_SET_ERROR_BUFFER_OP:
    case DAPPLE_SP_TCP_PORT_OP:
    case DAPPLE_UD_LAST_HANDSHAKE_OP:
    case DAPPLE_UD_CANCEL_HANDSHAKE_OP:
    case DAPPLE_CNO_DIRECT_CREATE_OP: return control_extension(handle, op, arguments);
    case DAPPLE_SEND_IMMED_OP: return post_addressed<Opcode::send_immediate>(handle, arguments);
    case DAPPLE_INJECT_OP: return inject(handle, arguments);
    case DAPPLE_EP_QUERY_LINK_OP: return query_link(handle, arguments);
    case DAPPLE_XRC_DOMAIN_CREATE_OP:
    case DAPPLE_XRC_DOMAIN_FREE_OP:
    case DAPPLE_XRC_SRQ_CREATE_OP:
    case DAPPLE_XRC_EP_CREATE_OP:
    case DAPPLE_XRC_SEND_OP: return xrc_extension(handle, op, arguments);
    case DAPPLE_MEM_ALLOC_OP: return allocate_memory(handle, arguments);
    case DAPPLE_MEM_FREE_OP: return free_memory(handle, arguments);
    default: return datagram_extension(handle, op, arguments);
  }
}

}  // namespace

DAT_RETURN extension_op(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments) {
  if (handle == nullptr) return bad_handle(DAT_INVALID_HANDLE1);
  return op == DAT_IB_UD_SEND_OP ? post_addressed<Opcode::send>(handle, arguments)
                                 : other_extension(handle, op, arguments);
}

}  // namespace dapple::api
