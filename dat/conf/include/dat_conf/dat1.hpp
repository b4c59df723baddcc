// How DAT 1.2 programs reach the registry, and which entries serve them.
#pragma once

#include <cstdint>
#include <string>

#include "dat_conf/parse.hpp"

namespace dapple::dat {

// libdat.so.1 asks dat_ia_openv for this major version, since a plain 1 comes from a caller that
// would take DAT 2.0's structures for its own. The two libraries may be of different releases, so
// these values are fixed.
constexpr std::uint32_t kTranslatedMajor = 0x44415431;  // "DAT1"
// On a null handle, this operation of dat_extension_op takes a pointer to a function pointer, and
// stores the dat_registry_list_providers for DAT 1.2 programs. Any other libdat2 fails it.
constexpr int kDat1ListerOperation = 0x7d1;

constexpr std::uint32_t kLastDat1Minor = 2;

// Whether a DAT 1.2 program can open the entry, if it is default. Only Dapple serves such programs:
// through its own entries of either version, and in place of stock's DAT 1 providers.
bool serves_dat1(const Entry& entry);

// Why an entry for DAT 1 fails that test.
std::string dat1_refusal(const Entry& entry);

}  // namespace dapple::dat
