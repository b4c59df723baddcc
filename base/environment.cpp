#include "base/environment.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string>

#include "base/error.hpp"
#include "base/log.hpp"

namespace dapple {
namespace {

std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const auto first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

}  // namespace

std::optional<std::int64_t> parse_number(std::string_view text) noexcept {
  text = without_blanks(text);
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  int base = text.starts_with('0') ? 8 : 10;
  if (text.starts_with("0x") || text.starts_with("0X")) {
    text.remove_prefix(2);
    base = 16;
  }
  std::uint64_t digits = UINT64_MAX;  // from_chars leaves it alone on overflow
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, digits, base);
  if (result.ec == std::errc::invalid_argument || result.ptr != end) return std::nullopt;
  const auto magnitude = static_cast<std::int64_t>(std::min<std::uint64_t>(digits, INT64_MAX));
  return negative ? -magnitude : magnitude;
}

std::uint32_t clamped_number(std::string_view name, std::string_view text, std::uint32_t lowest,
                             std::uint32_t highest) {
  const auto value = parse_number(text);
  if (value && *value >= lowest && *value <= highest) return static_cast<std::uint32_t>(*value);
  const std::string complaint = std::string(name) + "=" + std::string(text) +
                                " is not a number from " + std::to_string(lowest) + " to " +
                                std::to_string(highest);
  if (!value) throw Error(failure(DAT_INVALID_PARAMETER), complaint);
  const std::uint32_t nearest = *value < lowest ? lowest : highest;
  warn_once(complaint + "; using " + std::to_string(nearest));
  return nearest;
}

std::string_view environment_text(const char* name) noexcept {
  const char* const value = secure_getenv(name);
  return value != nullptr ? without_blanks(value) : std::string_view{};
}

std::optional<std::uint32_t> environment_number(const char* name, std::uint32_t lowest,
                                                std::uint32_t highest) {
  const std::string_view text = environment_text(name);
  if (text.empty()) return std::nullopt;
  return clamped_number(name, text, lowest, highest);
}

std::optional<std::uint32_t> environment_mask(const char* name, std::uint32_t unset) noexcept {
  const std::string_view text = environment_text(name);
  if (text.empty()) return unset;
  const auto value = parse_number(text);
  if (!value) return std::nullopt;
  return static_cast<std::uint32_t>(std::min<std::int64_t>(*value, UINT32_MAX));
}

}  // namespace dapple
