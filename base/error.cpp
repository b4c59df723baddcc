#include "base/error.hpp"

#include <sys/resource.h>

#include <cerrno>
#include <system_error>

#include "base/system_file.hpp"

namespace dapple {
namespace {

// "NAME is VALUE", in the units that the shell's ulimit uses.
std::string describe_limit(const char* name, int resource, rlim_t unit = 1) {
  rlimit limit{};
  if (::getrlimit(resource, &limit) != 0) return name;
  const std::string subject = std::string(name) + " is ";
  if (limit.rlim_cur == RLIM_INFINITY) return subject + "unlimited";
  return subject + std::to_string(limit.rlim_cur / unit) + (unit == 1 ? "" : " KiB");
}

// "NAME is VALUE", or the name alone when no descriptor is left to read it with.
std::string describe_sysctl(const std::string& group, const std::string& name) {
  std::string value = read_system_file(("/proc/sys/" + group + "/" + name).c_str());
  value = value.substr(0, value.find('\n'));
  std::string subject = "sysctl " + group + "." + name;
  for (char& letter : subject) letter = letter == '/' ? '.' : letter;
  return value.empty() ? subject : subject + " is " + value;
}

// Empty unless the error means that something ran out.
std::string limit_and_remedy(int error_number) {
  switch (error_number) {
    case EMFILE:
      return "the limit on open descriptors, " + describe_limit("RLIMIT_NOFILE", RLIMIT_NOFILE) +
             "; raise it with ulimit -n";
    case ENFILE:
      return "the machine's limit on open files, " + describe_sysctl("fs", "file-max") +
             "; raise it, or close files in other processes";
    case ENOMEM:
      return "for locked memory " + describe_limit("RLIMIT_MEMLOCK", RLIMIT_MEMLOCK, 1024) +
             ", for address space " + describe_limit("RLIMIT_AS", RLIMIT_AS, 1024) +
             ", for mappings " + describe_sysctl("vm", "max_map_count") +
             "; free memory, or raise the limit with ulimit -l, ulimit -v or sysctl";
    case ENOSPC:
      return "shared memory or epoll watches ran out, " +
             describe_sysctl("fs/epoll", "max_user_watches") +
             "; free memory, or raise that or the container's memory limit";
    case EFBIG:
      return "shared memory counts as a file, and " +
             describe_limit("RLIMIT_FSIZE", RLIMIT_FSIZE, 1024) + "; raise it with ulimit -f";
    case EAGAIN:
      return "for threads " + describe_limit("RLIMIT_NPROC", RLIMIT_NPROC) +
             ", for locked memory " + describe_limit("RLIMIT_MEMLOCK", RLIMIT_MEMLOCK, 1024) +
             "; raise the limit with ulimit -u or ulimit -l, or the container's pids.max";
    case ENOBUFS:
      return "socket memory ran out, " + describe_sysctl("net/core", "wmem_max") +
             "; close connections, or raise that and net.ipv4.tcp_mem";
    default: return {};
  }
}

}  // namespace

Error system_failure(std::string_view action, int error_number, DAT_RETURN_SUBTYPE resource) {
  const std::string cause =
      std::string(action) + ": " + std::generic_category().message(error_number);
  const std::string advice = limit_and_remedy(error_number);
  if (advice.empty()) return {failure(DAT_INTERNAL_ERROR), cause};
  return {failure(DAT_INSUFFICIENT_RESOURCES, resource), cause + " (" + advice + ")"};
}

}  // namespace dapple
