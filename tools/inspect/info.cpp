// `dapple info`: every adapter, and why those that do not open do not.

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <dat_conf/dat1.hpp>
#include <functional>
#include <iomanip>
#include <iostream>
#include <map>
#include <utility>

#include "cli/command.hpp"
#include "cli/text.hpp"
#include "inspect/probe.hpp"

namespace dapple::tool {
namespace {

// The device that the variable names, or null.
const char* device_from(const char* variable) {
  const char* device = std::getenv(variable);
  return device != nullptr && *device != '\0' ? device : nullptr;
}

// The device that a name with no entry opens, as under `dapple run`, or null.
const char* device_for_any_name() {
  const char* forced = device_from("DAPL_DEVICE");
  return forced != nullptr ? forced : device_from("DAPL_FALLBACK_DEVICE");
}

bool is_dead_stock_entry(const Probe& probe) {
  const dat::Entry& entry = probe.entry;
  const bool stock = dat::is_stock_library(entry.library) ||
                     (dat::serves_dat1(entry) && !dat::is_dapple_library(entry.library));
  return !probe.opens() && entry.is_default && stock;
}

std::string heading_of(const dat::Entry& entry, const dat::Conf& conf) {
  const std::string origin =
      entry.line == 0 ? "built in" : concat(conf.path, ':', entry.line, ", ", entry.library);
  const std::string api = entry.major == 2 ? "" : concat(", DAT ", entry.major, '.', entry.minor);
  return concat(entry.name, " (", origin, api, ", \"", entry.instance_data, "\")");
}

void print_fact(const char* label, const std::string& value) {
  if (value.empty()) return;
  std::cout << "  " << std::left << std::setw(10) << label << printable(value) << '\n';
}

void print_adapter(const Probe& probe, const dat::Conf& conf) {
  std::cout << printable(heading_of(probe.entry, conf)) << '\n';
  const std::string transport = probe.fact("transport");
  const bool plain = transport.empty() || transport == probe.fact("device");
  print_fact("device", concat(probe.fact("device"), " port ", probe.fact("port"),
                              plain ? "" : ", " + transport));
  print_fact("provider", probe.fact("provider"));
  print_fact("state", probe.fact("state"));
  print_fact("address", probe.fact("address"));
  print_fact("GID", probe.fact("gid"));
  print_fact("MTU", concat(probe.facts.at("mtu").as_int64()));
  std::vector<std::string> features;
  for (const json::value& feature : probe.facts.at("features").as_array()) {
    features.emplace_back(feature.as_string().c_str());
  }
  print_fact("features", join(features, " "));
  std::cout << '\n';
}

// Entries that differ only in which absent device they name fail for the same reason.
std::string general_reason(const Probe& probe) {
  std::string device;
  std::istringstream(probe.entry.instance_data) >> device;
  std::string reason = probe.error;
  const auto in_word = [&](std::size_t at) {
    return at < reason.size() &&
           (std::isalnum(static_cast<unsigned char>(reason[at])) != 0 || reason[at] == '_');
  };
  if (device.empty() || device == "soft" || device == "auto") return reason;
  constexpr std::string_view kAnyDevice = "DEVICE";
  for (std::size_t at = reason.find(device); at != reason.npos; at = reason.find(device, at + 1)) {
    if (in_word(at - 1) || in_word(at + device.size())) continue;
    reason.replace(at, device.size(), kAnyDevice);
    at += kAnyDevice.size() - 1;
  }
  return reason;
}

// One line for each reason, in the order of the file.
std::vector<std::string> folded_failures(const dat::Conf& conf, const std::vector<Probe>& probes) {
  std::vector<std::string> reasons;
  std::map<std::string, std::vector<const Probe*>> groups;
  for (const Probe& probe : probes) {
    if (probe.opens()) continue;
    const auto [group, is_new] = groups.try_emplace(general_reason(probe));
    if (is_new) reasons.push_back(group->first);
    group->second.push_back(&probe);
  }
  std::vector<std::string> lines;
  for (const std::string& reason : reasons) {
    const std::vector<const Probe*>& group = groups[reason];
    std::vector<std::string> names;
    bool same_words = true;
    for (const Probe* probe : group) {
      names.push_back(probe->entry.name);
      same_words = same_words && probe->error == group.front()->error;
    }
    lines.push_back(
        concat(group.size() == 1 ? heading_of(group.front()->entry, conf) : first_few(names, 3),
               ": ", same_words ? group.front()->error : reason));
  }
  return lines;
}

void print_info(const dat::Conf& conf, const std::vector<Probe>& probes) {
  for (const bool working : {true, false}) {
    for (const Probe& probe : probes) {
      if (probe.opens() && probe.works() == working) print_adapter(probe, conf);
    }
  }
  std::vector<std::string> closed = folded_failures(conf, probes);
  const bool folded = std::cmp_less(
      closed.size(), std::count_if(probes.begin(), probes.end(), std::not_fn(&Probe::opens)));
  for (const dat::BadLine& bad : conf.bad_lines) {
    closed.push_back(concat(bad.name.empty() ? "bad line" : bad.name, " (", conf.path, ':',
                            bad.line, "): ", bad.cause));
  }
  if (!closed.empty()) std::cout << "These do not open:\n";
  for (const std::string& line : closed) std::cout << "  " << printable(line) << '\n';
  if (folded) std::cout << "'dapple info NAME' explains one entry, and --json lists them all.\n";
  if (device_for_any_name() == nullptr &&
      std::any_of(probes.begin(), probes.end(), is_dead_stock_entry)) {
    std::cout
        << "\nUnder 'dapple run', Dapple serves stock DAPL's entries, even with no such device.\n";
  }
  if (!conf.refusal.empty()) std::cout << "dat.conf: " << printable(conf.refusal) << '\n';
  if (conf.path.empty()) std::cout << "There is no dat.conf. The built-in adapters need none.\n";
}

json::object info_json(const dat::Conf& conf, const std::vector<Probe>& probes) {
  json::array adapters;
  for (const Probe& probe : probes) {
    const dat::Entry& entry = probe.entry;
    json::object adapter{{"name", entry.name},
                         {"line", entry.line == 0 ? json::value() : json::value(entry.line)},
                         {"api", concat(entry.major, '.', entry.minor)},
                         {"library", entry.library},
                         {"instance_data", entry.instance_data},
                         {"opens", probe.opens()},
                         {"error", text_or_null(probe.error)}};
    for (const auto& fact : probe.facts) adapter[fact.key()] = fact.value();
    adapters.emplace_back(std::move(adapter));
  }
  json::array bad_lines;
  for (const dat::BadLine& bad : conf.bad_lines) {
    bad_lines.emplace_back(json::object{{"line", bad.line}, {"error", bad.cause}});
  }
  return {{"dat_conf", text_or_null(conf.path)},
          {"dat_conf_error", text_or_null(conf.refusal)},
          {"adapters", std::move(adapters)},
          {"bad_lines", std::move(bad_lines)}};
}

int info_main(const Arguments& arguments) {
  dat::Conf conf = conf_in_use();
  std::vector<dat::Entry> entries = all_entries(conf);
  if (!arguments.operands.empty()) {
    const std::string& name = arguments.operands.front();
    std::erase_if(entries, [&](const dat::Entry& entry) { return entry.name != name; });
    std::erase_if(conf.bad_lines, [&](const dat::BadLine& bad) { return bad.name != name; });
    if (entries.empty() && conf.bad_lines.empty() && conf.refusal.empty()) {
      const char* device = device_for_any_name();
      if (device == nullptr) {
        throw std::runtime_error(
            concat("there is no adapter '", name, "'; 'dapple info' lists them"));
      }
      entries.push_back(dat::dapple_entry(name, device));
    }
  }
  if (const char* device = device_from("DAPL_DEVICE")) {
    complain(concat("DAPL_DEVICE is set, so every name opens \"", device, '"'));
  }

  const std::vector<Probe> probes = probe_entries(entries);
  if (arguments.has("json")) {
    print_json(info_json(conf, probes));
  } else {
    print_info(conf, probes);
  }
  const bool any_opens =
      std::any_of(probes.begin(), probes.end(), [](const Probe& probe) { return probe.opens(); });
  return any_opens ? 0 : kExitFailure;
}

}  // namespace

Command info_command() {
  return {"info",
          "list the adapters, and why some do not open",
          "Usage: dapple info [--json] [NAME]\n\n"
          "Opens each built-in adapter and dat.conf entry, or just NAME, and describes it.\n"
          "The exit status is 1 if none opens.\n",
          Operands::kOptionalOne,
          {kJsonOption},
          info_main};
}

}  // namespace dapple::tool
