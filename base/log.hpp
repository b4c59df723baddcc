// Diagnostics: one line each, on stderr or syslog, chosen by DAPL_DBG_TYPE and DAPL_DBG_DEST.
#pragma once

#include <cstdint>
#include <sstream>
#include <string_view>

namespace dapple {

// Stock's mask bits.
enum class Topic : std::uint32_t {
  error = 0x1,
  warning = 0x2,
  evd = 0x4,
  cm = 0x8,
  ep = 0x10,
  device = 0x20,
  memory = 0x800000,
};

// Reads the DAPL_DBG_* variables again, as each open does. Throws Error for a bad value, after
// going back to the defaults so that the complaint itself is seen.
void configure_log();

bool log_enabled(Topic topic) noexcept;

// For memory registration: with Topic::memory on, warns if less than DAPL_DBG_SYS_MEM percent of
// the machine's memory is free.
void log_if_memory_low() noexcept;

// Escapes control characters, keeps errno, and raises no SIGPIPE.
void log_line(Topic topic, std::string_view text) noexcept;

// A warning that each open would repeat.
void warn_once(std::string_view text) noexcept;

template <typename... Parts>
[[gnu::cold]] void log(Topic topic, const Parts&... parts) noexcept {
  if (!log_enabled(topic)) return;
  try {
    std::ostringstream text;
    (text << ... << parts);
    log_line(topic, text.str());
  } catch (const std::exception&) {
    log_line(topic, "out of memory while writing a diagnostic");
  }
}

}  // namespace dapple
