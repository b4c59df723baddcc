// The scale benchmark's rows on what calls cost among many objects, and ranks among many peers.
#pragma once

#include <string>

namespace dapple::test {

// With ten LMRs for each connection, and an EVD for every two.
void report_costs(const std::string& adapter, int connections);
// Every rank is connected to every other, under a limit of 1,024 descriptors.
void report_all_to_all(const std::string& adapter, int ranks);

}  // namespace dapple::test
