// Setting the provider's variables, and reading what it logs.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "support/node.hpp"

namespace dapple::test {

class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  Setting(const Setting&) = delete;
  ~Setting() {
    unsetenv(name_);
    select_adapter();
  }

 private:
  const char* name_;
};

inline std::string diagnostics_of(const std::function<void()>& action) {
  const int file = memfd_create("stderr", 0);
  const int saved = dup(STDERR_FILENO);
  dup2(file, STDERR_FILENO);
  const std::shared_ptr<void> restore(nullptr, [=](void*) {
    dup2(saved, STDERR_FILENO);
    close(saved);
    close(file);
  });
  action();
  std::array<char, 8192> text{};
  require(pread(file, text.data(), text.size() - 1, 0) >= 0);
  return text.data();
}

inline void expect_words(const std::string& text, std::initializer_list<const char*> words,
                         Where where = {}) {
  for (const char* word : words) {
    check(text.find(word) != std::string::npos, "no \"" + std::string(word) + "\" in: " + text,
          where);
  }
}

}  // namespace dapple::test
