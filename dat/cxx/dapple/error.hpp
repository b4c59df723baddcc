// The error codes of the C++ API, and how blocking calls report them.
#pragma once

#include <dapple/extensions.h>

#include <array>
#include <boost/asio/error.hpp>
#include <boost/system/error_code.hpp>
#include <boost/system/system_error.hpp>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace dapple {

// The failures for which neither DAT nor Asio has a code.
enum class Errc { unknown_peer = 1, not_registered, not_listening, already_member, not_member };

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
      case Errc::not_listening: return "the socket does not listen";
      case Errc::already_member: return "the socket has joined that group already";
      case Errc::not_member: return "the socket has not joined that group";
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
    std::string text = std::string(words_for(status)) + " (" + type;
    if (DAT_GET_SUBTYPE(status) != 0) text.append(", ").append(subtype);
    return text + ")";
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

 private:
  static const char* words_for(DAT_RETURN status) noexcept {
    switch (DAT_GET_TYPE(status)) {
      case DAT_SUCCESS: return "success";
      case DAT_ABORT: return "the object was freed meanwhile";
      case DAT_CONN_QUAL_IN_USE: return "something else listens on that qualifier or its TCP port";
      case DAT_CONN_QUAL_UNAVAILABLE: return "the qualifier's TCP port may not be used";
      case DAT_PORT_IN_USE: return "the port is in use";
      case DAT_INSUFFICIENT_RESOURCES: return "memory, descriptors or room in a queue ran out";
      case DAT_INVALID_ADDRESS: return "this adapter cannot use or reach that address";
      case DAT_INVALID_HANDLE: return "the object is gone, or is of the wrong kind";
      case DAT_INVALID_PARAMETER: return "a setting or an argument is not valid";
      case DAT_INVALID_STATE: return "the object's state does not allow it";
      case DAT_LENGTH_ERROR: return "the message is too long";
      case DAT_MODEL_NOT_SUPPORTED:
      case DAT_NOT_IMPLEMENTED: return "this adapter does not have that feature";
      case DAT_PRIVILEGES_VIOLATION: return "the memory is not registered with that right";
      case DAT_PROTECTION_VIOLATION: return "the memory belongs to another protection zone";
      case DAT_PROVIDER_NOT_FOUND: return "there is no such adapter, or it does not work";
      case DAT_TIMEOUT_EXPIRED: return "the time ran out";
      default: return "the provider could not do it";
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

// See CauseTrap.
inline thread_local std::array<char, 1024> providers_cause{};

// Its text is a sentence for people, without the category and value that Boost adds.
class Failure final : public boost::system::system_error {
 public:
  Failure(const error_code& code, const std::string& action)
      : system_error(code), text_("cannot " + action + ": " + cause_of(code)) {}
  [[nodiscard]] const char* what() const noexcept override { return text_.what(); }

 private:
  static std::string cause_of(const error_code& code) {
    if (code.category() == kDatCategory && providers_cause[0] != '\0')
      return providers_cause.data();
    if (code == asio::error::connection_refused) return "nobody listens there, or it refused";
    if (code == asio::error::connection_reset) return "the peer closed, died or was cut off";
    if (code.category() == kDappleCategory &&
        code.value() == static_cast<int>(Errc::unknown_peer)) {
      return code.message() + ", and has not been heard from lately";
    }
    if (code == asio::error::timed_out) return "the time ran out";
    if (code == asio::error::bad_descriptor) return "it is closed, or was moved from";
    if (code == asio::error::operation_aborted) return "it was cancelled or closed meanwhile";
    if (code == asio::error::not_connected) return "it has not been connected";
    return code.message();
  }

  std::runtime_error text_;  // a string whose copy cannot throw
};

[[noreturn, gnu::noinline]] inline void fail(error_code code, const char* action) {
  throw Failure(code, action);
}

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

  // The exception says "cannot ACTION: CAUSE".
  void report(const boost::system::error_code& outcome, const char* action) const {
    if (code_ != nullptr) {
      *code_ = outcome;
    } else if (outcome) {
      detail::fail(outcome, action);
    }
  }

 private:
  boost::system::error_code* code_ = nullptr;
};

}  // namespace dapple

template <>
struct boost::system::is_error_code_enum<dapple::Errc> : std::true_type {};
