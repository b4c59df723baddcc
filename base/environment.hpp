// Numbers from the environment and from dat.conf, checked before use.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace dapple {

// Decimal, octal (010) or hex (0x10), perhaps signed, with nothing else but blanks around it. One
// that does not fit saturates.
std::optional<std::int64_t> parse_number(std::string_view text) noexcept;

// The number in `text`, clamped with a warning: job scripts written for stock, which checks
// nothing, hold values out of range. Throws Error if it is no number. Messages call it NAME=TEXT.
std::uint32_t clamped_number(std::string_view name, std::string_view text, std::uint32_t lowest,
                             std::uint32_t highest);

// Empty if the variable is unset or blank.
std::string_view environment_text(const char* name) noexcept;

// As clamped_number, and empty if the variable is unset or blank.
std::optional<std::uint32_t> environment_number(const char* name, std::uint32_t lowest,
                                                std::uint32_t highest);

// A bit mask, in which -1 sets every bit. Empty if the variable holds something other than a
// number.
std::optional<std::uint32_t> environment_mask(const char* name, std::uint32_t unset) noexcept;

}  // namespace dapple
