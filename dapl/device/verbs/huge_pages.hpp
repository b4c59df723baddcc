// On kernels before 5.13, libibverbs keeps registered memory from a forked child with madvise. That
// fails on part of a huge page, unless RDMAV_HUGEPAGES_SAFE was set, and the environment is not
// ours to change. But libibverbs leaves alone what another registration already covers.
#pragma once

#include <cstddef>

#include "device/verbs/handles.hpp"

namespace dapple::device::verbs {

// Registers the whole pages around the range, with no rights, so that the range can be registered
// while the result lives. Null if that would make no difference, or fails.
Owned<ibv_mr> cover_huge_pages(ibv_pd& pd, void* address, std::size_t length);

}  // namespace dapple::device::verbs
