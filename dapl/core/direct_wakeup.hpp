// The descriptor of a direct CNO: an epoll set of its bell and, for one of its EVDs, the descriptor
// of the worker that feeds it. See Progress::lend.
#pragma once

#include "base/descriptor.hpp"

namespace dapple::core {

class Evd;

// Under the CNO's lock.
class DirectWakeup {
 public:
  explicit DirectWakeup(int bell);

  [[nodiscard]] int descriptor() const noexcept { return set_.get(); }
  // False if another EVD's worker is watched, or the kernel refuses.
  bool watch(const Evd& evd, int worker) noexcept;
  void unwatch(const Evd& evd) noexcept;

 private:
  bool change(int operation, int descriptor) const noexcept;

  Descriptor set_;
  const Evd* evd_ = nullptr;
  int worker_ = -1;
};

}  // namespace dapple::core
