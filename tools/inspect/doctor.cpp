// `dapple doctor`: runs the checks, and says how to mend what they find.

#include <algorithm>
#include <array>
#include <iomanip>
#include <iostream>

#include "cli/adapter.hpp"
#include "cli/command.hpp"
#include "cli/json.hpp"
#include "cli/text.hpp"
#include "inspect/checks.hpp"
#include "ping/ping.hpp"

namespace dapple::tool {
namespace {

struct Check {
  const char* name;
  void (*run)(Findings&);
};

constexpr std::array<Check, 11> kChecks{{{"libdat2", check_registry},
                                         {"dat.conf", check_dat_conf},
                                         {"libdat", check_dat1},
                                         {"device", check_rdma_devices},
                                         {"locked-memory", check_locked_memory},
                                         {"descriptors", check_descriptors},
                                         {"cross-memory", check_cross_memory},
                                         {"container", check_container},
                                         {"shared-memory", check_shared_memory},
                                         {"adapter", check_adapters},
                                         {"protocol", check_stand_ins}}};

const char* verdict_name(Verdict verdict) {
  return std::array{"ok", "warning", "failure"}.at(static_cast<std::size_t>(verdict));
}

// A 'quoted command' counts as one word, so that it can be copied from a single line.
std::vector<std::string> unbreakable_words(const std::string& text) {
  std::vector<std::string> words;
  bool quoted = false;
  for (const std::string& word : split(text, ' ')) {
    if (quoted) {
      words.back() += ' ' + word;
    } else {
      words.push_back(word);
    }
    const std::string& last = words.back();
    quoted = (last.starts_with('\'') || last.starts_with("('")) &&
             std::count(last.begin(), last.end(), '\'') == 1;
  }
  return words;
}

// Folds text between words, to fit beside the two columns on its left.
std::string folded(const std::string& text) {
  constexpr std::size_t kMargin = 24;
  constexpr std::size_t kWidth = 100 - kMargin;
  std::vector<std::string> lines;
  for (const std::string& word : unbreakable_words(printable(text))) {
    if (lines.empty() || lines.back().size() + 1 + word.size() > kWidth) {
      lines.push_back(word);
    } else {
      lines.back() += ' ' + word;
    }
  }
  return join(lines, '\n' + std::string(kMargin, ' '));
}

void print_finding(const Finding& finding) {
  const auto print = [](const char* verdict, const std::string& check, const std::string& text) {
    std::cout << std::left << std::setw(9) << verdict << std::setw(15) << check << folded(text)
              << '\n';
  };
  print(verdict_name(finding.verdict), finding.check, finding.detail);
  if (!finding.remedy.empty()) print("", "", "To mend: " + finding.remedy);
}

int doctor_main(const Arguments& arguments) {
  for (const char* option : {"qualifier", "adapter", "device"}) {
    if (arguments.has(option) && !arguments.has("peer")) {
      throw UsageError(concat("--", option, " needs --peer"));
    }
  }
  arguments.forbid_together("adapter", "device");
  const std::uint64_t qualifier =
      arguments.number("qualifier", 1, UINT64_MAX).value_or(qualifier_for_port(kPingPort));

  Findings findings;
  for (const Check& check : kChecks) {
    try {
      check.run(findings);
    } catch (const std::exception& error) {
      findings.push_back(
          {check.name, Verdict::kFailure, concat("cannot check: ", error.what()), ""});
    }
  }
  // Last, since --device changes what every name opens.
  if (const auto host = arguments.text("peer")) {
    findings.push_back(check_peer(choose_adapter(arguments), *host, qualifier));
  }
  const auto count = [&](Verdict verdict) {
    return std::count_if(findings.begin(), findings.end(),
                         [&](const Finding& finding) { return finding.verdict == verdict; });
  };

  if (arguments.has("json")) {
    json::array list;
    for (const Finding& finding : findings) {
      list.emplace_back(json::object{
          {"check", finding.check},
          {"verdict", verdict_name(finding.verdict)},
          {"detail", finding.detail},
          {"remedy", finding.remedy.empty() ? json::value() : json::value(finding.remedy)}});
    }
    print_json(json::object{{"failures", count(Verdict::kFailure)},
                            {"warnings", count(Verdict::kWarning)},
                            {"findings", std::move(list)}});
  } else {
    for (const Finding& finding : findings) print_finding(finding);
    std::cout << "\nFailures: " << count(Verdict::kFailure)
              << ". Warnings: " << count(Verdict::kWarning) << ".\n";
  }
  return count(Verdict::kFailure) == 0 ? 0 : kExitFailure;
}

}  // namespace

Command doctor_command() {
  return {"doctor",
          "find what is wrong with this machine, and how to mend it",
          "Usage: dapple doctor [--json] [--peer HOST [OPTION]...]\n\n"
          "Checks the libraries, dat.conf, devices, ports, GIDs, limits, and what a container\n"
          "lacks. Run it as the user, and in the job or container, that has the trouble.\n"
          "With --peer it also connects to a listener there, and says which protocol that speaks.\n"
          "The exit status is 1 if there is a failure; warnings leave it 0.\n",
          Operands::kNone,
          {{"peer", "HOST", "also try a connection to this host"},
           {"qualifier,q", "N", "where it listens (default: that of dapple ping --listen)"},
           kAdapterOption,
           kDeviceOption,
           kJsonOption},
          doctor_main};
}

}  // namespace dapple::tool
