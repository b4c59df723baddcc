// What a subcommand declares, and the arguments that it is given.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace dapple::tool {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

using Seconds = std::chrono::duration<double>;

// The command line is wrong. Any other exception means that the work failed.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Option {
  const char* names;  // "long" or "long,s"
  const char* value;  // the value's name in the help, or null for a switch
  const char* help;
};

inline constexpr Option kJsonOption{"json", nullptr, "print the result as JSON"};

// The accessors throw UsageError, naming the option, for a value that does not fit.
struct Arguments {
  std::map<std::string, std::string> options;
  std::vector<std::string> operands;

  [[nodiscard]] bool has(const std::string& name) const { return options.contains(name); }
  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;
  // The comma-separated parts of the value; none if the option is absent.
  [[nodiscard]] std::vector<std::string> list(const std::string& name) const;
  [[nodiscard]] std::optional<std::uint64_t> number(const std::string& name, std::uint64_t least,
                                                    std::uint64_t most) const;
  [[nodiscard]] std::optional<Seconds> seconds(const std::string& name,
                                               Seconds most = std::chrono::hours(1)) const;
  void forbid_together(const std::string& first, const std::string& second) const;
};

// Reads a whole number, which may end in K, M or G for powers of 1024.
std::uint64_t parse_number(const std::string& option, std::string_view text, std::uint64_t least,
                           std::uint64_t most);

enum class Operands { kNone, kOptionalOne, kProgram };

struct Command {
  const char* name;
  const char* summary;
  const char* usage;  // the text above the options in the help
  Operands operands;
  std::vector<Option> options;
  int (*run)(const Arguments&);
};

// Parses the words after the command's name, then prints its help or runs it.
int execute(const Command& command, const std::vector<std::string>& words);

Command check_command();
Command conf_command();
Command doctor_command();
Command info_command();
Command perf_command();
Command ping_command();
Command run_command();
Command status_command();

}  // namespace dapple::tool
