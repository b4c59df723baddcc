// `dapple status`: its options, and when it looks.
#include <unistd.h>

#include <iostream>
#include <limits>
#include <thread>

#include "cli/command.hpp"
#include "cli/text.hpp"
#include "status/report.hpp"

namespace dapple::tool {
namespace {

std::vector<ProcessView> view_chosen(std::optional<pid_t> pid) {
  if (!pid) return view_processes();
  ProcessView process = view_process(*pid);
  if (!process.adapters.empty()) return {std::move(process)};
  throw std::runtime_error(
      process.problem.empty()
          ? concat("process ", *pid, " has no Dapple adapter open, or its Dapple has no status")
          : concat("cannot show process ", *pid, ": ", process.problem));
}

int status_main(const Arguments& arguments) {
  arguments.forbid_together("prometheus", "json");
  arguments.forbid_together("prometheus", "watch");
  arguments.forbid_together("prometheus", "interval");
  const bool watch = arguments.has("watch");
  if (arguments.has("count") && !watch) throw UsageError("--count needs --watch");
  const Seconds interval = arguments.seconds("interval").value_or(Seconds(watch ? 1 : 0.2));
  constexpr auto kEndless = std::numeric_limits<std::uint64_t>::max();
  const std::uint64_t count = arguments.number("count", 1, kEndless).value_or(watch ? kEndless : 1);
  std::optional<pid_t> pid;
  if (!arguments.operands.empty()) {
    const std::string& word = arguments.operands.front();
    if (word.empty() || word.size() > 9 || word.find_first_not_of("0123456789") != word.npos) {
      throw UsageError(concat("'", word, "' is not a process id"));
    }
    pid = std::stoi(word);
  }

  std::vector<ProcessView> processes = view_chosen(pid);
  if (arguments.has("prometheus")) {
    print_prometheus(processes);
    return 0;
  }
  for (std::uint64_t shown = 0; shown < count && std::cout; ++shown) {
    if (watch || !processes.empty()) {
      std::this_thread::sleep_for(interval);
      const std::vector<ProcessView> earlier = std::exchange(processes, view_chosen(pid));
      add_rates(earlier, processes);
    }
    if (arguments.has("json")) {
      print_json(status_json(processes), watch ? JsonLayout::kOneLine : JsonLayout::kIndented);
    } else {
      if (watch)
        std::cout << (::isatty(STDOUT_FILENO) != 0 ? "\033[H\033[J" : shown != 0 ? "\n" : "");
      print_status(processes);
    }
    std::cout.flush();
  }
  return 0;
}

}  // namespace

Command status_command() {
  return {"status",
          "show what your running DAT programs are doing",
          "Usage: dapple status [OPTION...] [PID]\n\n"
          "Lists your processes that use Dapple, or just PID, with their adapters and\n"
          "connections. They need no setting, are not held up, and may be stopped.\n",
          Operands::kOptionalOne,
          {kJsonOption,
           {"prometheus", nullptr, "print the totals in Prometheus's text format"},
           {"watch,w", nullptr, "print again after each interval, until interrupted"},
           {"interval,i", "SECONDS",
            "the time over which rates are taken (default: 0.2; 1 with --watch)"},
           {"count,c", "COUNT", "with --watch, stop after this many"}},
          status_main};
}

}  // namespace dapple::tool
