// A job key in a file of its own.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <memory>

#include "support/node.hpp"

namespace dapple::test {

class KeyFile {
 public:
  explicit KeyFile(std::string_view secret) {
    const int file = mkstemp(path_.data());
    require(write(file, secret.data(), secret.size()) == static_cast<ssize_t>(secret.size()));
    close(file);
  }
  KeyFile(const KeyFile&) = delete;
  KeyFile& operator=(const KeyFile&) = delete;
  ~KeyFile() { unlink(path_.c_str()); }

  [[nodiscard]] const std::string& path() const { return path_; }
  // For a Peer's environment.
  [[nodiscard]] std::string variable() const { return "DAPL_JOB_KEY_FILE=" + path_; }
  // An adapter that holds the key.
  [[nodiscard]] std::unique_ptr<Node> open() const {
    setenv("DAPL_JOB_KEY_FILE", path_.c_str(), 1);
    const auto unset = [](const char* name) { unsetenv(name); };
    const std::unique_ptr<const char, decltype(unset)> set("DAPL_JOB_KEY_FILE");
    return std::make_unique<Node>();
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "dapple-key-XXXXXX";
};

}  // namespace dapple::test
