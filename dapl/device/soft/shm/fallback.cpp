#include "device/soft/shm/fallback.hpp"

#include "base/log.hpp"

namespace dapple::device::soft {

const char* fallback_text(Fallback cause) noexcept {
  switch (cause) {
    case Fallback::peer_ran_out:
      return "the peer is short of descriptors or memory; its log names the limit";
    case Fallback::own_link_tcp: return "link=tcp is set here";
    case Fallback::peer_link_tcp: return "link=tcp is set at the peer";
    case Fallback::other_layout:
      return "the peer runs another release of Dapple, whose shared memory differs";
    case Fallback::other_host: return "the peer is on another host";
    case Fallback::other_namespaces:
      return "the peer is on this host, but shares neither our PID nor our network namespace";
    case Fallback::out_of_sight:
      return "the peer is not in our network namespace, and /proc does not let one side open the "
             "other's descriptors";
    case Fallback::other_user: return "the peer belongs to another user";
    case Fallback::unmapped_user:
      return "one side runs as the overflow user (nobody) of a user namespace, where it cannot "
             "tell other users from its own";
    case Fallback::other_key: return "the peer does not have the same job key";
    case Fallback::backlog_full:
      return "too many descriptors are waiting to be taken from Unix sockets; raise ulimit -n and "
             "sysctl net.core.somaxconn";
    case Fallback::gone: return "the peer has exited or closed its adapter";
    default: return "the peer could not set up shared memory; DAPL_DBG_TYPE=0x33 there says why";
  }
}

Fallback fallback_for_peer(const Error& error) noexcept {
  if (const auto* known = dynamic_cast<const NoSharedMemory*>(&error)) return known->cause();
  return ran_out(error) ? Fallback::peer_ran_out : Fallback::peer_failed;
}

void log_no_shared_memory(const Error& error) {
  log(ran_out(error) ? Topic::warning : Topic::device,
      "using sockets instead of shared memory for a peer: ", error.what());
}

Error shared_memory_required(const std::string& cause) {
  return {failure(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE),
          "link=shm is set, but " + cause};
}

}  // namespace dapple::device::soft
