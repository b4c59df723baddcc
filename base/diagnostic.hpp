// Writes one line to stderr or syslog. The provider's log() and the registry's report() both end
// here, once their own variables have said that the line is wanted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace dapple {

// The bits of DAPL_DBG_DEST and DAT_DBG_DEST.
inline constexpr std::uint32_t kToStderr = 0x1;
inline constexpr std::uint32_t kToSyslog = 0x2;

// `priority` is syslog's. It escapes control characters, keeps errno, and raises no SIGPIPE. Only
// syslog allocates.
void write_diagnostic(std::uint32_t targets, int priority, std::string_view prefix,
                      std::initializer_list<std::string_view> parts) noexcept;

// For lines that write_diagnostic has already formed.
void write_to_stderr(std::string_view lines) noexcept;

// Where this thread's note_cause writes; null for nowhere. Each library has its own.
void set_error_buffer(char* buffer, std::size_t size) noexcept;
// Stores why a call is failing, escaped as in a line, and cut to fit.
void note_cause(std::string_view cause) noexcept;

// Takes the error lines that one thread would write to stderr. libdat2 passes one to libdapple,
// which may be of another release, so this layout is fixed.
struct ErrorTrap {
  void (*take)(ErrorTrap* self, const char* line, std::size_t size) noexcept;
};

// This thread's, or null. Each library has its own.
ErrorTrap* error_trap() noexcept;
void set_error_trap(ErrorTrap* trap) noexcept;

// What the `extension` field of libdapple's provider table points to. It was null in release 0.1.
struct ProviderDiagnostics {
  void (*set_error_trap)(ErrorTrap* trap) noexcept;
};

}  // namespace dapple
