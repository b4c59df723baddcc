#include "text.hpp"

#include <algorithm>
#include <array>
#include <boost/endian/conversion.hpp>
#include <boost/nowide/utf/convert.hpp>
#include <cstddef>
#include <cstring>
#include <span>

namespace dapple::dat {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  std::size_t width;
  bool big_endian;
};

// Without a byte-order mark, the zero bytes of the first two characters give a wide encoding away.
Encoding detect_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) return {4, false};
  if (bytes.starts_with("\0\0\xFE\xFF"sv)) return {4, true};
  if (bytes.starts_with("\xFF\xFE")) return {2, false};
  if (bytes.starts_with("\xFE\xFF")) return {2, true};
  std::string shape;
  for (const char byte : bytes.substr(0, 4)) shape += byte == '\0' ? '0' : 'x';
  if (shape == "x0x0") return {2, false};
  if (shape == "0x0x") return {2, true};
  if (shape == "x000") return {4, false};
  if (shape == "000x") return {4, true};
  return {1, false};
}

// A broken character becomes U+FFFD, so that it spoils at most its own line.
template <typename Unit>
std::string decode(std::string_view bytes, boost::endian::order order) {
  std::basic_string<Unit> units(bytes.size() / sizeof(Unit), Unit{});
  std::memcpy(units.data(), bytes.data(), units.size() * sizeof(Unit));
  for (Unit& unit : units) {
    boost::endian::conditional_reverse_inplace(unit, order, boost::endian::order::native);
  }
  return boost::nowide::utf::convert_string<char>(units.data(), units.data() + units.size());
}

std::string to_utf8(std::string_view bytes) {
  const Encoding encoding = detect_encoding(bytes);
  if (encoding.width == 1) return std::string(bytes);
  const auto order = encoding.big_endian ? boost::endian::order::big : boost::endian::order::little;
  return encoding.width == 2 ? decode<char16_t>(bytes, order) : decode<char32_t>(bytes, order);
}

struct Spelling {
  std::string_view from;
  std::string_view to;
};

constexpr std::array<Spelling, 18> kSpellings{{
    {"\r\r\n", "\n"},  // converted to CRLF twice
    {"\r\n", "\n"},
    {"\r", "\n"},
    {"\x1A", ""},    // DOS end-of-file mark
    {"\uFEFF", ""},  // also in the middle, where files were joined
    {"\u200B", ""},
    {"\u00A0", " "},
    {"\u202F", " "},
    {"\u3000", " "},
    {"\u201C", "\""},
    {"\u201D", "\""},
    {"\u201E", "\""},
    {"\u2018", "'"},
    {"\u2019", "'"},
    {"\u2028", "\n"},
    // Windows-1252. After an ASCII character these bytes cannot be UTF-8.
    {"\xA0", " "},
    {"\x93", "\""},
    {"\x94", "\""},
}};
constexpr std::size_t kSingleByteSpellings = 3;

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

}  // namespace

std::string plain_text(std::string_view bytes) {
  const std::string utf8 = to_utf8(bytes);
  std::string text;
  text.reserve(utf8.size());
  for (std::string_view rest = utf8; !rest.empty();) {
    const bool after_ascii = text.empty() || is_ascii(text.back());
    const bool ordinary = is_ascii(rest.front()) && rest.front() >= ' ';
    const std::span<const Spelling> candidates(
        kSpellings.data(),
        ordinary ? 0 : kSpellings.size() - (after_ascii ? 0 : kSingleByteSpellings));
    const auto match = std::find_if(candidates.begin(), candidates.end(),
                                    [&](const Spelling& s) { return rest.starts_with(s.from); });
    const Spelling step =
        match != candidates.end() ? *match : Spelling{rest.substr(0, 1), rest.substr(0, 1)};
    text += step.to;
    rest.remove_prefix(step.from.size());
  }
  return text;
}

}  // namespace dapple::dat
