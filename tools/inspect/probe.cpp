#include "inspect/probe.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <dat_conf/dat1.hpp>
#include <map>
#include <tuple>

#include "cli/adapter.hpp"
#include "cli/child.hpp"
#include "cli/text.hpp"
#include "inspect/installation.hpp"
#include "net/endpoint.hpp"

namespace dapple::tool {
namespace {

constexpr Seconds kAttemptPatience{20};
constexpr std::size_t kLongestCapture = 16384;

constexpr std::array<std::pair<const char*, const char*>, 13> kFeatureAttributes{{
    {"rdma-read", "DAT_IB_RDMA_READ"},
    {"write-immediate", DAT_IB_ATTR_IMMED_DATA},
    {"fetch-and-add", DAT_IB_ATTR_FETCH_AND_ADD},
    {"compare-and-swap", DAT_IB_ATTR_CMP_AND_SWAP},
    {"ud", DAT_IB_ATTR_UD},
    {"send-immediate", DAPPLE_ATTR_SEND_IMMED},
    {"inject", DAPPLE_ATTR_INJECT},
    {"ud-sender", DAPPLE_ATTR_UD_SENDER},
    {"ud-address", DAPPLE_ATTR_UD_ADDRESS},
    {"ud-reply", DAPPLE_ATTR_UD_REPLY},
    {"ud-multicast", DAPPLE_ATTR_UD_MULTICAST},
    {"allocator", DAPPLE_ATTR_ALLOCATOR},
    {"xrc", DAPPLE_ATTR_XRC},
}};

// A file rather than a pipe, so that the writer never blocks.
File scratch_file() { return {memfd_create("dapple", MFD_CLOEXEC), "cannot create a memory file"}; }

std::string captured_text(const File& file) {
  std::string text(kLongestCapture, '\0');
  const ssize_t size = pread(file.get(), text.data(), text.size(), 0);
  text.resize(size > 0 ? static_cast<std::size_t>(size) : 0);
  return text;
}

json::object adapter_facts(const Device& adapter) {
  json::array features;
  for (const auto& feature : kFeatureAttributes) {
    if (adapter.announces(feature.second)) features.emplace_back(feature.first);
  }
  if (adapter.has_srq()) features.emplace_back("srq");
  // Stock reports windows that it cannot make, and only Dapple names its transport.
  const std::string transport = adapter.attribute(DAPPLE_ATTR_TRANSPORT);
  if (adapter.limits().max_rmrs > 0 && !transport.empty()) features.emplace_back("rmr");
  return {{"provider", provider_of(adapter)},
          {"device", adapter.attribute("DAT_IB_DEVICE_NAME")},
          {"port", adapter.attribute("DAT_IB_PORT_NUMBER")},
          {"transport", transport},
          {"state", adapter.attribute("DAT_IB_PORT_STATUS")},
          {"address", address_of(adapter).text()},
          {"gid", adapter.attribute("DAT_IB_GID")},
          {"mtu", adapter.mtu()},
          {"features", std::move(features)}};
}

// Drops what a library puts before the cause: its own name, the process, the time and the call.
std::string without_preamble(std::string line, const std::string& name) {
  const bool ours = line.starts_with("libdat2: ") || line.starts_with("dapple[");
  const std::array<std::string, 2> marks{ours ? "]: " : "us): ", ours ? name + ": " : "open_hca: "};
  for (const std::string& mark : marks) {
    const std::size_t found = line.find(mark);
    if (found != std::string::npos) line.erase(0, found + mark.size());
  }
  return line;
}

// The libraries' own words say more than a DAT_RETURN.
std::string open_failure_text(const Attempt& outcome, const std::string& name) {
  std::vector<std::string> lines;
  for (const std::string& line : split(outcome.output, '\n')) {
    if (line.empty() || line.ends_with("see dapple info")) continue;
    lines.push_back(without_preamble(line, name));
  }
  const bool crashed = outcome.result.empty();
  if (lines.empty() || crashed) lines.push_back(outcome.failure);
  return join(lines, "; ");
}

// libdat.so.1 asks for every entry for DAT 1 under one key.
dat::Entry as_programs_ask(dat::Entry entry) {
  if (entry.major != 1) return entry;
  entry.major = dat::kTranslatedMajor;
  entry.minor = dat::kLastDat1Minor;
  entry.thread_safe = false;
  return entry;
}

Probe probe_with(const dat::Entry& entry, const std::function<json::object()>& open) {
  Attempt outcome = attempt(open);
  if (outcome.failure.empty()) return {entry, "", std::move(outcome.result)};
  return {entry, open_failure_text(outcome, entry.name), {}};
}

}  // namespace

Attempt attempt(const std::function<json::object()>& work) {
  const File output = scratch_file();
  const File result = scratch_file();
  Child child([&] {
    dup2(output.get(), STDOUT_FILENO);
    dup2(output.get(), STDERR_FILENO);
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    std::string text;
    try {
      text = encode_json(work());
    } catch (const std::exception& error) {
      text = encode_json({{"exception", error.what()}});
    }
    return write(result.get(), text.data(), text.size()) > 0 ? 0 : kExitFailure;
  });
  const int status = child.finish(kAttemptPatience);

  Attempt outcome{{}, captured_text(output), ""};
  if (const std::string text = captured_text(result); !text.empty()) {
    outcome.result = decode_json(text);
    if (outcome.result.contains("exception")) {
      outcome.failure = text_field(outcome.result, "exception");
    }
  } else if (WIFEXITED(status)) {
    outcome.failure = concat("it exited with status ", WEXITSTATUS(status));
  } else if (WTERMSIG(status) == SIGKILL) {
    outcome.failure = concat("it was killed, or hung for ", kAttemptPatience.count(), " s");
  } else {
    outcome.failure = concat("it crashed: ", strsignal(WTERMSIG(status)));
  }
  return outcome;
}

bool Probe::works() const {
  return opens() && (fact("state").empty() || fact("state") == "ACTIVE");
}

std::string Probe::fact(std::string_view name) const {
  return facts.contains(name) ? text_field(facts, name) : "";
}

dat::Conf conf_in_use() { return dat::find_conf(loaded_registry().parent_path().string()); }

std::vector<dat::Entry> all_entries(const dat::Conf& conf) {
  std::vector<dat::Entry> entries = dat::built_in_entries();
  std::erase_if(entries, [&](const dat::Entry& built_in) {
    return std::any_of(conf.entries.begin(), conf.entries.end(),
                       [&](const dat::Entry& entry) { return entry.name == built_in.name; });
  });
  entries.insert(entries.end(), conf.entries.begin(), conf.entries.end());
  return entries;
}

std::vector<Probe> probe_entries(const std::vector<dat::Entry>& entries) {
  const Progress progress;
  std::map<std::tuple<std::string, std::uint32_t, std::uint32_t, bool>, std::size_t> first_lines;
  std::vector<Probe> probes;
  for (const dat::Entry& entry : entries) {
    progress.show(concat("opening adapter ", probes.size() + 1, " of ", entries.size()));
    if (!entry.is_default) {
      probes.push_back({entry, "the entry is nondefault; make it default to use it", {}});
      continue;
    }
    if (entry.major == 1 && !dat::serves_dat1(entry)) {
      probes.push_back({entry, dat::dat1_refusal(entry), {}});
      continue;
    }
    const dat::Entry asked = as_programs_ask(entry);
    const auto first = first_lines.try_emplace(
        {asked.name, asked.major, asked.minor, asked.thread_safe}, entry.line);
    if (!first.second) {
      probes.push_back({entry,
                        concat("line ", first.first->second,
                               " has the same name; this is used only if that library cannot load"),
                        {}});
      continue;
    }
    probes.push_back(probe_with(entry, [&] {
      return adapter_facts(Device(entry.name, {asked.major, asked.minor, asked.thread_safe}));
    }));
  }
  return probes;
}

Probe probe_device(const dat::Entry& entry) {
  return probe_with(entry, [&] {
    // Empty would mean "not set".
    setenv("DAPL_DEVICE", entry.instance_data.empty() ? "auto" : entry.instance_data.c_str(), 1);
    return adapter_facts(Device(entry.name));
  });
}

}  // namespace dapple::tool
