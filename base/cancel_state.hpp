#pragma once

#include <pthread.h>

namespace dapple {

// Sets whether pthread_cancel can act on this thread, for a scope.
class CancelState {
 public:
  explicit CancelState(int state) noexcept { ::pthread_setcancelstate(state, &previous_); }
  CancelState(const CancelState&) = delete;
  CancelState& operator=(const CancelState&) = delete;
  ~CancelState() { ::pthread_setcancelstate(previous_, nullptr); }
  [[nodiscard]] int previous() const noexcept { return previous_; }

 private:
  int previous_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace dapple
