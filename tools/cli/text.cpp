#include "cli/text.hpp"

#include <unistd.h>

#include <boost/nowide/utf/utf.hpp>
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <system_error>

namespace dapple::tool {
namespace {

namespace utf = boost::nowide::utf;

// Copies the characters that `keep` accepts, and replaces each other byte.
template <typename Keep, typename Replace>
std::string filter_characters(std::string_view text, Keep keep, Replace replace) {
  std::string result;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    const char* after = next;
    const utf::code_point character = utf::utf_traits<char>::decode(after, end);
    if (character != utf::illegal && character != utf::incomplete && keep(character)) {
      result.append(next, after);
      next = after;
    } else {
      result += replace(static_cast<unsigned char>(*next++));
    }
  }
  return result;
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (;;) {
    const std::size_t end = text.find(separator);
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string first_few(std::vector<std::string> parts, std::size_t most) {
  if (parts.size() <= most) return join(parts, ", ");
  const std::size_t more = parts.size() - most;
  parts.resize(most);
  return concat(join(parts, ", "), " and ", more, " more");
}

std::string decimal(double value, int places) {
  return concat(std::fixed, std::setprecision(places), value);
}

std::string size_text(std::uint64_t bytes) {
  for (const char* unit : {" B", " KiB", " MiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) return concat(bytes, unit);
    bytes /= 1024;
  }
  return concat(bytes, " GiB");
}

std::string errno_text(int error) { return std::generic_category().message(error); }

std::string printable(std::string_view text) {
  return filter_characters(
      text, [](utf::code_point code) { return code >= 0xa0 || (code >= 0x20 && code < 0x7f); },
      [](unsigned byte) { return concat("\\x", std::hex, std::setw(2), std::setfill('0'), byte); });
}

std::string valid_utf8(std::string_view text) {
  return filter_characters(
      text, [](utf::code_point) { return true; }, [](unsigned) { return "\xef\xbf\xbd"; });
}

void complain(std::string_view message) {
  std::cerr << concat("dapple: ", printable(message), '\n');
}

Progress::Progress() {
  const char* terminal = std::getenv("TERM");
  at_terminal_ =
      isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void Progress::show(std::string_view text) const {
  if (at_terminal_) std::cerr << concat("\r\033[K", printable(text));
}

}  // namespace dapple::tool
