#include "registry/catalogue.hpp"

#include <algorithm>
#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <tuple>

#include "base/open_attempt.hpp"
#include "dat_conf/dat1.hpp"
#include "dat_conf/locate.hpp"
#include "registry/overrides.hpp"
#include "registry/process.hpp"
#include "registry/report.hpp"

namespace dapple::dat {
namespace {

constinit Lasting<std::shared_ptr<const Conf>> cached_conf;
constinit std::atomic<bool> faults_reported{false};

// So that unloading leaks nothing. At exit, a thread that still needs the file reads it again.
[[gnu::destructor]] void forget_conf() {
  const std::unique_lock lock(state_mutex(), std::try_to_lock);
  if (lock) cached_conf.value.reset();
}

std::string place(const Conf& conf, std::size_t line) {
  return conf.path + ':' + std::to_string(line);
}

std::string describe(const Conf& conf, const BadLine& bad) {
  return place(conf, bad.line) + ": line skipped: " + bad.cause;
}

void trace_conf(const Conf& conf) {
  report(Subject::general, {"dat.conf is ", conf.path.empty() ? "absent" : conf.path});
  for (const Entry& entry : conf.entries) {
    report(Subject::conf, {place(conf, entry.line), ": ", entry.name, " is ", entry.library,
                           " on \"", entry.instance_data, "\""});
  }
  for (const BadLine& bad : conf.bad_lines) report(Subject::conf, {describe(conf, bad)});
}

// The file is read once, at first use. A shortage is not remembered, so a later call may succeed.
std::shared_ptr<const Conf> conf_in_effect() {
  const std::lock_guard reading(loading_mutex());
  if (const std::lock_guard lock(state_mutex()); cached_conf.value) return cached_conf.value;
  auto conf = std::make_shared<const Conf>(find_conf(own_folder()));
  if (is_exhaustion(conf->error_number)) throw Error(kOutOfResources, conf->refusal);
  trace_conf(*conf);
  const std::lock_guard lock(state_mutex());
  return cached_conf.value = conf;
}

std::vector<Entry> named(const std::vector<Entry>& entries, std::string_view name) {
  std::vector<Entry> found;
  std::copy_if(entries.begin(), entries.end(), std::back_inserter(found),
               [&](const Entry& entry) { return entry.name == name; });
  return found;
}

std::string some_names(const std::vector<Entry>& entries) {
  constexpr std::size_t kShown = 6;
  std::string text;
  for (std::size_t i = 0; i < std::min(entries.size(), kShown); ++i) {
    text.append(i == 0 ? "" : ", ").append(entries[i].name);
  }
  if (entries.size() > kShown) text += " and " + std::to_string(entries.size() - kShown) + " more";
  return text;
}

std::string bad_lines_summary(const Conf& conf) {
  const std::size_t others = conf.bad_lines.size() - 1;
  return describe(conf, conf.bad_lines.front()) +
         (others == 0 ? "" : " (and " + std::to_string(others) + " more; see dapple doctor)");
}

[[noreturn]] void refuse_unknown_name(const Conf& conf) {
  if (!conf.refusal.empty()) throw Error(kUnknownName, conf.refusal);
  std::string text = conf.path.empty() ? "no such adapter, and no dat.conf was found"
                                       : "no such adapter in " + conf.path;
  if (!conf.entries.empty()) text += ", which has " + some_names(conf.entries);
  text += "; built in are " + some_names(built_in_entries());
  if (!conf.bad_lines.empty()) text += "; " + bad_lines_summary(conf);
  throw Error(kUnknownName, text);
}

// How far an entry gets through the checks, in the order that DAT makes them.
DAT_RETURN_SUBTYPE first_mismatch(const Entry& entry, const DAT_PROVIDER_INFO& wanted) {
  if (!entry.is_default) return DAT_NAME_NOT_REGISTERED;
  if (entry.major != wanted.dapl_version_major) return DAT_MAJOR_NOT_FOUND;
  if (entry.minor < wanted.dapl_version_minor) return DAT_MINOR_NOT_FOUND;
  return DAT_THREAD_SAFETY_NOT_FOUND;
}

[[noreturn]] void refuse_mismatch(const Conf& conf, const std::vector<Entry>& entries,
                                  const DAT_PROVIDER_INFO& wanted) {
  const Entry& nearest =
      *std::max_element(entries.begin(), entries.end(), [&](const Entry& a, const Entry& b) {
        return first_mismatch(a, wanted) < first_mismatch(b, wanted);
      });
  const DAT_RETURN_SUBTYPE subtype = first_mismatch(nearest, wanted);
  std::string text = nearest.line == 0 ? "" : place(conf, nearest.line) + ": ";
  if (subtype == DAT_NAME_NOT_REGISTERED) {
    text += "the entry is nondefault; make it default to use it";
  } else if (subtype == DAT_THREAD_SAFETY_NOT_FOUND) {
    text += "the entry is nonthreadsafe, but the program asks for threadsafe";
  } else {
    text += subtype == DAT_MAJOR_NOT_FOUND ? "major" : "minor";
    text += " version mismatch: the adapter is for DAT " + std::to_string(nearest.major) + '.' +
            std::to_string(nearest.minor) + ", but the program asks for " +
            std::to_string(wanted.dapl_version_major) + '.' +
            std::to_string(wanted.dapl_version_minor);
  }
  throw Error(failure(DAT_PROVIDER_NOT_FOUND, subtype), text);
}

// Dapple's own adapters are thread-safe, so they take whichever key the program asks for.
std::vector<Entry> with_threading_of(std::vector<Entry> entries, const DAT_PROVIDER_INFO& wanted) {
  for (Entry& entry : entries) entry.thread_safe = wanted.is_thread_safe != DAT_FALSE;
  return entries;
}

void refuse_if_malformed(const Conf& conf, std::string_view name) {
  for (const BadLine& bad : conf.bad_lines) {
    if (!name.empty() && bad.name == name) throw Error(kUnknownName, describe(conf, bad));
  }
}

// For a name that dat.conf does not define.
std::vector<Entry> implied_entries(const Conf& conf, const std::string& name) {
  std::vector<Entry> entries = named(built_in_entries(), name);
  if (const char* device = fallback_device();
      device != nullptr && entries.empty() && conf.refusal.empty()) {
    entries.push_back(dapple_entry(name, device));
  }
  if (entries.empty()) refuse_unknown_name(conf);
  return entries;
}

std::vector<Entry> definitions_of(const Conf& conf, const DAT_PROVIDER_INFO& wanted) {
  const std::string_view name = wanted.ia_name;
  std::vector<Entry> entries = named(conf.entries, name);
  const bool usable = std::any_of(entries.begin(), entries.end(), [&](const Entry& entry) {
    return entry.is_default && serves(key_of(entry), wanted);
  });
  if (usable) return entries;
  refuse_if_malformed(conf, name);
  return entries.empty() ? with_threading_of(implied_entries(conf, wanted.ia_name), wanted)
                         : entries;
}

std::vector<Entry> best_first(const Conf& conf, const std::vector<Entry>& entries,
                              const DAT_PROVIDER_INFO& wanted) {
  std::vector<Entry> fitting;
  for (const bool exact : {true, false}) {
    for (const Entry& entry : entries) {
      const DAT_PROVIDER_INFO key = key_of(entry);
      if (entry.is_default && serves(key, wanted) && same_key(key, wanted) == exact) {
        fitting.push_back(entry);
      }
    }
  }
  if (fitting.empty()) refuse_mismatch(conf, entries, wanted);
  return fitting;
}

// The entries that DAT 1.2 programs can open, those for DAT 1 first.
std::vector<Entry> dat1_entries(const Conf& conf) {
  std::vector<Entry> entries;
  for (const std::uint32_t major : {1U, 2U}) {
    for (const Entry& entry : conf.entries) {
      const bool taken_over = fallback_device() != nullptr && is_stock_library(entry.library);
      if (entry.major == major && entry.is_default && (serves_dat1(entry) || taken_over)) {
        entries.push_back(entry);
      }
    }
  }
  return entries;
}

[[noreturn]] void refuse_for_dat1(const Conf& conf, const std::vector<Entry>& entries,
                                  const DAT_PROVIDER_INFO& wanted) {
  for (const Entry& entry : entries) {
    if (entry.major == 1 && entry.is_default) {
      throw Error(kUnknownName, place(conf, entry.line) + ": " + dat1_refusal(entry));
    }
  }
  refuse_mismatch(conf, entries, make_key(wanted.ia_name, 1, wanted.dapl_version_minor, false));
}

std::vector<Entry> dat1_definitions_of(const DAT_PROVIDER_INFO& wanted) {
  if (const char* device = forced_device()) return {dapple_entry(wanted.ia_name, device)};
  const auto conf = conf_in_effect();
  std::vector<Entry> entries = named(dat1_entries(*conf), wanted.ia_name);
  if (!entries.empty()) return entries;
  refuse_if_malformed(*conf, wanted.ia_name);
  entries = named(conf->entries, wanted.ia_name);
  if (!entries.empty()) refuse_for_dat1(*conf, entries, wanted);
  return implied_entries(*conf, wanted.ia_name);
}

// Dapple is thread-safe and DAT 1.2 contains 1.1, so the name is all that has to match.
std::vector<Entry> dat1_candidates_for(const DAT_PROVIDER_INFO& wanted) {
  if (wanted.dapl_version_minor > kLastDat1Minor) {
    throw Error(
        failure(DAT_PROVIDER_NOT_FOUND, DAT_MINOR_NOT_FOUND),
        "minor version mismatch: libdat.so.1 provides DAT 1.2, but the program asks for 1." +
            std::to_string(wanted.dapl_version_minor));
  }
  std::vector<Entry> entries = dat1_definitions_of(wanted);
  for (Entry& entry : entries) {
    if (!is_dapple_library(entry.library)) take_over(entry, fallback_device());
    if (entry.major != 1) continue;
    // The provider speaks only DAT 2. A key of its own keeps the entry apart from a u2.0 one of the
    // same name, which may be on another device.
    entry.major = DAT_VERSION_MAJOR;
    entry.minor = kTranslatedMajor;
    entry.thread_safe = false;
  }
  return entries;
}

// Each name once, since its first entry is the one that opens.
std::vector<Entry> dat1_entries_to_list(const Conf& conf) {
  std::vector<Entry> entries = dat1_entries(conf);
  if (entries.empty()) {
    entries = built_in_entries();
    std::erase_if(entries,
                  [&](const Entry& entry) { return !named(conf.entries, entry.name).empty(); });
  }
  std::vector<Entry> listed;
  std::set<std::string_view> seen;
  for (const Entry& entry : entries) {
    if (!seen.insert(entry.name).second) continue;
    Entry& shown = listed.emplace_back(entry);
    shown.minor = entry.major == 1 ? std::min(entry.minor, kLastDat1Minor) : kLastDat1Minor;
    shown.major = 1;
  }
  return listed;
}

std::vector<Entry> entries_to_list(const Conf& conf, Api api) {
  if (api == Api::dat1) return dat1_entries_to_list(conf);
  const bool overridden = forced_device() != nullptr || fallback_device() != nullptr;
  const bool built_in = conf.path.empty() || (conf.entries.empty() && overridden);
  return built_in ? built_in_entries() : conf.entries;
}

}  // namespace

DAT_PROVIDER_INFO make_key(std::string_view name, DAT_UINT32 major, DAT_UINT32 minor,
                           bool thread_safe) {
  DAT_PROVIDER_INFO key{{}, major, minor, thread_safe ? DAT_TRUE : DAT_FALSE};
  name.copy(key.ia_name, kMaxNameLength);
  return key;
}

DAT_PROVIDER_INFO key_of(const Entry& entry) {
  return make_key(entry.name, entry.major, entry.minor, entry.thread_safe);
}

bool serves(const DAT_PROVIDER_INFO& offered, const DAT_PROVIDER_INFO& wanted) {
  return std::string_view(offered.ia_name) == wanted.ia_name &&
         offered.dapl_version_major == wanted.dapl_version_major &&
         offered.dapl_version_minor >= wanted.dapl_version_minor &&
         (offered.is_thread_safe != DAT_FALSE || wanted.is_thread_safe == DAT_FALSE);
}

bool same_key(const DAT_PROVIDER_INFO& a, const DAT_PROVIDER_INFO& b) {
  return serves(a, b) && serves(b, a);
}

std::vector<Entry> candidates_for(const DAT_PROVIDER_INFO& wanted) {
  if (wanted.dapl_version_major == kTranslatedMajor) return dat1_candidates_for(wanted);
  if (const char* device = forced_device()) {
    return best_first({}, with_threading_of({dapple_entry(wanted.ia_name, device)}, wanted),
                      wanted);
  }
  const auto conf = conf_in_effect();
  std::vector<Entry> entries = best_first(*conf, definitions_of(*conf, wanted), wanted);
  if (const char* device = fallback_device()) {
    for (Entry& entry : entries) {
      if (is_stock_library(entry.library)) take_over(entry, device);
    }
  }
  return entries;
}

bool is_listed(std::string_view name, Api api) {
  const std::vector<Entry> entries = entries_to_list(*conf_in_effect(), api);
  return std::any_of(entries.begin(), entries.end(),
                     [&](const Entry& entry) { return entry.is_default && entry.name == name; });
}

std::vector<DAT_PROVIDER_INFO> listed_keys(Api api) {
  const auto conf = conf_in_effect();
  // A program that opens only what is listed would otherwise never hear of these.
  if (!faults_reported.exchange(true)) {
    if (!conf->refusal.empty()) report(Subject::error, {conf->refusal});
    if (!conf->bad_lines.empty()) {
      report(Subject::error, {bad_lines_summary(*conf)});
      OpenAttempt::note_listing_error();
    }
  }
  const std::vector<Entry> entries = entries_to_list(*conf, api);
  std::vector<DAT_PROVIDER_INFO> keys;
  std::set<std::tuple<std::string_view, std::uint32_t, std::uint32_t, bool>> seen;
  for (const Entry& entry : entries) {
    if (entry.is_default &&
        seen.emplace(entry.name, entry.major, entry.minor, entry.thread_safe).second) {
      keys.push_back(key_of(entry));
    }
  }
  return keys;
}

}  // namespace dapple::dat
