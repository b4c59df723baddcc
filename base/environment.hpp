// Numbers from the environment and from dat.conf, checked before use.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace dapple {

// Decimal, octal (010) or hex (0x10), with nothing else but blanks around it.
std::optional<std::uint64_t> parse_number(std::string_view text) noexcept;

// Empty if the variable is unset or blank.
std::string_view environment_text(const char* name) noexcept;

// Empty if the variable is unset or blank. Throws Error unless it is a number within the range.
std::optional<std::uint32_t> environment_number(const char* name, std::uint32_t lowest,
                                                std::uint32_t highest);

}  // namespace dapple
