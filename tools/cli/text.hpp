// Text for people: formatting, and messages on stderr.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace dapple::tool {

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
// "a, b, c and 5 more"
std::string first_few(std::vector<std::string> parts, std::size_t most);
std::string decimal(double value, int places);
// "8 B", "64 KiB": exact, in the largest unit that divides the size.
std::string size_text(std::uint64_t bytes);
std::string errno_text(int error);

// Shows control characters and bytes that are not UTF-8 as \xNN, so that text from a file or a peer
// cannot drive the terminal.
std::string printable(std::string_view text);
// Replaces bytes that are not UTF-8 with U+FFFD.
std::string valid_utf8(std::string_view text);

// Prints one line on stderr, after the command's name.
void complain(std::string_view message);

// A line on stderr that is rewritten in place, and erased at the end. Silent unless at a terminal.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { show(""); }

  void show(std::string_view text) const;

 private:
  bool at_terminal_;
};

}  // namespace dapple::tool
