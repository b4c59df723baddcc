// `dapple conf`: a dat.conf for this machine.

#include <algorithm>
#include <cstdlib>
#include <dat_conf/dat1.hpp>
#include <iostream>

#include "cli/command.hpp"
#include "cli/text.hpp"
#include "inspect/installation.hpp"
#include "inspect/probe.hpp"

namespace dapple::tool {
namespace {

std::string quoted_field(const std::string& text) {
  std::string field = "\"";
  for (const char character : text) {
    if (character == '"' || character == '\\') field += '\\';
    field += character;
  }
  return field + '"';
}

std::string conf_field(const std::string& text) {
  const bool plain = !text.empty() && std::all_of(text.begin(), text.end(), [](char character) {
    return character > ' ' && character < 0x7f && character != '"' && character != '#' &&
           character != '\\';
  });
  return plain ? text : quoted_field(text);
}

std::string conf_line(const dat::Entry& entry) {
  return concat(conf_field(entry.name), " u", entry.major, '.', entry.minor,
                entry.thread_safe ? " threadsafe" : " nonthreadsafe",
                entry.is_default ? " default " : " nondefault ", conf_field(entry.library),
                entry.major == 1 ? " dapl.1.2 " : " dapl.2.0 ", quoted_field(entry.instance_data),
                " \"\"");
}

std::string fault_of(const Probe& probe) {
  return probe.opens() ? "the port is " + probe.fact("state") : probe.error;
}

// Programs know the present file's names, so they stay. Stock's entries move to Dapple.
std::vector<Probe> propose_entries(const dat::Conf& conf, const std::string& dapple_library) {
  // A site's own entries come first, since some programs take the first that opens.
  std::vector<dat::Entry> entries = all_entries(conf);
  std::stable_partition(entries.begin(), entries.end(),
                        [](const dat::Entry& entry) { return entry.line != 0; });
  std::vector<Probe> probes;
  const Progress progress;
  for (dat::Entry& entry : entries) {
    progress.show(concat("opening adapter ", probes.size() + 1, " of ", entries.size()));
    if (dat::is_dapple_library(entry.library) || dat::is_stock_library(entry.library) ||
        dat::serves_dat1(entry)) {
      entry.library = dapple_library;
      if (entry.is_default) {
        probes.push_back(probe_device(entry));
        continue;
      }
    }
    probes.push_back(probe_entries({entry}).front());
  }
  std::stable_partition(probes.begin(), probes.end(), [](const Probe& p) { return p.works(); });
  return probes;
}

// A port of this machine may come up later. An old entry that does not open is only in the way.
void print_conf(const std::vector<Probe>& probes) {
  std::cout << "# DAT adapters for this machine, from dapple conf. See dat.conf(5).\n";
  std::string dead;
  for (const Probe& probe : probes) {
    if (!probe.opens() && probe.entry.line != 0) {
      dead += concat("# ", printable(conf_line(probe.entry)), '\n');
      continue;
    }
    if (!probe.works()) std::cout << "\n# Not working: " << printable(fault_of(probe)) << '\n';
    std::cout << conf_line(probe.entry) << '\n';
  }
  if (!dead.empty()) std::cout << "\n# These entries of the old file do not open here.\n" << dead;
}

json::object conf_json(const std::vector<Probe>& probes) {
  json::array entries;
  for (const Probe& probe : probes) {
    entries.emplace_back(
        json::object{{"name", probe.entry.name},
                     {"works", probe.works()},
                     {"error", probe.works() ? json::value() : json::value(fault_of(probe))},
                     {"text", conf_line(probe.entry)}});
  }
  return {{"entries", std::move(entries)}};
}

int conf_main(const Arguments& arguments) {
  // The file must hold for programs that run without these.
  unsetenv("DAPL_DEVICE");
  unsetenv("DAPL_FALLBACK_DEVICE");
  const dat::Conf conf = conf_in_use();
  if (!conf.refusal.empty()) complain(conf.refusal);
  for (const dat::BadLine& bad : conf.bad_lines) {
    complain(concat("leaving out ", conf.path, ':', bad.line, ": ", bad.cause));
  }

  std::filesystem::path library = dat::kDappleLibrary;
  if (arguments.has("full-path")) library = library_folder() / library;
  const std::vector<Probe> probes = propose_entries(conf, library);
  if (arguments.has("json")) {
    print_json(conf_json(probes));
  } else {
    print_conf(probes);
  }
  if (probes.front().works()) return 0;
  complain("no adapter works; try 'dapple doctor'");
  return kExitFailure;
}

}  // namespace

Command conf_command() {
  return {
      "conf",
      "print a dat.conf for this machine",
      "Usage: dapple conf [--full-path] [--json]\n\n"
      "Prints a dat.conf for this machine, working entries first. It keeps the names\n"
      "in the present dat.conf, and moves those of stock DAPL to Dapple.\n",
      Operands::kNone,
      {{"full-path", nullptr, "name libdapple by its full path, for stock's libdat2"}, kJsonOption},
      conf_main};
}

}  // namespace dapple::tool
