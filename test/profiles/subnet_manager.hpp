// The multicast groups of the infiniband profile. Each is carried by an IPv4 group of Soft-RoCE.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>

namespace dapple::test::profiles {

// Soft-RoCE's GID for the group, if the subnet manager gave it this LID.
std::optional<ibv_gid> carrier_of_group(const ibv_gid& group, std::uint16_t lid);

}  // namespace dapple::test::profiles

// For tests, which find it with dlsym. This process's joins all fail with ENETRESET, as after a
// restart, and from then on every group has another GID and LID.
extern "C" void dapple_test_restart_subnet_manager();
