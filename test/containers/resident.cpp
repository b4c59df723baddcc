#include "containers/resident.hpp"

#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "support/skips.hpp"

namespace dapple::test {
namespace {

void write_setting(const char* path, const std::string& text) {
  std::ofstream file(path);
  require(static_cast<bool>(file << text << std::flush), path);
}

void die_on_use_of_a_process_id() {
  sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 4, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_open, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_kill, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
  };
  const sock_fprog program{static_cast<unsigned short>(std::size(rules)), rules};
  require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
          prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

void enter_mount_namespace(bool own_boot_id) {
  require(unshare(CLONE_NEWNS) == 0 && mount("", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
          mount("proc", "/proc", "proc", 0, nullptr) == 0);
  if (!own_boot_id) return;
  require(mount("/proc/sys/kernel/random/uuid", "/proc/sys/kernel/random/boot_id", nullptr, MS_BIND,
                nullptr) == 0);
}

}  // namespace

boost::unit_test::decorator::precondition needs_namespaces() {
  return skip_unless(
      // NOLINTNEXTLINE(cert-env33-c): a fixed command
      [] { return std::system("unshare -n -p -f --mount-proc true 2>/dev/null") == 0; },
      "it needs the privilege to make PID, mount and network namespaces");
}

boost::unit_test::decorator::precondition needs_user_namespaces() {
  return skip_unless(
      // NOLINTNEXTLINE(cert-env33-c): a fixed command
      [] {
        return !kSanitized &&
               std::system("unshare -n -p -f --mount-proc unshare -r true 2>/dev/null") == 0;
      },
      "it needs root, user namespaces, and no sanitizer's thread");
}

std::unique_ptr<Peer> settle(const Role& role, const Place& place, const std::string& options,
                             std::vector<std::string> environment) {
  environment.push_back("DAPPLE_TEST_ADAPTER=" + adapter_under_test() + " " + options);
  // LeakSanitizer has to trace the process, which not every place allows.
  environment.emplace_back("LSAN_OPTIONS=detect_leaks=0");
  const int ours = open("/proc/thread-self/ns/pid", O_RDONLY | O_CLOEXEC);
  require(!place.own_pids || unshare(CLONE_NEWPID) == 0);
  auto peer = std::make_unique<Peer>(role, std::move(environment));
  require(setns(ours, CLONE_NEWPID) == 0);
  close(ours);
  peer->tell(place);
  return peer;
}

Resident::Resident(const Channel& test) : log_(memfd_create("log", MFD_CLOEXEC)) {
  const auto place = test.hear<Place>();
  require(!place.own_pids || getpid() == 1);
  require(dup2(log_, STDERR_FILENO) == STDERR_FILENO);
  if (place.own_proc) enter_mount_namespace(place.own_boot_id);
  if (place.own_network) {
    network_ = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    require(enter_private_network());
  }
  if (place.user_in_own_namespace >= 0) {
    require(unshare(CLONE_NEWUSER) == 0);
    write_setting("/proc/self/setgroups", "deny");
    write_setting("/proc/self/gid_map", "0 0 1");
    write_setting("/proc/self/uid_map", std::to_string(place.user_in_own_namespace) + " 0 1");
  }
  if (place.user != 0) {
    provider_.emplace();
    require(setgroups(0, nullptr) == 0 && setgid(place.user) == 0 && setuid(place.user) == 0);
  }
  prctl(PR_SET_DUMPABLE, place.undumpable ? 0 : 1);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (place.own_pids) die_on_use_of_a_process_id();
}

void Resident::reach_out() const { require(network_ < 0 || setns(network_, CLONE_NEWNET) == 0); }

LogText Resident::log() const {
  LogText text{};
  require(pread(log_, text.data(), text.size() - 1, 0) >= 0);
  return text;
}

void check_says(std::string_view text, std::string_view part, Where where) {
  check(text.find(part) != std::string_view::npos,
        '"' + std::string(text) + "\" lacks \"" + std::string(part) + '"', where);
}

std::vector<std::string> socket_names() {
  std::vector<std::string> names;
  std::ifstream table("/proc/thread-self/net/unix");
  for (std::string word; table >> word;) {
    if (word.starts_with("@dapple-")) names.push_back(word.substr(1));
  }
  return names;
}

}  // namespace dapple::test
