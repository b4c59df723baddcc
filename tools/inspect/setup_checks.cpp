// The libraries, dat.conf, and whether adapters really open.

#include <dlfcn.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "cli/text.hpp"
#include "inspect/checks.hpp"
#include "inspect/installation.hpp"
#include "inspect/probe.hpp"

namespace dapple::tool {
namespace {

constexpr std::size_t kMostBadLinesShown = 10;

void check_provider_libraries(const dat::Conf& conf, Findings& findings) {
  std::set<std::string> tried;
  for (const dat::Entry& entry : conf.entries) {
    const std::string& library = entry.library;
    // check_dat1 has DAT 1.2's entries, and Dapple stands in for an absent stock library.
    if (!entry.is_default || entry.major != 2 || dat::is_stock_library(library)) continue;
    if (!tried.insert(library).second) continue;
    const Attempt outcome = attempt([&]() -> json::object {
      void* handle = dlopen(library.c_str(), RTLD_NOW);
      if (handle == nullptr) throw std::runtime_error(dlerror());
      if (dlsym(handle, "dat_provider_init") == nullptr) {
        throw std::runtime_error("it is not a DAT provider");
      }
      return {};
    });
    if (outcome.failure.empty()) continue;
    findings.push_back(
        {"library", Verdict::kFailure,
         concat(conf.path, ':', entry.line, ": cannot load ", library, ": ", outcome.failure),
         concat("install that library, give its full path, or change the entry to ",
                dat::kDappleLibrary)});
  }
}

bool registry_is_preloaded() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  return preloaded != nullptr && std::string_view(preloaded).find("libdat2") != std::string::npos;
}

// The provider is the judge of a key file: `fault` is what it said of it.
Finding job_key_finding(const std::string& fault) {
  if (!fault.empty()) {
    return {"job-key", Verdict::kFailure, fault,
            "make one with 'umask 077; head -c 32 /dev/urandom >FILE', and give it to every "
            "process of the job"};
  }
  const char* path = std::getenv("DAPL_JOB_KEY_FILE");
  return {
      "job-key", Verdict::kOk,
      path == nullptr || *path == '\0'
          ? "DAPL_JOB_KEY_FILE is not set, so anybody who can reach a listener may ask to connect"
          : concat("only holders of the key in ", path, " can connect. Data is not encrypted"),
      ""};
}

}  // namespace

std::filesystem::path library_for_programs(const char* name) {
  const Attempt listing = attempt([name]() -> json::object {
    Dl_info loader{};
    if (dladdr(reinterpret_cast<void*>(getauxval(AT_BASE)), &loader) != 0) {
      setenv("LD_TRACE_LOADED_OBJECTS", "1", 1);
      // The loader traces only what the program links to, or what is preloaded.
      if (name != std::string_view(kRegistryLibrary)) setenv("LD_PRELOAD", name, 1);
      execl(loader.dli_fname, loader.dli_fname, "--inhibit-rpath", "", own_program().c_str(),
            nullptr);
    }
    return {};
  });
  if (listing.output.find("libc.so") == std::string::npos) {
    throw std::runtime_error("the dynamic loader gave no list of libraries");
  }
  const std::string lead = concat('\t', name, " => ");
  for (const std::string& line : split(listing.output, '\n')) {
    if (!line.starts_with(lead)) continue;
    const std::size_t end = line.rfind(" (0x");
    if (end == std::string::npos) return {};
    return std::filesystem::weakly_canonical(line.substr(lead.size(), end - lead.size()));
  }
  // No such line: libdat2 was preloaded by its path, and another library was not found.
  return name == std::string_view(kRegistryLibrary) ? loaded_registry() : "";
}

std::string loader_remedy() {
  return concat("start programs with 'dapple run -- PROGRAM', or put ", library_folder().string(),
                " first in LD_LIBRARY_PATH");
}

void check_registry(Findings& findings) {
  const std::filesystem::path ours = canonical(library_folder() / kRegistryLibrary);
  const std::string remedy = loader_remedy();
  if (const std::filesystem::path loaded = loaded_registry(); loaded != ours) {
    const bool preloaded = registry_is_preloaded();
    findings.push_back(
        {"libdat2", Verdict::kFailure,
         concat(preloaded ? "LD_PRELOAD" : "the loader's search path",
                " gives programs, this one included, ", loaded.string(), " in place of ",
                ours.string()),
         preloaded ? "take that library out of LD_PRELOAD, which overrides even 'dapple run'"
                   : remedy});
    return;
  }
  const std::filesystem::path theirs = library_for_programs(kRegistryLibrary);
  if (theirs == ours) {
    findings.push_back({"libdat2", Verdict::kOk, "programs load Dapple's " + ours.string(), ""});
  } else {
    findings.push_back(
        {"libdat2", Verdict::kWarning,
         theirs.empty() ? concat("programs find no ", kRegistryLibrary)
                        : concat("programs load ", theirs.string(), ", which is not this Dapple's"),
         remedy});
  }
}

void check_dat_conf(Findings& findings) {
  const dat::Conf conf = conf_in_use();
  if (!conf.refusal.empty()) {
    findings.push_back({"dat.conf", Verdict::kFailure, conf.refusal,
                        "correct the file or DAT_OVERRIDE; 'dapple conf' prints a new dat.conf"});
  } else if (conf.path.empty()) {
    findings.push_back(
        {"dat.conf", Verdict::kOk, "there is none, and the built-in adapters need none", ""});
  } else if (conf.bad_lines.empty()) {
    findings.push_back({"dat.conf", Verdict::kOk, conf.path + " is well formed", ""});
  }

  for (std::size_t i = 0; i < std::min(conf.bad_lines.size(), kMostBadLinesShown); ++i) {
    const dat::BadLine& bad = conf.bad_lines[i];
    findings.push_back(
        {"dat.conf", Verdict::kFailure, concat(conf.path, ':', bad.line, ": ", bad.cause),
         R"(write it as 'NAME u2.0 nonthreadsafe default libdapple.so.2 dapl.2.0 "DEVICE PORT" ""')"});
  }
  if (conf.bad_lines.size() > kMostBadLinesShown) {
    findings.push_back({"dat.conf", Verdict::kFailure,
                        concat(conf.bad_lines.size() - kMostBadLinesShown, " more lines are bad"),
                        "'dapple info' lists them"});
  }
  check_provider_libraries(conf, findings);
}

void check_adapters(Findings& findings) {
  if (const char* device = std::getenv("DAPL_DEVICE"); device != nullptr && *device != '\0') {
    findings.push_back({"adapter", Verdict::kWarning,
                        concat("DAPL_DEVICE is set, so every name opens \"", device, '"'),
                        "unset DAPL_DEVICE, unless that is what you want"});
  }

  const dat::Conf conf = conf_in_use();
  std::set<std::string> essential_names{"dapple", "dapple-soft"};
  std::size_t dead = 0;
  std::string key_fault;
  for (const Probe& probe : probe_entries(all_entries(conf))) {
    const std::string& name = probe.entry.name;
    if (probe.entry.line != 0 && !probe.opens()) ++dead;
    if (const auto at = probe.error.find("DAPL_JOB_KEY_FILE="); at != std::string::npos) {
      key_fault = probe.error.substr(at);
    }
    // A later line of the same name is only an alternative.
    const bool essential = essential_names.erase(name) != 0;
    if (probe.entry.line != 0 && !essential) continue;
    if (probe.opens()) {
      findings.push_back(
          {"adapter", Verdict::kOk,
           concat(name, " opens ", probe.fact("device"), " at ", probe.fact("address")), ""});
    } else {
      findings.push_back({"adapter", essential ? Verdict::kFailure : Verdict::kWarning,
                          concat(name, " does not open: ", probe.error),
                          "remove that cause; a fault above may be behind it"});
    }
  }
  findings.push_back(job_key_finding(key_fault));
  if (dead > 0) {
    findings.push_back(
        {"adapter", Verdict::kWarning,
         concat(dead, " of the ", conf.entries.size(), " entries in ", conf.path, " do not open"),
         "'dapple info' says why for each, and 'dapple conf' prints a file that fits this "
         "machine"});
  }
}

}  // namespace dapple::tool
