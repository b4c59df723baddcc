// Turns what DAT reports into error codes and exceptions.
#pragma once

#include <dapple/control.h>

#include <dapple/error.hpp>

namespace dapple::detail {

inline error_code from_dat(DAT_RETURN status) noexcept {
  if (status == DAT_SUCCESS) return {};
  return {static_cast<int>(status), dat_category()};
}

// A flush says only that the connection is gone, which Asio has a code for.
inline error_code from_transfer(DAT_DTO_COMPLETION_STATUS status) noexcept {
  if (status == DAT_DTO_SUCCESS) return {};
  if (status == DAT_DTO_ERR_FLUSHED) return asio::error::connection_reset;
  return {static_cast<int>(status), transfer_category()};
}

// Why an attempt to connect, or a connection, ended.
inline error_code from_ending(const DAT_EVENT& event) noexcept {
  switch (static_cast<int>(event.event_number)) {
    case DAT_CONNECTION_EVENT_PEER_REJECTED:
    case DAT_CONNECTION_EVENT_NON_PEER_REJECTED:
    case DAT_IB_UD_CONNECTION_REJECT_EVENT: return asio::error::connection_refused;
    case DAT_CONNECTION_EVENT_TIMED_OUT: return asio::error::timed_out;
    case DAT_CONNECTION_EVENT_UNREACHABLE: return asio::error::host_unreachable;
    case DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR:
    case DAT_IB_UD_CONNECTION_ERROR_EVENT: return asio::error::connection_aborted;
    default: return asio::error::connection_reset;
  }
}

inline error_code not_supported() noexcept {
  return from_dat(DAT_CLASS_ERROR | DAT_RETURN{DAT_MODEL_NOT_SUPPORTED});
}

inline void check(DAT_RETURN status, const char* action) {
  if (status != DAT_SUCCESS) [[unlikely]] {
    fail(from_dat(status), action);
  }
}

// While it lives, exceptions give the provider's own words for a call that failed.
class CauseTrap {
 public:
  // `ia` is null for opening an adapter.
  explicit CauseTrap(DAT_IA_HANDLE ia) noexcept : ia_(ia) {
    dapple_set_error_buffer(ia_, providers_cause.data(), providers_cause.size());
  }
  CauseTrap(const CauseTrap&) = delete;
  CauseTrap& operator=(const CauseTrap&) = delete;
  ~CauseTrap() {
    dapple_set_error_buffer(ia_, nullptr, 0);
    providers_cause[0] = '\0';
  }

 private:
  DAT_IA_HANDLE ia_;
};

}  // namespace dapple::detail
