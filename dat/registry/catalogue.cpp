#include "registry/catalogue.hpp"

#include <algorithm>
#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <tuple>

#include "base/open_attempt.hpp"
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

std::vector<Entry> definitions_of(const Conf& conf, const DAT_PROVIDER_INFO& wanted) {
  const std::string_view name = wanted.ia_name;
  std::vector<Entry> entries = named(conf.entries, name);
  const bool usable = std::any_of(entries.begin(), entries.end(), [&](const Entry& entry) {
    return entry.is_default && serves(key_of(entry), wanted);
  });
  if (usable) return entries;
  for (const BadLine& bad : conf.bad_lines) {
    if (!name.empty() && bad.name == name) throw Error(kUnknownName, describe(conf, bad));
  }
  if (!entries.empty()) return entries;
  entries = named(built_in_entries(), name);
  if (const char* device = fallback_device();
      device != nullptr && entries.empty() && conf.refusal.empty()) {
    entries.push_back(dapple_entry(wanted.ia_name, device));
  }
  if (entries.empty()) refuse_unknown_name(conf);
  return with_threading_of(entries, wanted);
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

std::vector<Entry> entries_to_list(const Conf& conf) {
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
  if (const char* device = forced_device()) {
    return best_first({}, with_threading_of({dapple_entry(wanted.ia_name, device)}, wanted),
                      wanted);
  }
  const auto conf = conf_in_effect();
  std::vector<Entry> entries = best_first(*conf, definitions_of(*conf, wanted), wanted);
  if (const char* device = fallback_device()) {
    for (Entry& entry : entries) take_over_if_stock(entry, device);
  }
  return entries;
}

bool is_listed(std::string_view name) {
  const std::vector<Entry> entries = entries_to_list(*conf_in_effect());
  return std::any_of(entries.begin(), entries.end(),
                     [&](const Entry& entry) { return entry.is_default && entry.name == name; });
}

std::vector<DAT_PROVIDER_INFO> listed_keys() {
  const auto conf = conf_in_effect();
  // A program that opens only what is listed would otherwise never hear of these.
  if (!faults_reported.exchange(true)) {
    if (!conf->refusal.empty()) report(Subject::error, {conf->refusal});
    if (!conf->bad_lines.empty()) {
      report(Subject::error, {bad_lines_summary(*conf)});
      OpenAttempt::note_listing_error();
    }
  }
  const std::vector<Entry> entries = entries_to_list(*conf);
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
