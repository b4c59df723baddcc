#pragma once

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "base/descriptor.hpp"

namespace dapple {

// An eventfd. It is used under locks, so its calls must not be cancellation points.
class Doorbell {
 public:
  Doorbell()
      : descriptor_(Descriptor::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                        "creating an event descriptor")) {}

  [[nodiscard]] int descriptor() const noexcept { return descriptor_.get(); }
  void ring() const noexcept {
    const std::uint64_t one = 1;
    ::syscall(SYS_write, descriptor(), &one, sizeof one);
  }
  void clear() const noexcept {
    std::uint64_t rings = 0;
    ::syscall(SYS_read, descriptor(), &rings, sizeof rings);
  }

 private:
  Descriptor descriptor_;
};

}  // namespace dapple
