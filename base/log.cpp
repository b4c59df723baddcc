#include "base/log.hpp"

#include <sys/sysinfo.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstdio>

#include "base/diagnostic.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"

namespace dapple {
namespace {

constexpr std::uint32_t kDefaultTopics = 0x3;
constexpr std::uint32_t kDefaultLowMemoryPercent = 5;

struct LogOptions {
  std::atomic<bool> loaded{false};
  std::atomic<std::uint32_t> topics{kDefaultTopics};
  std::atomic<std::uint32_t> targets{kToStderr};
  std::atomic<std::uint32_t> low_memory_percent{kDefaultLowMemoryPercent};
};
constinit LogOptions log_options;

const LogOptions& current_log_options() noexcept {
  if (!log_options.loaded) {
    try {
      configure_log();
    } catch (const std::exception&) {
      // The defaults stand, and the next open reports the bad value.
    }
  }
  return log_options;
}

std::uint32_t topic_mask(const char* name, std::uint32_t unset) {
  if (const auto mask = environment_mask(name, unset)) return *mask;
  throw Error(failure(DAT_INVALID_PARAMETER), std::string(name) + "=" +
                                                  std::string(environment_text(name)) +
                                                  " is not a mask such as 3 or 0x3b");
}

int syslog_priority(Topic topic) {
  switch (topic) {
    case Topic::error: return LOG_ERR;
    case Topic::warning:
    case Topic::memory: return LOG_WARNING;
    default: return LOG_DEBUG;
  }
}

}  // namespace

void configure_log() {
  log_options.loaded = true;  // first, because reading a variable may log
  try {
    log_options.topics =
        topic_mask("DAPL_DBG_TYPE", kDefaultTopics) | topic_mask("DAPL_DBG_LEVEL", 0);
    log_options.targets =
        environment_number("DAPL_DBG_DEST", 0, kToStderr | kToSyslog).value_or(kToStderr);
    log_options.low_memory_percent =
        environment_number("DAPL_DBG_SYS_MEM", 0, 100).value_or(kDefaultLowMemoryPercent);
  } catch (const std::exception&) {
    log_options.topics = kDefaultTopics;
    log_options.targets = kToStderr;
    throw;
  }
}

bool log_enabled(Topic topic) noexcept {
  return (current_log_options().topics & static_cast<std::uint32_t>(topic)) != 0;
}

void log_if_memory_low() noexcept {
  struct sysinfo memory {};
  if (!log_enabled(Topic::memory) || ::sysinfo(&memory) != 0) return;
  const std::uint64_t percent =
      std::uint64_t{memory.freeram} * 100 / std::max<std::uint64_t>(memory.totalram, 1);
  if (percent < log_options.low_memory_percent) {
    log(Topic::memory, "registering memory with only ", percent, "% of this machine's memory free");
  }
}

void log_line(Topic topic, std::string_view text) noexcept {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), host.size() - 1);
  std::array<char, HOST_NAME_MAX + 32> prefix{};
  std::snprintf(prefix.data(), prefix.size(), "dapple[%s:%d]: ", host.data(), ::getpid());
  write_diagnostic(current_log_options().targets, syslog_priority(topic), prefix.data(), {text});
}

void warn_once(std::string_view text) noexcept {
  // Hashes of the warnings so far. If it fills up, further ones repeat.
  static constinit std::array<std::atomic<std::size_t>, 64> given{};
  if (!log_enabled(Topic::warning)) return;
  const std::size_t hash = std::hash<std::string_view>()(text) | 1U;
  for (auto& slot : given) {
    std::size_t found = 0;
    if (slot.compare_exchange_strong(found, hash)) break;
    if (found == hash) return;
  }
  log_line(Topic::warning, text);
}

}  // namespace dapple
