#include "base/log.hpp"

#include <sys/sysinfo.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>

#include "base/environment.hpp"
#include "base/sigpipe_guard.hpp"

namespace dapple {
namespace {

constexpr std::uint32_t kDefaultTopics = 0x3;
constexpr std::uint32_t kToStderr = 0x1;
constexpr std::uint32_t kToSyslog = 0x2;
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

// One write of at most PIPE_BUF bytes, so that lines from many ranks never interleave.
class LogLine {
 public:
  explicit LogLine(std::string_view text) {
    std::array<char, HOST_NAME_MAX + 1> host{};
    ::gethostname(host.data(), host.size() - 1);
    std::array<char, HOST_NAME_MAX + 32> prefix{};
    std::snprintf(prefix.data(), prefix.size(), "dapple[%s:%d]: ", host.data(), ::getpid());
    append_escaped(prefix.data());
    append_escaped(text);
    append("\n");
  }

  [[nodiscard]] std::string_view text() const { return {bytes_.data(), size_}; }

 private:
  void append(std::string_view part) { size_ += part.copy(&bytes_[size_], bytes_.size() - size_); }

  void append_escaped(std::string_view text) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    constexpr std::size_t kRoomToFinish = 8;
    for (const char letter : text) {
      if (size_ + kRoomToFinish > bytes_.size()) return append("...");
      const auto byte = static_cast<unsigned char>(letter);
      if (byte >= ' ' && byte <= '~') {
        bytes_[size_++] = letter;
      } else {
        const std::array escape{'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
        append({escape.data(), escape.size()});
      }
    }
  }

  std::array<char, PIPE_BUF> bytes_{};
  std::size_t size_ = 0;
};

void write_to_stderr(std::string_view text) {
  const SigpipeGuard no_signal;
  while (!text.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(STDERR_FILENO, text.data(), text.size()));
    if (written <= 0) return;
    text.remove_prefix(static_cast<std::size_t>(written));
  }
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
  try {
    log_options.topics =
        environment_number("DAPL_DBG_TYPE", 0, UINT32_MAX).value_or(kDefaultTopics) |
        environment_number("DAPL_DBG_LEVEL", 0, UINT32_MAX).value_or(0);
    log_options.targets =
        environment_number("DAPL_DBG_DEST", 0, kToStderr | kToSyslog).value_or(kToStderr);
    log_options.low_memory_percent =
        environment_number("DAPL_DBG_SYS_MEM", 0, 100).value_or(kDefaultLowMemoryPercent);
    log_options.loaded = true;
  } catch (const std::exception&) {
    log_options.topics = kDefaultTopics;
    log_options.targets = kToStderr;
    log_options.loaded = true;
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
  const int saved_errno = errno;
  const std::uint32_t targets = current_log_options().targets;
  const LogLine line(text);
  if ((targets & kToStderr) != 0) write_to_stderr(line.text());
  // No openlog: the identity and the facility's default belong to the program.
  if ((targets & kToSyslog) != 0) {
    ::syslog(syslog_priority(topic), "%.*s", static_cast<int>(line.text().size() - 1),
             line.text().data());
  }
  errno = saved_errno;
}

}  // namespace dapple
