// Where this process stands on its host, which decides what a peer's process id means here.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "device/soft/shm/address.hpp"

namespace dapple::device::soft {

struct ProcessIdentity {
  static ProcessIdentity read();

  // The peer's process id, or 0 if that is a number of another PID namespace. The namespace's
  // number may be the same on another host, so what it leads to must still be checked.
  [[nodiscard]] pid_t pid_of(const ShmAddress& peer) const {
    const bool shared = pid_namespace != 0 && pid_namespace == peer.pid_namespace;
    return shared ? static_cast<pid_t>(peer.pid.value()) : 0;
  }

  // Its inode. 0 if /proc is missing, or shows the numbers of another namespace.
  std::uint32_t pid_namespace = 0;
  // From the kernel's boot id, or 0. It only words the cause of a fallback.
  std::uint32_t host = 0;
  // A hash of what the kernel weighs before it lets one process open another's descriptors. If two
  // processes have the same, what one may do to the other, the other may do to it.
  std::uint64_t privileges = 0;
};

// Throws NoSharedMemory unless the process at the other end of a Unix socket is our user's.
void require_own_user(int socket);

}  // namespace dapple::device::soft
