// Failures, and diagnostics as DAT_DBG_TYPE and DAT_DBG_DEST ask for them.
#pragma once

#include <dat2/udat.h>

#include <cstdint>
#include <initializer_list>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace dapple::dat {

constexpr DAT_RETURN kUnknownName = failure(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
constexpr DAT_RETURN kUnknownAdapter = failure(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA);
constexpr DAT_RETURN kOutOfResources = failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);

bool is_exhaustion(int error_number);

// Stock's mask bits.
enum class Subject : std::uint32_t {
  error = 0x1,
  general = 0x2,
  conf = 0x4,
  loading = 0x8,
  provider_calls = 0x10,
  consumer_calls = 0x20,
};

bool is_reported(Subject subject) noexcept;

// Writes one line, and allocates nothing.
void report(Subject subject, std::initializer_list<std::string_view> parts) noexcept;

// Throws Error if DAT_DBG_TYPE or DAT_DBG_DEST is not a number.
void check_report_settings();

// Runs the body of a C call. An exception becomes a return code and one line of diagnostic.
template <typename Body>
DAT_RETURN guarded(std::string_view call, std::string_view name, Body body) {
  const auto say = [&](std::string_view cause) {
    report(Subject::error, {call, name.empty() ? "" : " ", name, ": ", cause});
  };
  try {
    report(Subject::consumer_calls, {call, " ", name});
    return body();
  } catch (const Error& error) {
    say(error.what());
    return error.code();
  } catch (const std::bad_alloc&) {
    say("out of memory; free some, or raise the limit (ulimit -v, or the cgroup's)");
    return kOutOfResources;
  } catch (const std::exception& other) {
    say(other.what());
    return failure(DAT_INTERNAL_ERROR);
  }
}

}  // namespace dapple::dat
