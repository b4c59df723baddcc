#include "base/diagnostic.hpp"

#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <span>

#include "base/sigpipe_guard.hpp"
#include "base/stdio_guard.hpp"

namespace dapple {
namespace {

// Initial-exec, so that reporting a lack of memory never allocates.
[[gnu::tls_model("initial-exec")]] thread_local ErrorTrap* current_trap = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local std::span<char> error_buffer;

// UTF-8 passes, but for U+0080 to U+009F, which are controls that some terminals obey.
bool is_printable(unsigned char byte, unsigned char previous) {
  if (byte < 0x80) return byte >= ' ' && byte <= '~';
  return byte >= 0xA0 || (previous >= 0x80 && previous != 0xC2);
}

// At most PIPE_BUF bytes, so that the lines of many ranks never interleave.
class DiagnosticLine {
 public:
  void append_escaped(std::string_view text) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    constexpr std::size_t kRoomToFinish = 8;
    for (const char letter : text) {
      cut_ = cut_ || size_ + kRoomToFinish > bytes_.size();
      if (cut_) return;
      const auto byte = static_cast<unsigned char>(letter);
      if (is_printable(byte, static_cast<unsigned char>(size_ == 0 ? ' ' : bytes_[size_ - 1]))) {
        bytes_[size_++] = letter;
      } else {
        const std::array escape{'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
        append({escape.data(), escape.size()});
      }
    }
  }

  std::string_view finish() {
    append(cut_ ? "...\n" : "\n");
    return {bytes_.data(), size_};
  }

 private:
  void append(std::string_view part) { size_ += part.copy(&bytes_[size_], bytes_.size() - size_); }

  std::array<char, PIPE_BUF> bytes_{};
  std::size_t size_ = 0;
  bool cut_ = false;
};

}  // namespace

void write_diagnostic(std::uint32_t targets, int priority, std::string_view prefix,
                      std::initializer_list<std::string_view> parts) noexcept {
  const int saved_errno = errno;
  DiagnosticLine line;
  line.append_escaped(prefix);
  for (const std::string_view part : parts) line.append_escaped(part);
  const std::string_view text = line.finish();
  if ((targets & kToStderr) != 0) {
    if (current_trap != nullptr && priority == LOG_ERR) {
      current_trap->take(current_trap, text.data(), text.size());
    } else {
      write_to_stderr(text);
    }
  }
  if ((targets & kToSyslog) != 0) {
    const StdioGuard stdio;
    // No openlog: the identity and the facility belong to the program.
    ::syslog(priority, "%.*s", static_cast<int>(text.size() - 1), text.data());
  }
  errno = saved_errno;
}

void write_to_stderr(std::string_view lines) noexcept {
  const SigpipeGuard no_signal;
  while (!lines.empty()) {
    const std::size_t newline = lines.find('\n');
    const std::size_t size = newline == std::string_view::npos ? lines.size() : newline + 1;
    const ssize_t written = TEMP_FAILURE_RETRY(::write(STDERR_FILENO, lines.data(), size));
    if (written <= 0) return;
    lines.remove_prefix(static_cast<std::size_t>(written));
  }
}

void set_error_buffer(char* buffer, std::size_t size) noexcept {
  error_buffer = {buffer, buffer == nullptr ? 0 : size};
}

void note_cause(std::string_view cause) noexcept {
  if (error_buffer.empty()) return;
  DiagnosticLine line;
  line.append_escaped(cause);
  const std::string_view text = line.finish();
  const std::size_t size = std::min(text.size(), error_buffer.size()) - 1;  // less the newline
  error_buffer[text.copy(error_buffer.data(), size)] = '\0';
}

ErrorTrap* error_trap() noexcept { return current_trap; }

void set_error_trap(ErrorTrap* trap) noexcept { current_trap = trap; }

}  // namespace dapple
