// What `dapple check` tries.
#pragma once

#include <string>
#include <vector>

#include "check/session.hpp"

namespace dapple::tool::selftest {

struct Check {
  const char* name;
  // Named provider attributes that must be "TRUE", or fields of DAT's that is_promised() knows.
  std::vector<std::string> needs;
  // Both sides run it. It throws for a fault.
  void (*run)(Session&);
};

bool is_promised(const Device& adapter, const std::string& need);

std::vector<Check> connected_checks();
std::vector<Check> datagram_checks();

}  // namespace dapple::tool::selftest
