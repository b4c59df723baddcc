#include "base/open_attempt.hpp"

#include <pthread.h>

#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

namespace dapple {
namespace {

// The failures since an adapter last opened.
struct Search {
  std::mutex mutex;
  bool has_spoken = false;
  std::size_t last_name_hash = 0;
  std::size_t held_size = 0;
};
constinit Search search;
// Room for hundreds of lines, whose pages cost nothing until they are written. Later ones are lost.
constinit std::array<char, std::size_t{64} << 10> held_lines{};

[[gnu::constructor]] void forget_search_at_fork() {
  ::pthread_atfork(nullptr, nullptr, [] { std::construct_at(&search); });
}

[[gnu::destructor]] void write_held_lines() {
  const std::unique_lock lock(search.mutex, std::try_to_lock);
  if (!lock || search.held_size == 0) return;
  write_to_stderr({held_lines.data(), std::exchange(search.held_size, 0)});
}

// A line names its library, and perhaps the call: "libdat2: dat_ia_open NAME: CAUSE\n".
std::string_view cause_in(std::string_view line) {
  const auto skip_field = [&line] {
    const std::size_t end = line.find(": ");
    if (end != std::string_view::npos) line.remove_prefix(end + 2);
  };
  skip_field();
  if (line.starts_with("dat_ia_open")) skip_field();
  return line.substr(0, line.find('\n'));
}

}  // namespace

OpenAttempt::OpenAttempt(std::string_view name) noexcept
    : ErrorTrap{take_line}, name_hash_(std::hash<std::string_view>()(name)) {
  if (outermost_) set_error_trap(this);
}

OpenAttempt::~OpenAttempt() {
  if (outermost_) set_error_trap(nullptr);
}

void OpenAttempt::may_be_searching() noexcept {
  const std::lock_guard lock(search.mutex);
  // A program that tries the same name again has changed something, and wants to hear the result.
  const bool is_retry = search.held_size == 0 && search.last_name_hash == name_hash_;
  holds_back_ = search.has_spoken && !is_retry;
}

void OpenAttempt::succeeded() const noexcept {
  if (!outermost_) return;
  const std::lock_guard lock(search.mutex);
  search.has_spoken = false;
  search.held_size = 0;
}

void OpenAttempt::note_listing_error() noexcept {
  const std::lock_guard lock(search.mutex);
  search.has_spoken = true;
}

void OpenAttempt::take_line(ErrorTrap* self, const char* line, std::size_t size) noexcept {
  const auto& attempt = static_cast<const OpenAttempt&>(*self);
  const std::string_view text(line, size);
  note_cause(cause_in(text));
  if (!attempt.holds_back_) write_to_stderr(text);
  const std::lock_guard lock(search.mutex);
  search.has_spoken = true;
  search.last_name_hash = attempt.name_hash_;
  if (attempt.holds_back_ && size <= held_lines.size() - search.held_size) {
    search.held_size += text.copy(&held_lines[search.held_size], size);
  }
}

}  // namespace dapple
