#pragma once

#include "cm/rdma/handles.hpp"

namespace dapple::device::verbs {

using cm::CmOwned;

}  // namespace dapple::device::verbs
