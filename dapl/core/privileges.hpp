// The rights of LMRs and RMRs.
#pragma once

#include <dapple/extensions.h>

#include <cstdint>

#include "device/device.hpp"

namespace dapple::core {

inline constexpr std::uint32_t kAtomicPrivilege = DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
inline constexpr std::uint32_t kAllPrivileges = DAT_MEM_PRIV_ALL_FLAG | kAtomicPrivilege;
// Adapters grant neither remote right without the local one.
inline constexpr std::uint32_t kWritePrivileges = DAT_MEM_PRIV_WRITE_FLAG | kAtomicPrivilege;

inline device::Access access_for(std::uint32_t privileges) {
  return {.local_write = (privileges & kWritePrivileges) != 0,
          .remote_read = (privileges & DAT_MEM_PRIV_REMOTE_READ_FLAG) != 0,
          .remote_write = (privileges & DAT_MEM_PRIV_REMOTE_WRITE_FLAG) != 0,
          .remote_atomic = (privileges & kAtomicPrivilege) != 0};
}

}  // namespace dapple::core
