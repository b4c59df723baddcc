#include "cli/json.hpp"

#include <boost/json/src.hpp>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <stdexcept>

#include "cli/text.hpp"

namespace dapple::tool {
namespace {

std::string json_string(std::string_view text) {
  return json::serialize(json::string_view(valid_utf8(text)));
}

// Boost.JSON neither indents nor checks UTF-8, and it writes 0.25 as 2.5E-1.
// `margin` starts each line at this depth, and `step` is added for the next.
std::string json_text(const json::value& value, const std::string& margin, const char* step) {
  if (value.is_string()) return json_string(value.get_string());
  if (value.is_double()) {
    const double number = value.get_double();
    return std::isfinite(number) ? concat(std::setprecision(12), number) : "null";
  }

  const std::string inner = margin + step;
  std::vector<std::string> lines;
  if (value.is_array()) {
    for (const json::value& item : value.get_array()) lines.push_back(json_text(item, inner, step));
  } else if (value.is_object()) {
    for (const auto& field : value.get_object()) {
      lines.push_back(json_string(field.key()) + ": " + json_text(field.value(), inner, step));
    }
  }
  if (lines.empty()) return json::serialize(value);
  return concat(value.is_array() ? '[' : '{', inner, join(lines, ',' + inner), margin,
                value.is_array() ? ']' : '}');
}

std::runtime_error bad_field(std::string_view key) {
  return std::runtime_error(concat("the peer sent a missing or bad '", key, "'"));
}

}  // namespace

void print_json(const json::value& value, JsonLayout layout) {
  const bool indented = layout == JsonLayout::kIndented;
  std::cout << json_text(value, indented ? "\n" : "", indented ? "  " : "") << '\n';
}

std::string encode_json(const json::object& object) { return json::serialize(object); }

json::object decode_json(std::string_view text) {
  json::parse_options options;
  options.allow_invalid_utf8 = true;
  boost::system::error_code error;
  json::value value = json::parse(text, error, {}, options);
  if (error || !value.is_object()) throw std::runtime_error("the peer does not speak our protocol");
  return std::move(value.get_object());
}

std::string text_field(const json::object& object, std::string_view key) {
  const json::value* field = object.if_contains(key);
  if (field == nullptr || !field->is_string()) throw bad_field(key);
  return {field->get_string().data(), field->get_string().size()};
}

std::uint64_t number_field(const json::object& object, std::string_view key, std::uint64_t least,
                           std::uint64_t most) {
  const json::value* field = object.if_contains(key);
  if (field == nullptr) throw bad_field(key);
  boost::system::error_code error;
  const auto number = field->to_number<std::uint64_t>(error);
  if (error || number < least || number > most) throw bad_field(key);
  return number;
}

bool flag_field(const json::object& object, std::string_view key) {
  const json::value* field = object.if_contains(key);
  if (field == nullptr || !field->is_bool()) throw bad_field(key);
  return field->get_bool();
}

}  // namespace dapple::tool
