// The two variables that put a program on Dapple with no change to dat.conf.
#pragma once

#include "dat_conf/parse.hpp"

namespace dapple::dat {

// Instance data, or null. DAPL_DEVICE serves every name. DAPL_FALLBACK_DEVICE serves the names that
// lead nowhere: unknown ones, and stock entries for devices that this machine lacks.
const char* forced_device();
const char* fallback_device();

// Gives an entry to Dapple, on its own device if that is here or `fallback` is null.
void take_over(Entry& entry, const char* fallback);

}  // namespace dapple::dat
