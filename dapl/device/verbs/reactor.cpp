#include "device/verbs/reactor.hpp"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/cancel_state.hpp"

namespace dapple::device::verbs {

Reactor::Reactor()
    : epoll_(Descriptor::checked(::epoll_create1(EPOLL_CLOEXEC), "creating an epoll descriptor")),
      timer_(
          Descriptor::checked(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "creating a timer")) {
  watch(timer_.get(), *this);
}

void Reactor::watch(int descriptor, Readable& handler) {
  set_non_blocking(descriptor);
  epoll_event event{.events = EPOLLIN, .data = {.ptr = &handler}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) {
    throw system_failure("watching a descriptor", errno);
  }
}

void Reactor::forget(int descriptor) noexcept {
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

void Reactor::soon(Task& task) noexcept {
  if (!task.due_.is_linked()) due_.push_back(task);
  wake_within(std::chrono::nanoseconds(1));
}

void Reactor::later(Task& task) noexcept {
  if (!task.waiting_.is_linked()) waiting_.push_back(task);
  wake_within(pause_);
}

void Reactor::service() noexcept {
  std::array<epoll_event, 64> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (int i = 0; i < count; ++i) {
    static_cast<Readable*>(events[static_cast<std::size_t>(i)].data.ptr)->on_readable();
  }
  run_due();
}

void Reactor::on_readable() noexcept {
  std::uint64_t expirations = 0;
  if (::read(timer_.get(), &expirations, sizeof expirations) < 0) return;
  timer_delay_ = kNever;
  pause_ = waiting_.empty() ? kShortestPause : std::min(2 * pause_, kLongestPause);
  while (!waiting_.empty()) {
    Task& task = waiting_.front();
    waiting_.pop_front();
    if (!task.due_.is_linked()) due_.push_back(task);
  }
}

void Reactor::run_all_due() noexcept {
  while (!due_.empty()) {
    Task& task = due_.front();
    due_.pop_front();
    task.attend();
  }
}

void Reactor::wake_within(std::chrono::nanoseconds delay) noexcept {
  if (timer_delay_ <= delay) return;
  timer_delay_ = delay;
  itimerspec setting{};
  setting.it_value.tv_nsec = delay.count();
  ::timerfd_settime(timer_.get(), 0, &setting, nullptr);
}

bool wait_until(const std::function<bool()>& done, std::chrono::milliseconds limit) noexcept {
  constexpr int kYields = 16;
  if (done()) return true;
  if (limit == std::chrono::milliseconds::zero()) return false;
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (int round = 0;; ++round) {
    const bool last = std::chrono::steady_clock::now() >= deadline;
    if (round < kYields) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    if (done()) return true;
    if (last) return false;
  }
}

void set_non_blocking(int descriptor) {
  const int flags = ::fcntl(descriptor, F_GETFL);
  if (flags < 0 || ::fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) != 0) {
    throw system_failure("making a descriptor non-blocking", errno);
  }
}

}  // namespace dapple::device::verbs
