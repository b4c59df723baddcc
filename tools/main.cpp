#include <algorithm>
#include <iomanip>
#include <iostream>

#include "cli/command.hpp"
#include "cli/text.hpp"

namespace dapple::tool {
namespace {

void print_overview(std::ostream& out, const std::vector<Command>& commands) {
  out << "Usage: dapple COMMAND [OPTION...]\n\n"
         "Runs, inspects and measures DAT 2.0 programs and adapters.\n\nCommands:\n";
  for (const Command& command : commands) {
    out << "  " << std::left << std::setw(8) << command.name << command.summary << '\n';
  }
  out << "\nOptions:\n"
         "  -h, --help     print this help; after a command, print that command's\n"
         "      --version  print the version\n\n"
         "Exit status: 0 success, 1 failure, 2 wrong usage.\n";
}

int dispatch(std::vector<std::string> words) {
  const std::vector<Command> commands{run_command(),    status_command(), info_command(),
                                      doctor_command(), conf_command(),   ping_command(),
                                      perf_command(),   check_command()};
  if (words.empty()) {
    print_overview(std::cerr, commands);
    return kExitUsage;
  }
  if (words.size() == 2 && words[0] == "help") words = {words[1], "--help"};
  const std::string& first = words.front();
  if (first == "--help" || first == "-h" || first == "help") {
    print_overview(std::cout, commands);
    return 0;
  }
  if (first == "--version") {
    std::cout << "dapple " << DAPPLE_TOOL_VERSION << '\n';
    return 0;
  }

  const auto command = std::find_if(commands.begin(), commands.end(),
                                    [&](const Command& each) { return first == each.name; });
  if (command == commands.end()) {
    complain(concat("unknown ", first.starts_with('-') ? "option" : "command", " '", first,
                    "'; try 'dapple --help'"));
    return kExitUsage;
  }
  try {
    return execute(*command, {words.begin() + 1, words.end()});
  } catch (const UsageError& error) {
    complain(concat(error.what(), "; try 'dapple ", first, " --help'"));
    return kExitUsage;
  }
}

}  // namespace
}  // namespace dapple::tool

int main(int argc, char** argv) {
  using namespace dapple::tool;
  try {
    const int status = dispatch({argv + std::min(argc, 1), argv + argc});
    if (!std::cout.flush()) throw std::runtime_error("cannot write the output");
    return status;
  } catch (const std::exception& error) {
    complain(error.what());
    return kExitFailure;
  }
}
