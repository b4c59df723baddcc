#include "registry/process.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <memory>

namespace dapple::dat {
namespace {

constinit Lasting<std::mutex> state_lock;
constinit Lasting<std::mutex> loading_lock;
constinit std::array<char, PATH_MAX> library_path{};

void resume_in_child() {
  state_lock.value.unlock();
  std::construct_at(&loading_lock.value);
}

// The path is resolved now because the loader's may be relative, and the program may chdir.
[[gnu::constructor]] void prepare_process() {
  pthread_atfork([] { state_lock.value.lock(); }, [] { state_lock.value.unlock(); },
                 resume_in_child);
  Dl_info info{};
  if (dladdr(&library_path, &info) == 0 ||
      realpath(info.dli_fname, library_path.data()) == nullptr) {
    library_path.front() = '\0';
  }
}

}  // namespace

std::mutex& state_mutex() { return state_lock.value; }

std::mutex& loading_mutex() { return loading_lock.value; }

const char* own_path() { return library_path.data(); }

std::string_view own_folder() {
  const std::string_view path = own_path();
  return path.substr(0, path.rfind('/'));
}

}  // namespace dapple::dat
