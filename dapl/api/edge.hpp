// What every entry point does: check the handle, take the lock, and let no exception out.
#pragma once

#include <dapple/extensions.h>
#include <dat2/dat_registry.h>

#include <cstdarg>
#include <exception>
#include <mutex>
#include <string_view>

#include "base/allocator_hook.hpp"
#include "core/ia.hpp"
#include "core/object.hpp"
#include "core/waiter.hpp"

namespace dapple::api {

using core::bad_argument;
using core::bad_handle;
using core::bad_state;
using core::bits;
using core::Kind;
using core::kSuccess;
using core::kUnsupported;
using core::require;

// Each fills its share of the table.
void add_adapter_calls(DAT_PROVIDER& table);
void add_connection_calls(DAT_PROVIDER& table);
void add_endpoint_calls(DAT_PROVIDER& table);
void add_event_calls(DAT_PROVIDER& table);
void add_memory_calls(DAT_PROVIDER& table);
void add_transfer_calls(DAT_PROVIDER& table);
// Comes after those, and changes the table only if the program runs under that sanitizer.
void describe_calls_to_thread_sanitizer(DAT_PROVIDER& table);
DAT_RETURN extension_op(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments);
// Parts of that. The first also answers for operations that nobody knows.
DAT_RETURN datagram_extension(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments);
DAT_RETURN evd_dequeue_many(DAT_EVD_HANDLE evd, va_list arguments) noexcept;
DAT_RETURN xrc_extension(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments);
DAT_RETURN control_extension(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments);

// Opens an adapter for dat_ib_open_query, which comes with a name alone.
DAT_RETURN open_for_query(const char* name, DAT_IA_HANDLE* handle);

// Logs the cause, unless the code says it all.
DAT_RETURN report(std::string_view call, const std::exception& error,
                  std::string_view subject = {}) noexcept;

[[gnu::cold]] DAT_RETURN reject_call_from_hook() noexcept;

// A set-up call, which reports failure by throwing. It holds the control lock, and that of the
// object's domain.
template <typename T, typename Body>
DAT_RETURN call_as(Kind kind, DAT_RETURN_SUBTYPE bad, std::string_view name, DAT_HANDLE handle,
                   Body body) noexcept {
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  if (inside_programs_free) return reject_call_from_hook();
  core::Object* object = core::enter_control(handle, kind);
  if (object == nullptr) return bad_handle(bad);
  try {
    const std::lock_guard control(object->control_lock(), std::adopt_lock);
    const core::DomainGuard domain(object->domain());
    object->adapter().control().catch_up();
    body(static_cast<T&>(*object));
    return kSuccess;
  } catch (const std::exception& error) {
    return report(name, error);
  }
}

template <typename T, typename Body>
DAT_RETURN call(std::string_view name, DAT_HANDLE handle, Body body) noexcept {
  return call_as<T>(T::kKind, T::kBadHandle, name, handle, body);
}

// For a handle that libdat2 has already followed to our table.
inline const core::Slot& slot_of(DAT_HANDLE handle) noexcept {
  return *static_cast<const core::Slot*>(handle);
}

// Runs a body that returns the status, and drops the slot's lock, which the caller has taken.
// A wait may come back with another lock than it began with, and the slot names that.
template <typename T, typename Body>
[[gnu::always_inline]] inline DAT_RETURN locked_call(DAT_HANDLE handle, Body body) {
  const core::Slot& slot = slot_of(handle);
  const std::lock_guard guard(slot.lock, std::adopt_lock);
  if (slot.kind.load(std::memory_order_relaxed) != T::kKind) return bad_handle(T::kBadHandle);
  return body(static_cast<T&>(*slot.object));
}

// A call on the data path.
template <typename T, typename Body>
[[gnu::always_inline]] inline DAT_RETURN fast_call(DAT_HANDLE handle, Body body) {
  if (!slot_of(handle).lock.try_lock() && core::enter(handle, T::kKind) == nullptr) [[unlikely]] {
    return bad_handle(T::kBadHandle);
  }
  return locked_call<T>(handle, body);
}

// The structure that a query fills, which is its third argument as the mask is its second.
template <typename Parameters>
Parameters& query_output(std::uint64_t mask, std::uint64_t all_fields, Parameters* parameters) {
  require((mask & ~all_fields) == 0, bad_argument(2));
  require(parameters != nullptr, bad_argument(3));
  return *parameters;
}

template <typename T>
T& required(T* pointer, unsigned position) {
  if (pointer == nullptr) throw core::StatusError(bad_argument(position));
  return *pointer;
}

template <typename T, typename Value>
void store_if_wanted(T* output, Value value) noexcept {
  if (output != nullptr) *output = value;
}

[[gnu::always_inline]] inline device::Request make_request(device::Opcode opcode, DAT_COUNT count,
                                                           const DAT_LMR_TRIPLET* segments,
                                                           DAT_DTO_COOKIE cookie,
                                                           std::uint32_t flags) noexcept {
  device::Request request{};
  request.opcode = opcode;
  request.flags = flags;
  request.segments = segments;
  request.segment_count = static_cast<std::uint32_t>(count);  // a negative one is then too large
  request.cookie = cookie.as_64;
  return request;
}

}  // namespace dapple::api
