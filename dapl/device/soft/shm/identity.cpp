#include "device/soft/shm/identity.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>

#include "base/environment.hpp"
#include "base/system_file.hpp"
#include "device/soft/shm/fallback.hpp"

namespace dapple::device::soft {
namespace {

std::uint64_t namespace_inode(const char* path) {
  struct stat status {};
  return ::stat(path, &status) == 0 ? status.st_ino : 0;
}

std::string_view status_line(std::string_view status, std::string_view start) {
  const std::size_t at = status.find(start);
  if (at == std::string_view::npos) return {};
  return status.substr(at, status.find('\n', at + 1) - at);
}

// user_namespaces(7): every user who has no number in our namespace appears as this one.
bool stands_for_unmapped_users(uid_t user) {
  constexpr std::int64_t kUsual = 65'534;
  const std::string text = read_system_file("/proc/sys/kernel/overflowuid");
  if (user != parse_number(text.substr(0, text.find('\n'))).value_or(kUsual)) return false;
  const std::string map = read_system_file("/proc/thread-self/uid_map");
  return map.find(" 4294967295\n") == std::string::npos;
}

}  // namespace

ProcessIdentity ProcessIdentity::read() {
  ProcessIdentity identity;
  const std::string status = read_system_file("/proc/thread-self/status");
  // proc(5): NSpid has our id in each namespace, from the one that /proc shows down to our own.
  if (!status.empty() && std::ranges::count(status_line(status, "\nNSpid:"), '\t') <= 1) {
    identity.pid_namespace =
        static_cast<std::uint32_t>(namespace_inode("/proc/thread-self/ns/pid"));
  }

  const std::hash<std::string> hash;
  const std::string boot = read_system_file("/proc/sys/kernel/random/boot_id");
  if (!boot.empty()) identity.host = static_cast<std::uint32_t>(hash(boot)) | 1U;

  // ptrace(2), "Ptrace access mode checking".
  std::string facts = read_system_file("/proc/thread-self/attr/current");
  for (const char* line : {"\nUid:", "\nGid:", "\nCapPrm:", "\nCapEff:"}) {
    facts += status_line(status, line);
  }
  facts += ' ' + std::to_string(namespace_inode("/proc/thread-self/ns/user"));
  facts += ' ' + std::to_string(::syscall(SYS_prctl, PR_GET_DUMPABLE, 0, 0, 0, 0));
  identity.privileges = hash(facts);
  return identity;
}

void require_own_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    throw system_failure("asking for a peer's credentials", errno);
  }
  if (peer.uid != ::geteuid()) throw NoSharedMemory(Fallback::other_user);
  if (stands_for_unmapped_users(peer.uid)) throw NoSharedMemory(Fallback::unmapped_user);
}

}  // namespace dapple::device::soft
