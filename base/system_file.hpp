#pragma once

#include <string>

namespace dapple {

// The text of a file under /proc, /sys or /etc; empty if it cannot be read.
std::string read_system_file(const char* path);

}  // namespace dapple
