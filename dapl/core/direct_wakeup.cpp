#include "core/direct_wakeup.hpp"

#include <sys/epoll.h>

#include <cerrno>

#include "base/error.hpp"

namespace dapple::core {

DirectWakeup::DirectWakeup(int bell)
    : set_(Descriptor::checked(::epoll_create1(EPOLL_CLOEXEC), "creating an epoll set")) {
  if (!change(EPOLL_CTL_ADD, bell)) throw system_failure("watching a descriptor", errno);
}

bool DirectWakeup::watch(const Evd& evd, int worker) noexcept {
  if (evd_ == nullptr && change(EPOLL_CTL_ADD, worker)) {
    evd_ = &evd;
    worker_ = worker;
  }
  return evd_ == &evd;
}

void DirectWakeup::unwatch(const Evd& evd) noexcept {
  if (evd_ != &evd) return;
  change(EPOLL_CTL_DEL, worker_);
  evd_ = nullptr;
}

bool DirectWakeup::change(int operation, int descriptor) const noexcept {
  epoll_event event{EPOLLIN, {}};
  return ::epoll_ctl(set_.get(), operation, descriptor, &event) == 0;
}

}  // namespace dapple::core
