#include "dat_conf/locate.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <system_error>

#include "base/stdio_guard.hpp"

namespace dapple::dat {
namespace {

class InputFile {
 public:
  // Opens without blocking, or a FIFO with no writer would hang the program.
  explicit InputFile(const std::string& path)
      : fd_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)) {}
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() {
    if (fd_ >= 0) close(fd_);
  }

  // Returns an errno. The size is counted, not asked for, as pipes and devices have none.
  int read_all(std::string& bytes) const {
    if (fd_ < 0 || fcntl(fd_, F_SETFL, 0) != 0) return errno;
    std::array<char, 4096> block{};
    while (bytes.size() <= kMaxConfSize) {
      const ssize_t count = read(fd_, block.data(), block.size());
      if (count == 0) return 0;
      if (count < 0 && errno != EINTR) return errno;
      if (count > 0) bytes.append(block.data(), static_cast<std::size_t>(count));
    }
    return EFBIG;
  }

 private:
  int fd_;
};

std::string refusal_cause(int error_number) {
  if (error_number == EFBIG) return "it is larger than the limit of 1 MiB for a dat.conf";
  const std::string cause = std::generic_category().message(error_number);
  return error_number == EMFILE ? cause + "; raise the descriptor limit with ulimit -n" : cause;
}

// In natural order, so that mlx5_10 follows mlx5_9.
std::vector<std::string> folder_names(const std::string& path) {
  const StdioGuard stdio;
  std::vector<std::string> names;
  const auto close_folder = [](DIR* open_folder) { closedir(open_folder); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir(path.c_str()), close_folder);
  while (const dirent* item = folder ? readdir(folder.get()) : nullptr) {
    if (item->d_name[0] != '.') names.emplace_back(item->d_name);
  }
  std::sort(names.begin(), names.end(), [](const std::string& a, const std::string& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return names;
}

// "libx" for "/lib/libx.so", "libx.so.2" or "libx.so.2.0.0". Other versions are not DAT 2.
std::string_view library_stem(std::string_view library) {
  library.remove_prefix(library.rfind('/') + 1);
  const std::size_t dot = std::min(library.find('.'), library.size());
  const std::string_view suffix = library.substr(dot);
  const bool version_2 = suffix == ".so" || suffix == ".so.2" || suffix.starts_with(".so.2.");
  return version_2 ? library.substr(0, dot) : std::string_view{};
}

}  // namespace

// The site's own file comes first, so that installing Dapple does not hide it.
std::vector<std::string> conf_search_path(std::string_view library_folder) {
  std::vector<std::string> paths{"/etc/dat.conf", "/etc/rdma/dat.conf", "/etc/ofed/dat.conf",
                                 "/etc/dat/dat.conf"};
  if (library_folder.empty()) return paths;
  std::string_view conf = DAPPLE_CONF_FROM_LIBRARY;
  for (; conf.starts_with("../"); conf.remove_prefix(3)) {
    library_folder = library_folder.substr(0, library_folder.rfind('/'));
  }
  const std::string own = conf.starts_with('/')
                              ? std::string(conf)
                              : std::string(library_folder) + '/' + std::string(conf);
  if (own != paths.front()) paths.push_back(own);
  return paths;
}

Conf read_conf(const std::string& path) {
  Conf conf;
  conf.path = path;
  std::string bytes;
  conf.error_number = InputFile(path).read_all(bytes);
  if (conf.error_number != 0) {
    conf.refusal = "cannot read " + path + ": " + refusal_cause(conf.error_number);
  } else {
    static_cast<Contents&>(conf) = parse_conf(bytes);
  }
  return conf;
}

Conf find_conf(std::string_view library_folder) {
  if (const char* path = secure_getenv("DAT_OVERRIDE"); path != nullptr && *path != '\0') {
    Conf conf = read_conf(path);
    if (!conf.refusal.empty()) conf.refusal += " (DAT_OVERRIDE names this file)";
    return conf;
  }
  for (const std::string& path : conf_search_path(library_folder)) {
    if (access(path.c_str(), F_OK) == 0) return read_conf(path);
  }
  return {};
}

Entry dapple_entry(const std::string& name, const std::string& instance_data) {
  Entry entry;
  entry.name = name;
  entry.library = kDappleLibrary;
  entry.instance_data = instance_data;
  return entry;
}

std::vector<Entry> built_in_entries(const std::string& devices_folder) {
  std::vector<Entry> entries{dapple_entry("dapple", "auto 0"),
                             dapple_entry("dapple-soft", "soft 1")};
  for (const std::string& device : folder_names(devices_folder)) {
    const std::string ports =
        std::string(devices_folder).append("/").append(device).append("/ports");
    for (const std::string& port : folder_names(ports)) {
      entries.push_back(dapple_entry(std::string("dapple-").append(device).append("-").append(port),
                                     std::string(device).append(" ").append(port)));
    }
  }
  return entries;
}

bool is_dapple_library(std::string_view library) { return library_stem(library) == "libdapple"; }

bool is_stock_library(std::string_view library) {
  const std::string_view stem = library_stem(library);
  return stem == "libdaploscm" || stem == "libdaplofa" || stem == "libdaploucm" ||
         stem == "libdaplomcm";
}

}  // namespace dapple::dat
