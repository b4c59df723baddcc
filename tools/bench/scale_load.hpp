#pragma once

#include <string>

namespace dapple::test {

// Prints what slow and stopped peers cost the wire and the other peers, on this adapter.
void report_load(const std::string& adapter);

}  // namespace dapple::test
