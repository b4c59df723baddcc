#include "registry/library.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>

#include "base/stdio_guard.hpp"
#include "dat_conf/locate.hpp"
#include "registry/process.hpp"
#include "registry/report.hpp"

namespace dapple::dat {
namespace {

Error loader_failure(const std::string& context) {
  errno = 0;
  const char* message = dlerror();  // also restores the loader's errno
  const int error_number = errno;
  std::string text = context + (message != nullptr ? message : "the loader gave no reason");
  if (error_number == EMFILE) text += "; raise the descriptor limit with ulimit -n";
  return {is_exhaustion(error_number) ? kOutOfResources : kUnknownName, text};
}

// Stock's providers do not link to libdat2, and expect its symbols in the global scope.
void make_own_symbols_global() {
  if (void* self = dlopen(own_path(), RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL)) dlclose(self);
}

// A bare name means the copy that was installed with this libdat2, if there is one.
void* load_dapple(const std::string& name, const std::string& context) {
  const std::string beside = std::string(own_folder()) + '/' + name;
  const bool use_beside = name.find('/') == std::string::npos && !own_folder().empty() &&
                          access(beside.c_str(), F_OK) == 0;
  void* handle = dlopen((use_beside ? beside : name).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw loader_failure(context);
  return handle;
}

// Tells an absent library from a broken one, whose fault must not be hidden. The loader's message
// starts with the bare name only if it found no such file; else with a path, or a dependency.
bool is_absent(const std::string& name, const Error& error, std::string_view context) {
  if (error.code() != kUnknownName) return false;
  if (name.find('/') != std::string::npos) return access(name.c_str(), F_OK) != 0;
  return std::string_view(error.what()).substr(context.size()).starts_with(name + ':');
}

}  // namespace

Library::Library(const std::string& name) : dapple_(is_dapple_library(name)) {
  const StdioGuard stdio;  // the loader opens files, and so may a library's constructors
  const std::string context = "cannot load " + name + ": ";
  if (dapple_) {
    handle_.reset(load_dapple(name, context));
  } else {
    make_own_symbols_global();
    // Stock's threads can outlive the close of their adapter by a moment, so its code stays mapped.
    const int lifetime = is_stock_library(name) ? RTLD_NODELETE : 0;
    handle_.reset(dlopen(name.c_str(), RTLD_NOW | RTLD_GLOBAL | lifetime));
  }
  if (!handle_) {
    const Error error = loader_failure(context);
    if (!is_stock_library(name) || !is_absent(name, error, context)) throw Error(error);
    report(Subject::loading, {name, " is not installed, so Dapple stands in"});
    handle_.reset(load_dapple(std::string(kDappleLibrary),
                              name + " is not installed, and Dapple cannot stand in: "));
    dapple_ = true;
  }
  init_ =
      reinterpret_cast<DAT_PROVIDER_INIT_FUNC>(dlsym(handle_.get(), DAT_PROVIDER_INIT_FUNC_STR));
  if (init_ == nullptr) throw loader_failure(name + " is not a DAT provider: ");
  fini_ =
      reinterpret_cast<DAT_PROVIDER_FINI_FUNC>(dlsym(handle_.get(), DAT_PROVIDER_FINI_FUNC_STR));
  report(Subject::loading, {"loaded ", dapple_ ? kDappleLibrary : name});
}

void Library::init(const DAT_PROVIDER_INFO& key, const std::string& instance_data) const {
  report(Subject::loading, {"starting ", key.ia_name, " on \"", instance_data, "\""});
  // Some providers split the text in place, whatever its type says.
  std::string scratch = instance_data;
  init_(&key, scratch.data());
}

void Library::fini(const DAT_PROVIDER_INFO& key) const {
  report(Subject::loading, {"stopping ", key.ia_name});
  if (fini_ != nullptr) fini_(&key);
}

void Library::Unload::operator()(void* handle) const { dlclose(handle); }

}  // namespace dapple::dat
