#include "base/environment.hpp"

#include <charconv>
#include <cstdlib>
#include <string>

#include "base/error.hpp"

namespace dapple {
namespace {

std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const auto first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

}  // namespace

std::optional<std::uint64_t> parse_number(std::string_view text) noexcept {
  text = without_blanks(text);
  int base = text.starts_with('0') ? 8 : 10;
  if (text.starts_with("0x") || text.starts_with("0X")) {
    text.remove_prefix(2);
    base = 16;
  }
  std::uint64_t value = 0;
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value, base);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

std::string_view environment_text(const char* name) noexcept {
  const char* const value = secure_getenv(name);
  return value != nullptr ? without_blanks(value) : std::string_view{};
}

std::optional<std::uint32_t> environment_number(const char* name, std::uint32_t lowest,
                                                std::uint32_t highest) {
  const std::string_view text = environment_text(name);
  if (text.empty()) return std::nullopt;
  const auto value = parse_number(text);
  if (!value || *value < lowest || *value > highest) {
    throw Error(failure(DAT_INVALID_PARAMETER),
                std::string(name) + "=" + std::string(text) + " is not a number from " +
                    std::to_string(lowest) + " to " + std::to_string(highest));
  }
  return static_cast<std::uint32_t>(*value);
}

}  // namespace dapple
