#pragma once

#include <initializer_list>
#include <string_view>

namespace dapple::v1 {

// Writes one line where the registry's errors go.
void report_error(std::initializer_list<std::string_view> parts) noexcept;

}  // namespace dapple::v1
