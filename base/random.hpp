#pragma once

#include <sys/random.h>

#include <array>
#include <cerrno>
#include <cstdint>

#include "base/error.hpp"

namespace dapple {

// Unguessable numbers, fetched from the kernel a batch at a time.
class Random {
 public:
  std::uint32_t next() {
    if (left_ == 0) {
      // A request of at most 256 bytes is never cut short.
      if (::getrandom(pool_.data(), sizeof pool_, 0) < 0) {
        throw system_failure("getting random numbers", errno);
      }
      left_ = pool_.size();
    }
    return pool_[--left_];
  }

  std::uint64_t next64() {
    const std::uint64_t high = next();
    return high << 32 | next();
  }

 private:
  std::array<std::uint32_t, 64> pool_{};
  std::size_t left_ = 0;
};

}  // namespace dapple
