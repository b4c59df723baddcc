// The checks of `dapple doctor`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace dapple::tool {

// A warning limits speed, size or choice. A failure stops something that is meant to work.
enum class Verdict { kOk, kWarning, kFailure };

struct Finding {
  std::string check;
  Verdict verdict;
  std::string detail;
  std::string remedy;
};

using Findings = std::vector<Finding>;

// setup_checks.cpp
void check_registry(Findings& findings);
void check_dat_conf(Findings& findings);
void check_adapters(Findings& findings);
// Asks the dynamic loader which file this program would get without its own search path, as any
// other program would. Empty if it finds none.
std::filesystem::path library_for_programs(const char* name);
std::string loader_remedy();

// dat1_checks.cpp
void check_dat1(Findings& findings);

// rdma_checks.cpp
bool has_rdma_device();
void check_rdma_devices(Findings& findings);

// peer_checks.cpp
void check_stand_ins(Findings& findings);
Finding check_peer(const std::string& adapter, const std::string& host, std::uint64_t qualifier);

// host_checks.cpp
void check_locked_memory(Findings& findings);
void check_descriptors(Findings& findings);
void check_cross_memory(Findings& findings);

// container_checks.cpp
void check_container(Findings& findings);
void check_shared_memory(Findings& findings);

// What follows `name` on its line of /proc/self/status; empty if there is none.
std::string status_text(std::string_view name);
// The first line of a file in /proc or /sys; empty if it cannot be read.
std::string first_line(const std::filesystem::path& file);

}  // namespace dapple::tool
