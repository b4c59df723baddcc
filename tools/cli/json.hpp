#pragma once

#include <boost/json/value.hpp>
#include <string>
#include <string_view>

namespace dapple::tool {

namespace json = boost::json;

enum class JsonLayout { kIndented, kOneLine };

// Prints JSON on stdout. It is valid whatever bytes the strings hold.
void print_json(const json::value& value, JsonLayout layout = JsonLayout::kIndented);

inline json::value text_or_null(std::string_view text) {
  return text.empty() ? json::value() : json::value(text);
}

// The compact form that our own processes exchange. Strings keep their bytes, UTF-8 or not.
std::string encode_json(const json::object& object);
// Throws unless the text is one JSON object.
json::object decode_json(std::string_view text);

// These throw, naming the key, if the field is missing or does not fit.
std::string text_field(const json::object& object, std::string_view key);
std::uint64_t number_field(const json::object& object, std::string_view key, std::uint64_t least,
                           std::uint64_t most);
bool flag_field(const json::object& object, std::string_view key);

}  // namespace dapple::tool
