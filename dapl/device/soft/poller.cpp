#include "device/soft/poller.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <ctime>

#include "device/soft/raw_calls.hpp"

namespace dapple::device::soft {
namespace {

using namespace std::chrono_literals;

constexpr auto kSweepInterval = 1ms;
constexpr auto kTrimAfter = 200ms;
// How long resting sockets may go unchecked while something cheaper is being polled.
constexpr auto kSocketCheckInterval = 20us;
constexpr std::uint8_t kSweepsBeforeRest = 2;

bool change_watch(const Descriptor& epoll, int operation, int descriptor, std::uint32_t events,
                  Watcher* watcher) {
  epoll_event event{events, {watcher}};
  return ::epoll_ctl(epoll.get(), operation, descriptor, &event) == 0;
}

void add_watch(const Descriptor& epoll, int descriptor, std::uint32_t events, Watcher* watcher) {
  if (!change_watch(epoll, EPOLL_CTL_ADD, descriptor, events, watcher)) {
    throw system_failure("watching a descriptor", errno);
  }
}

// Calls the ready watchers. Returns whether the poller's own descriptor, which has none, is ready.
bool dispatch(const Descriptor& epoll) {
  std::array<epoll_event, 64> events;
  const long count = raw::ready_events(epoll.get(), events.data(), events.size());
  bool own = false;
  for (long i = 0; i < count; ++i) {
    auto* watcher = static_cast<Watcher*>(events[static_cast<std::size_t>(i)].data.ptr);
    if (watcher != nullptr) {
      watcher->on_descriptor_ready();
    } else {
      own = true;
    }
  }
  return own;
}

}  // namespace

Poller::Poller(ShmSegment& segment, unsigned worker)
    : bell_(segment.open_bell(worker)),
      data_epoll_(Descriptor::checked(::epoll_create1(EPOLL_CLOEXEC), "creating an epoll set")),
      control_epoll_(Descriptor::checked(::epoll_create1(EPOLL_CLOEXEC), "creating an epoll set")),
      timer_(Descriptor::checked(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
                                 "creating a timer")) {
  add_watch(data_epoll_, wakeup_.socket(), EPOLLIN, nullptr);
  add_watch(data_epoll_, wakeup_.pipe(), EPOLLIN, nullptr);
  add_watch(control_epoll_, timer_.get(), EPOLLIN, nullptr);
}

bool Poller::arm() noexcept {
  // Done here rather than on waking, where it would delay the event.
  wakeup_.clear();
  armed_ = true;
  interrupted_ = false;
  raise_flag(bell_.armed, sleeps_);
  for (Task& task : hot_) task.rest();
  if (!bell_.news.empty(std::memory_order_seq_cst) || run_tasks()) {
    interrupt_sleep();
    return false;
  }
  for (auto next = hot_.begin(); next != hot_.end();) {
    Task& task = *next++;
    if (task.rest_fully()) forget(task);
  }
  if (hot_.empty()) {
    // Chores are for those who poll and never sleep, so start a whole period.
    idle_polls_ += kIdlePollsPerChore - idle_polls_ % kIdlePollsPerChore;
    busy_polls_ += kBusyPollsPerChore - busy_polls_ % kBusyPollsPerChore;
  }
  schedule_sweep();
  return true;
}

Served Poller::service() noexcept {
  if (std::exchange(armed_, false)) bell_.armed.store(0, std::memory_order_relaxed);
  if (served_ != Served::late) served_ = Served::ordinary;
  // If the bell explains the wake-up, sockets that have never had traffic need no look.
  const bool rung = live_sockets_ == 0 && !bell_.news.empty(std::memory_order_relaxed);
  if (sockets_ != 0 && !rung && (hot_sockets_ != sockets_ || !tries_sockets())) check_sockets();
  run_tasks();
  return std::exchange(served_, Served::ordinary);
}

void Poller::service_control() noexcept {
  if (dispatch(control_epoll_)) on_timer();
}

void Poller::on_timer() noexcept {
  std::uint64_t expiries = 0;
  raw::read(timer_.get(), &expiries, sizeof expiries);
  timer_deadline_ = poll_deadline_ = backstop_deadline_ = hold_deadline_ = Clock::time_point::max();
  for (decltype(alarms_) due = std::move(alarms_); !due.empty();) {
    Task& task = due.front();
    due.pop_front();
    task.on_alarm();
  }
  make_patrol();
  // What a task holds back for the sake of its next post goes out on the second poll without one.
  const bool worked = run_tasks();
  if ((run_tasks() || worked) && armed_) interrupt_sleep();
  sweep();
  if (armed_) schedule_sweep();
}

void Poller::patrol(Patrolled& subject, std::chrono::milliseconds period) noexcept {
  if (patrolled_.empty()) {
    next_patrol_ = Clock::now() + period;
    poll_within(period);
  }
  patrolled_.push_back(subject);
}

void Poller::make_patrol() noexcept {
  // Each look is a system call or two, and the lock is held.
  constexpr int kBatch = 64;
  if (!patrolled_.empty() && Clock::now() >= next_patrol_) {
    patrol_due_.splice(patrol_due_.end(), patrolled_);
  }
  for (int count = 0; count < kBatch && !patrol_due_.empty(); ++count) {
    Patrolled& subject = patrol_due_.front();
    patrol_due_.pop_front();
    subject.on_patrol();
  }
  if (!patrol_due_.empty()) {
    poll_within(kSweepInterval);
  } else if (!patrolled_.empty()) {
    const auto left = std::chrono::ceil<std::chrono::microseconds>(next_patrol_ - Clock::now());
    poll_within(std::max(left, 1us));
  }
}

void Poller::schedule_sweep() noexcept {
  if (!hot_.empty()) {
    poll_within(kSweepInterval);
  } else if (!untrimmed_.empty()) {
    poll_within(kTrimAfter);
  }
}

void Poller::poll_within(std::chrono::microseconds delay) noexcept {
  poll_deadline_ = std::min(poll_deadline_, Clock::now() + delay);
  if (poll_deadline_ < timer_deadline_) set_timer(poll_deadline_);
}

void Poller::begin_hold(std::chrono::microseconds longest) noexcept {
  ++holders_;
  hold_deadline_ = std::min(hold_deadline_, Clock::now() + longest);
  if (hold_deadline_ < timer_deadline_) set_timer(hold_deadline_);
}

void Poller::end_hold() noexcept {
  if (--holders_ != 0) return;
  hold_deadline_ = Clock::time_point::max();
  reset_timer();
}

void Poller::set_alarm(Task& task) noexcept {
  if (!task.alarm_hook_.is_linked()) alarms_.push_back(task);
  poll_within(kAlarmDelay);
}

void Poller::postpone_backstops(Clock::time_point now) noexcept {
  if (backstop_deadline_ > now + kAlarmDelay / 2) return;
  backstop_deadline_ = now + kAlarmDelay;
  reset_timer();
}

void Poller::reset_timer() noexcept {
  const Clock::time_point deadline = std::min({backstop_deadline_, poll_deadline_, hold_deadline_});
  if (deadline != timer_deadline_) set_timer(deadline);
}

void Poller::set_timer(Clock::time_point deadline) noexcept {
  // The steady clock is CLOCK_MONOTONIC.
  const Clock::duration time = deadline.time_since_epoch();
  const itimerspec setting{{}, {time / 1s, (time % 1s) / 1ns}};
  if (::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &setting, nullptr) == 0) {
    timer_deadline_ = deadline;
  }
}

void Poller::enrol(std::uint32_t index, Task& task) {
  if (index >= enrolled_.size()) enrolled_.resize(index + 1);
  enrolled_[index] = &task;
}

void Poller::wake(Task& task) noexcept {
  task.idle_sweeps_ = 0;
  if (task.hot_) return;
  task.unlink();
  task.hot_ = true;
  hot_.push_back(task);
  ++hot_tasks_;
  if (task.reads_socket_) ++hot_sockets_;
}

void Poller::rouse(Task& task) noexcept {
  wake(task);
  if (armed_) interrupt_sleep();
  if (unattended_) schedule_sweep();
}

void Poller::poll_again_later(Task& task) noexcept {
  wake(task);
  if (armed_ || unattended_) schedule_sweep();
}

void Poller::keep_polling(Task& task) noexcept {
  if (!task.hot_) wake(task);
  if (armed_ || unattended_) schedule_sweep();
}

void Poller::forget(Task& task) noexcept {
  if (task.hot_) --hot_tasks_;
  if (task.hot_ && task.reads_socket_) --hot_sockets_;
  task.hot_ = false;
  task.unlink();
}

void Poller::set_reads_socket(Task& task, bool reads) noexcept {
  if (std::exchange(task.reads_socket_, reads) == reads || !task.hot_) return;
  hot_sockets_ = reads ? hot_sockets_ + 1 : hot_sockets_ - 1;
}

// The sleeper's arrangements are out of date, so it must come round and make them again.
void Poller::interrupt_sleep() noexcept {
  if (std::exchange(interrupted_, true)) return;
  wakeup_.ring();
  bell_.armed.store(0, std::memory_order_relaxed);
}

void Poller::answer_bell() noexcept {
  bell_.news.drain([this](std::uint32_t index) {
    if (index < enrolled_.size() && enrolled_[index] != nullptr) wake(*enrolled_[index]);
  });
  if (bell_.blocks_freed.load() != 0 && on_blocks_freed_ != nullptr) wake(*on_blocks_freed_);
}

void Poller::check_sockets_if_due() noexcept {
  if (tries_sockets() && !hot_.empty()) {
    if (hot_sockets_ == sockets_) return;
    const Clock::time_point now = Clock::now();
    if (now - last_socket_check_ < kSocketCheckInterval) return;
    last_socket_check_ = now;
  }
  check_sockets();
}

void Poller::check_sockets() noexcept { dispatch(data_epoll_); }

void Poller::do_chores() noexcept {
  // This clock costs a few nanoseconds, and moves every 1 to 10 ms.
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  if (std::exchange(last_chore_, now.tv_nsec) == now.tv_nsec) return;
  if (sockets_ != live_sockets_) check_sockets();
  sweep();
}

void Poller::sweep() noexcept {
  const Clock::time_point now = Clock::now();
  for (auto next = hot_.begin(); next != hot_.end();) {
    Task& task = *next++;
    if (++task.idle_sweeps_ < kSweepsBeforeRest) continue;
    task.rest();
    if (task.progress()) {
      task.idle_sweeps_ = 0;
    } else if (task.idle_sweeps_ > kSweepsBeforeRest) {
      forget(task);
      task.cooled_at_ = now;
      untrimmed_.push_back(task);
    }
  }
  while (!untrimmed_.empty() && now - untrimmed_.front().cooled_at_ >= kTrimAfter) {
    untrimmed_.front().trim();
    untrimmed_.pop_front();
  }
}

void Poller::watch_socket(int descriptor, Watcher& watcher, bool expects_traffic) {
  add_watch(data_epoll_, descriptor, EPOLLIN, &watcher);
  // The domain's thread hears of its first traffic, so wake-ups need not look for that.
  if (!expects_traffic &&
      !change_watch(control_epoll_, EPOLL_CTL_ADD, descriptor, EPOLLIN | EPOLLONESHOT, &watcher)) {
    const int error = errno;
    change_watch(data_epoll_, EPOLL_CTL_DEL, descriptor, 0, nullptr);
    throw system_failure("watching a descriptor", error);
  }
  ++sockets_;
  if (expects_traffic) ++live_sockets_;
}

bool Poller::rewatch_socket(int descriptor, Watcher& watcher, Awaits before, Awaits now) noexcept {
  const int operation = now == Awaits::nothing      ? EPOLL_CTL_DEL
                        : before == Awaits::nothing ? EPOLL_CTL_ADD
                                                    : EPOLL_CTL_MOD;
  return change_watch(data_epoll_, operation, descriptor,
                      now == Awaits::data_or_room ? EPOLLIN | EPOLLOUT : EPOLLIN, &watcher);
}

void Poller::unwatch_socket(int descriptor, bool expected_traffic) noexcept {
  change_watch(data_epoll_, EPOLL_CTL_DEL, descriptor, 0, nullptr);
  --sockets_;
  unwatch_end(descriptor);
  if (expected_traffic) --live_sockets_;
}

void Poller::watch_end(int descriptor, Watcher& watcher) {
  add_watch(control_epoll_, descriptor, EPOLLIN | EPOLLONESHOT, &watcher);
}

void Poller::unwatch_end(int descriptor) noexcept {
  change_watch(control_epoll_, EPOLL_CTL_DEL, descriptor, 0, nullptr);
}

}  // namespace dapple::device::soft
