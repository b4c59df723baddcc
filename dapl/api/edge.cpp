#include "edge.hpp"

#include <new>
#include <system_error>

#include "base/diagnostic.hpp"
#include "base/log.hpp"

namespace dapple::api {
namespace {

DAT_RETURN code_for(std::error_code code) {
  using std::errc;
  if (code == errc::message_size || code == errc::invalid_argument ||
      code == errc::wrong_protocol_type) {
    return failure(DAT_INVALID_PARAMETER);
  }
  if (code == errc::address_family_not_supported) {
    return failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
  }
  if (code == errc::network_unreachable || code == errc::host_unreachable) {
    return failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);
  }
  if (code == errc::too_many_files_open || code == errc::too_many_files_open_in_system ||
      code == errc::not_enough_memory || code == errc::no_buffer_space ||
      code == errc::no_space_on_device || code == errc::resource_unavailable_try_again ||
      code == errc::address_not_available) {
    return core::kNoMemory;
  }
  return failure(DAT_INTERNAL_ERROR);
}

}  // namespace

// It allocates nothing, since the caller is inside the allocator.
DAT_RETURN reject_call_from_hook() noexcept {
  if (log_enabled(Topic::error)) {
    log_line(Topic::error,
             "a hook on free() called DAT while Dapple was freeing memory; make the call later");
  }
  return failure(DAT_INVALID_STATE);
}

DAT_RETURN report(std::string_view call, const std::exception& error,
                  std::string_view subject) noexcept {
  if (const auto* status = dynamic_cast<const core::StatusError*>(&error)) return status->code();
  DAT_RETURN code = failure(DAT_INTERNAL_ERROR);
  const char* cause = error.what();
  if (const auto* known = dynamic_cast<const Error*>(&error)) {
    code = known->code();
  } else if (const auto* system = dynamic_cast<const std::system_error*>(&error)) {
    code = code_for(system->code());
  } else if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    code = core::kNoMemory;
    cause = "out of memory; free some, or raise the limit (ulimit -v, or the cgroup's memory.max)";
  }
  note_cause(cause);
  log(Topic::error, call, subject.empty() ? "" : " ", subject, ": ", cause);
  return code;
}

}  // namespace dapple::api
