// What each call costs on an adapter with many LMRs, connections and EVDs.
#pragma once

#include <vector>

#include "support/check.hpp"

namespace dapple::test {

struct CrowdSize {
  int lmrs;
  int connections;
  int evds;  // on one CNO
};

// Nanoseconds of the calling thread's processor time, in the best of many batches.
struct CallCost {
  const char* name;
  double sparse;  // with 100 LMRs, one connection and one EVD
  double crowded;
};

// Every connection has carried traffic. The two adapters are timed in turns.
std::vector<CallCost> compare_costs(CrowdSize size);

}  // namespace dapple::test
