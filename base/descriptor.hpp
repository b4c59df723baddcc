#pragma once

#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "base/error.hpp"
#include "base/fork_guard.hpp"

namespace dapple {

// Owns one file descriptor, which a forked child does not get.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int value) : value_(value) { withhold_from_children(value); }
  Descriptor(Descriptor&& other) noexcept : value_(std::exchange(other.value_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Descriptor() {
    if (value_ < 0) return;
    stop_withholding(value_);
    ::close(value_);
  }

  // Takes the result of a system call, and throws if it failed.
  static Descriptor checked(int result, std::string_view action) {
    if (result < 0) throw system_failure(action, errno);
    return Descriptor(result);
  }

  [[nodiscard]] int get() const { return value_; }
  explicit operator bool() const { return value_ >= 0; }

 private:
  int value_ = -1;
};

// A pidfd, which becomes readable when the process ends. Empty where there are none.
Descriptor open_process(pid_t process);

}  // namespace dapple
