// What the soft device needs to share memory, and what a container may take away of that.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "cli/text.hpp"
#include "inspect/checks.hpp"
#include "inspect/probe.hpp"

namespace dapple::tool {
namespace {

// The kernel gives the first PID namespace a fixed inode (linux/proc_ns.h).
constexpr ino_t kHostPidNamespace = 0xefff'fffc;

ino_t namespace_of(const std::string& kind) {
  struct stat status {};
  return stat(("/proc/self/ns/" + kind).c_str(), &status) == 0 ? status.st_ino : 0;
}

int step(long result, const char* call) {
  if (result < 0) throw std::runtime_error(concat(call, ": ", errno_text(errno)));
  return static_cast<int>(result);
}

// The soft device's steps, with ourselves as the peer. It runs in a child, whose exit closes all.
json::object pass_memory() {
  const int memory = step(memfd_create("dapple-doctor", MFD_ALLOW_SEALING), "memfd_create");
  step(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK), "fcntl");

  // With no name given, bind picks an abstract one.
  sockaddr_un address{AF_UNIX, {}};
  auto* name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = step(socket(AF_UNIX, SOCK_SEQPACKET, 0), "socket");
  step(bind(listener, name, sizeof address.sun_family), "bind");
  step(listen(listener, 1), "listen");
  step(getsockname(listener, name, &size), "getsockname");
  const int sender = step(socket(AF_UNIX, SOCK_SEQPACKET, 0), "socket");
  step(connect(sender, name, size), "connect");
  const int receiver = step(accept4(listener, nullptr, nullptr, 0), "accept4");

  char byte = 0;
  iovec vector{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof memory)> control{};
  auto* rights = new (control.data()) cmsghdr{CMSG_LEN(sizeof memory), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &memory, sizeof memory);
  msghdr message{nullptr, 0, &vector, 1, control.data(), control.size(), 0};
  step(sendmsg(sender, &message, MSG_NOSIGNAL), "sendmsg");
  step(recvmsg(receiver, &message, 0), "recvmsg");
  if ((message.msg_flags & MSG_CTRUNC) != 0) throw std::runtime_error("the descriptor was dropped");
  return {};
}

void check_proc(Findings& findings) {
  // proc(5): NSpid has our id in each namespace, from the one that /proc shows down to our own.
  if (status_text("Pid:").empty()) {
    findings.push_back({"container", Verdict::kFailure,
                        "/proc does not show this process, and the soft device needs it to check "
                        "registered memory",
                        "mount it in the container: 'mount -t proc proc /proc'"});
  } else if (std::ranges::count(status_text("NSpid:"), '\t') > 1) {
    findings.push_back({"container", Verdict::kWarning,
                        "/proc shows another PID namespace, so no process here uses cross-memory "
                        "attach, and large messages and RDMA are slower",
                        "mount a /proc of its own, as 'unshare --mount-proc' does"});
  }
}

void check_pid_namespace(Findings& findings) {
  const ino_t pids = namespace_of("pid");
  if (pids == 0) return;
  const std::string names = concat("pid:[", pids, "] and net:[", namespace_of("net"), "]");
  if (pids == kHostPidNamespace) {
    findings.push_back({"container", Verdict::kOk,
                        concat("this is the host's PID namespace; the process is in ", names), ""});
    return;
  }
  findings.push_back(
      {"container", Verdict::kWarning,
       concat("this process is in ", names,
              ". With processes outside that PID namespace it lacks cross-memory attach, so large "
              "messages and RDMA are slower. If they are outside the network namespace too, it "
              "lacks shared memory, and uses TCP"),
       "if the job has several containers on a host, give them one network namespace (one pod, or "
       "--network container:NAME), and if you can one PID namespace (shareProcessNamespace, or "
       "--pid container:NAME)"});
}

// user_namespaces(7): every user who has no number in a namespace appears there as this one.
void check_user(Findings& findings) {
  const std::string map = first_line("/proc/self/uid_map");
  if (map.empty() || map.ends_with(" 4294967295") ||
      first_line("/proc/sys/kernel/overflowuid") != std::to_string(geteuid())) {
    return;
  }
  findings.push_back({"container", Verdict::kWarning,
                      concat("this user namespace shows all unknown users as ", geteuid(),
                             ", which is also this one. So it passes shared memory to no other "
                             "container, and uses TCP"),
                      "run the container as any other user"});
}

}  // namespace

void check_container(Findings& findings) {
  check_proc(findings);
  check_pid_namespace(findings);
  check_user(findings);
}

void check_shared_memory(Findings& findings) {
  const Attempt outcome = attempt(pass_memory);
  if (outcome.failure.empty()) {
    findings.push_back({"shared-memory", Verdict::kOk,
                        "shared memory can be made, and passed over a Unix socket", ""});
    return;
  }
  findings.push_back({"shared-memory", Verdict::kWarning,
                      concat("shared memory cannot be passed over a Unix socket (", outcome.failure,
                             "), so it cannot be shared with other containers"),
                      status_text("Seccomp:").ends_with('2')
                          ? "a seccomp filter is in force; allow that call in it"
                          : "allow abstract Unix sockets in the SELinux or AppArmor policy"});
}

}  // namespace dapple::tool
