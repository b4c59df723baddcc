// Which names exist, and which entries can serve one.
#pragma once

#include <dat2/udat.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "dat_conf/parse.hpp"

namespace dapple::dat {

// The registry's key. `name` must fit.
DAT_PROVIDER_INFO make_key(std::string_view name, DAT_UINT32 major, DAT_UINT32 minor,
                           bool thread_safe);
DAT_PROVIDER_INFO key_of(const Entry& entry);
bool same_key(const DAT_PROVIDER_INFO& a, const DAT_PROVIDER_INFO& b);

// A later minor version serves an earlier one, and a thread-safe provider serves anyone.
bool serves(const DAT_PROVIDER_INFO& offered, const DAT_PROVIDER_INFO& wanted);

// The entries to try for a key, best first. Throws Error, saying why, if there is none.
std::vector<Entry> candidates_for(const DAT_PROVIDER_INFO& wanted);

enum class Api : std::uint8_t { dat1, dat2 };

// What dat_registry_list_providers reports to a program of that version.
std::vector<DAT_PROVIDER_INFO> listed_keys(Api api);
bool is_listed(std::string_view name, Api api);

}  // namespace dapple::dat
