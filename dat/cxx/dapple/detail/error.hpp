// The error codes of the C++ API, and how blocking calls report them.
#pragma once

#include <dapple/extensions.h>

#include <boost/asio/error.hpp>
#include <boost/system/error_code.hpp>
#include <boost/system/system_error.hpp>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace dapple {

// The failures for which neither DAT nor Asio has a code.
enum class Errc { unknown_peer = 1, not_registered };

namespace detail {

namespace asio = boost::asio;
namespace errc = boost::system::errc;
using boost::system::error_code;

// Boost compares categories by id, so codes stay equal across shared libraries.
class DappleCategory final : public boost::system::error_category {
 public:
  constexpr DappleCategory() noexcept : error_category(0x7c1d'52e8'b3a4'9f01) {}
  const char* name() const noexcept override { return "dapple"; }
  std::string message(int value) const override {
    switch (static_cast<Errc>(value)) {
      case Errc::unknown_peer: return "the peer is not in the address table";
      case Errc::not_registered: return "the memory is not inside a Buffer of this adapter";
    }
    return "unknown error";
  }
};

class DatCategory final : public boost::system::error_category {
 public:
  constexpr DatCategory() noexcept : error_category(0x7c1d'52e8'b3a4'9f02) {}
  const char* name() const noexcept override { return "dat"; }

  std::string message(int value) const override {
    const auto status = static_cast<DAT_RETURN>(value);
    const char* type = nullptr;
    const char* subtype = nullptr;
    if (dat_strerror(status, &type, &subtype) != DAT_SUCCESS) return "unknown DAT status";
    if (DAT_GET_SUBTYPE(status) == 0) return type;
    return std::string(type) + " (" + subtype + ")";
  }

  boost::system::error_condition default_error_condition(int value) const noexcept override {
    switch (DAT_GET_TYPE(value)) {
      case DAT_CONN_QUAL_IN_USE: return errc::address_in_use;
      case DAT_INVALID_ADDRESS: return errc::address_not_available;
      case DAT_INVALID_PARAMETER: return errc::invalid_argument;
      case DAT_LENGTH_ERROR: return errc::message_size;
      case DAT_MODEL_NOT_SUPPORTED: return errc::operation_not_supported;
      case DAT_PRIVILEGES_VIOLATION: return errc::permission_denied;
      case DAT_PROVIDER_NOT_FOUND: return errc::no_such_device;
      default: return {value, *this};
    }
  }
};

class TransferCategory final : public boost::system::error_category {
 public:
  constexpr TransferCategory() noexcept : error_category(0x7c1d'52e8'b3a4'9f03) {}
  const char* name() const noexcept override { return "dat.transfer"; }

  std::string message(int value) const override {
    switch (value) {
      case DAT_DTO_SUCCESS: return "success";
      case DAT_DTO_ERR_FLUSHED: return "the transfer was flushed";
      case DAT_DTO_ERR_LOCAL_LENGTH: return "the message is longer than the receive";
      case DAT_DTO_ERR_LOCAL_EP: return "the endpoint could not carry out the transfer";
      case DAT_DTO_ERR_LOCAL_PROTECTION: return "the local memory may not be accessed";
      case DAT_DTO_ERR_BAD_RESPONSE: return "the peer's response was not valid";
      case DAT_DTO_ERR_REMOTE_ACCESS: return "the peer's memory may not be accessed";
      case DAT_DTO_ERR_REMOTE_RESPONDER: return "the peer could not carry out the transfer";
      case DAT_DTO_ERR_TRANSPORT: return "the transport failed";
      case DAT_DTO_ERR_RECEIVER_NOT_READY: return "the peer had no receive posted";
      case DAT_DTO_ERR_PARTIAL_PACKET: return "only part of a packet arrived";
      default: return "transfer status " + std::to_string(value);
    }
  }

  boost::system::error_condition default_error_condition(int value) const noexcept override {
    switch (value) {
      case DAT_DTO_ERR_LOCAL_LENGTH: return errc::message_size;
      case DAT_DTO_ERR_LOCAL_PROTECTION:
      case DAT_DTO_ERR_REMOTE_ACCESS: return errc::permission_denied;
      default: return {value, *this};
    }
  }
};

inline constexpr DappleCategory kDappleCategory;
inline constexpr DatCategory kDatCategory;
inline constexpr TransferCategory kTransferCategory;

}  // namespace detail

// Its values are DAT_RETURNs.
inline const boost::system::error_category& dat_category() noexcept { return detail::kDatCategory; }

// Its values are DAT_DTO_COMPLETION_STATUSes.
inline const boost::system::error_category& transfer_category() noexcept {
  return detail::kTransferCategory;
}

inline boost::system::error_code make_error_code(Errc value) noexcept {
  return {static_cast<int>(value), detail::kDappleCategory};
}

// The last parameter of a blocking call. Pass an error_code to get the outcome there, or nothing
// to have a failure thrown as boost::system::system_error.
class OnError {
 public:
  OnError() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  OnError(boost::system::error_code& code) noexcept : code_(&code) {}

  void report(const boost::system::error_code& outcome, const char* operation) const {
    if (code_ != nullptr) {
      *code_ = outcome;
    } else if (outcome) {
      raise(outcome, operation);
    }
  }

 private:
  [[noreturn, gnu::noinline]] static void raise(boost::system::error_code outcome,
                                                const char* operation) {
    throw boost::system::system_error(outcome, operation);
  }

  boost::system::error_code* code_ = nullptr;
};

namespace detail {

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

// Its text is a sentence for people, without the category and value that Boost adds.
class Failure final : public boost::system::system_error {
 public:
  Failure(const error_code& code, const std::string& action)
      : system_error(code), text_("cannot " + action + ": " + code.message()) {}
  [[nodiscard]] const char* what() const noexcept override { return text_.what(); }

 private:
  std::runtime_error text_;  // a string whose copy cannot throw
};

[[noreturn, gnu::noinline]] inline void fail(error_code code, const char* action) {
  throw Failure(code, action);
}

inline void check(DAT_RETURN status, const char* action) {
  if (status != DAT_SUCCESS) [[unlikely]] {
    fail(from_dat(status), action);
  }
}

}  // namespace detail
}  // namespace dapple

template <>
struct boost::system::is_error_code_enum<dapple::Errc> : std::true_type {};
