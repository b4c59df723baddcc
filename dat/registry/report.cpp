#include "registry/report.hpp"

#include <syslog.h>

#include <cerrno>

#include "base/diagnostic.hpp"
#include "base/environment.hpp"

namespace dapple::dat {
namespace {

// Stock's default for both DAT_DBG_TYPE and DAT_DBG_DEST: errors, on stderr.
constexpr std::uint32_t kDefaultMask = 1;

std::uint32_t mask_in(const char* variable) {
  return environment_mask(variable, kDefaultMask).value_or(kDefaultMask);
}

}  // namespace

bool is_exhaustion(int error_number) {
  return error_number == EMFILE || error_number == ENFILE || error_number == ENOMEM;
}

bool is_reported(Subject subject) noexcept {
  return (mask_in("DAT_DBG_TYPE") & static_cast<std::uint32_t>(subject)) != 0;
}

void report(Subject subject, std::initializer_list<std::string_view> parts) noexcept {
  if (!is_reported(subject)) return;
  write_diagnostic(mask_in("DAT_DBG_DEST"), subject == Subject::error ? LOG_ERR : LOG_DEBUG,
                   "libdat2: ", parts);
}

void check_report_settings() {
  for (const char* variable : {"DAT_DBG_TYPE", "DAT_DBG_DEST"}) {
    if (environment_mask(variable, kDefaultMask)) continue;
    throw Error(failure(DAT_INVALID_PARAMETER),
                std::string(variable) + " must be a 32-bit mask such as 1 or 0x3");
  }
}

}  // namespace dapple::dat
