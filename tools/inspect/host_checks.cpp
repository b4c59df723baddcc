// What this process is allowed.

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "cli/text.hpp"
#include "inspect/checks.hpp"
#include "inspect/probe.hpp"

namespace dapple::tool {
namespace {

constexpr rlim_t kUsualLockLimit = 8 << 20;  // the kernel's default
constexpr rlim_t kLeastLockLimit = 1 << 20;  // below this, queues alone may not fit
constexpr rlim_t kUsualDescriptorLimit = 1024;

// A hexadecimal field of /proc/self/status, or 0.
std::uint64_t status_field(std::string_view name) {
  return std::strtoull(status_text(name).c_str(), nullptr, 16);
}

}  // namespace

std::string status_text(std::string_view name) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(name)) return line.substr(name.size());
  }
  return {};
}

std::string first_line(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

void check_locked_memory(Findings& findings) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  Finding finding{"locked-memory", Verdict::kOk, "there is no limit on locked memory", ""};
  if (limit.rlim_cur != RLIM_INFINITY) {
    finding.detail = concat("locked memory is limited to ", size_text(limit.rlim_cur),
                            ". RDMA devices lock their queues and all registered memory; the soft "
                            "device locks none");
    const bool exempt = (status_field("CapEff:") >> CAP_IPC_LOCK & 1) != 0;
    if (exempt) finding.detail += ". This process is exempt, but ordinary users are not";
    if (has_rdma_device() || limit.rlim_cur < kUsualLockLimit) {
      const bool fatal = has_rdma_device() && !exempt && limit.rlim_cur < kLeastLockLimit;
      finding.verdict = fatal ? Verdict::kFailure : Verdict::kWarning;
      finding.remedy = limit.rlim_max == RLIM_INFINITY
                           ? "run 'ulimit -l unlimited' before the program"
                           : "put '* - memlock unlimited' in /etc/security/limits.conf and log in "
                             "again ('ulimit -l' shows the limit). A service needs "
                             "LimitMEMLOCK=infinity, and a container --ulimit memlock=-1";
    }
  }
  findings.push_back(finding);
}

void check_descriptors(Findings& findings) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  Finding finding{"descriptors", Verdict::kOk,
                  concat("a process may open ", limit.rlim_cur,
                         " descriptors, and each connection takes at least one"),
                  ""};
  if (limit.rlim_cur < kUsualDescriptorLimit) {
    finding.verdict = Verdict::kWarning;
    finding.remedy = limit.rlim_max >= kUsualDescriptorLimit
                         ? concat("run 'ulimit -n ", limit.rlim_max, "' before the program")
                         : "put '* - nofile 65536' in /etc/security/limits.conf and log in again "
                           "('ulimit -n' shows the limit). A service needs LimitNOFILE=65536, and "
                           "a container --ulimit nofile=65536";
  }
  findings.push_back(finding);
}

// The child reaches into its parent, because Yama lets a parent into its child but not a peer into
// a peer.
void check_cross_memory(Findings& findings) {
  std::uint64_t word = 0;
  const Attempt outcome = attempt([&]() -> json::object {
    const iovec range{&word, sizeof word};
    if (process_vm_writev(getppid(), &range, 1, &range, 1, 0) < 0 ||
        process_vm_readv(getppid(), &range, 1, &range, 1, 0) < 0) {
      throw std::runtime_error(errno_text(errno));
    }
    return {};
  });
  if (outcome.failure.empty()) {
    findings.push_back({"cross-memory", Verdict::kOk, "cross-memory attach is allowed", ""});
    return;
  }

  std::vector<std::string> remedies;
  const std::string scope = first_line("/proc/sys/kernel/yama/ptrace_scope");
  if (!scope.empty() && scope != "0") {
    remedies.push_back(concat("kernel.yama.ptrace_scope is ", scope,
                              "; 'sysctl kernel.yama.ptrace_scope=0' lifts that, and lets each "
                              "user's processes debug one another"));
  }
  if (status_field("Seccomp:") != 0) {
    remedies.emplace_back(
        "a seccomp filter is in force; allow process_vm_readv and process_vm_writev in it (for "
        "Docker, --cap-add SYS_PTRACE)");
  }
  if (remedies.empty()) remedies.emplace_back("allow ptrace in the SELinux or AppArmor policy");
  findings.push_back({"cross-memory", Verdict::kWarning,
                      concat("cross-memory attach is forbidden (", outcome.failure,
                             "). The soft device still works, but large messages and RDMA on one "
                             "host are slower"),
                      join(remedies, ". Also, ")});
}

}  // namespace dapple::tool
