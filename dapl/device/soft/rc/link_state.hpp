// The life of a link.
//
//   open <--> draining     between drain() and the completion of the last request
//     |          |
//     +-> failed <+        a fault has been noted; the current call will act on it as it ends
//           |
//         closed           the peer has been told, and all work flushed
#pragma once

#include <cstdint>

#include "base/assert.hpp"
#include "device/soft/rc/fault.hpp"

namespace dapple::device::soft {

class LinkState {
 public:
  [[nodiscard]] bool open() const { return phase_ == Phase::open; }
  [[nodiscard]] bool draining() const { return phase_ == Phase::draining; }
  // Stays true once closed.
  [[nodiscard]] bool failed() const { return phase_ >= Phase::failed; }
  [[nodiscard]] bool closed() const { return phase_ == Phase::closed; }
  [[nodiscard]] const Fault& fault() const {
    DAPPLE_ASSERT(failed());
    return fault_;
  }

  void begin_drain() {
    if (open()) phase_ = Phase::draining;
  }
  void end_drain() {
    DAPPLE_ASSERT(draining());
    phase_ = Phase::open;
  }
  void fail(const Fault& fault) {
    DAPPLE_ASSERT(!closed());
    phase_ = Phase::failed;
    fault_ = fault;
  }
  void close() {
    DAPPLE_ASSERT(phase_ == Phase::failed);
    phase_ = Phase::closed;
  }

 private:
  enum class Phase : std::uint8_t { open, draining, failed, closed };

  Phase phase_ = Phase::open;
  Fault fault_;
};

}  // namespace dapple::device::soft
