// Changes to what is around the libraries: the network, the environment and stderr.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "verbs/diagnostics.hpp"

namespace dapple::test {

inline void shell(const std::string& command, Where where = {}) {
  require(std::system(command.c_str()) == 0, command, where);
}

// Gives what the libraries write on stderr.
class Diagnostics {
 public:
  Diagnostics() { dup2(file_, STDERR_FILENO); }
  Diagnostics(const Diagnostics&) = delete;
  Diagnostics& operator=(const Diagnostics&) = delete;
  ~Diagnostics() {
    dup2(original_, STDERR_FILENO);
    close(original_);
    close(file_);
  }

  std::string take() {
    std::string text(64 * kKiB, '\0');
    text.resize(static_cast<std::size_t>(pread(file_, text.data(), text.size(), offset_)));
    offset_ += static_cast<off_t>(text.size());
    return text;
  }

 private:
  int file_ = memfd_create("diagnostics", MFD_CLOEXEC);
  int original_ = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
  off_t offset_ = 0;
};

}  // namespace dapple::test
