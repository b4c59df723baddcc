// Decides what to look at when one worker is polled, and how it sleeps.
//
// Only tasks with recent traffic are polled. The rest are resting: they have asked their peers to
// ring the bell, or their sockets are watched by epoll. So idle connections cost a poll nothing.
//
// A peer publishes and then reads our "ring me" flag with no fence between, to keep its sends fast.
// It can thus miss a flag raised at that very moment. We make up for it by polling a task for at
// least one more sweep after raising its flag, from a timer if we are asleep. A task whose peers do
// have a fence there can rest fully instead, and then a wake-up leaves no timer behind.
#pragma once

#include <boost/intrusive/list.hpp>
#include <chrono>
#include <cstdint>
#include <vector>

#include "device/soft/key_table.hpp"
#include "device/soft/shm/segment.hpp"
#include "device/soft/shm/wakeup.hpp"

namespace dapple::device::soft {

using Clock = std::chrono::steady_clock;

// The owner of a descriptor that the poller watches.
class Watcher {
 public:
  virtual void on_descriptor_ready() noexcept = 0;

 protected:
  ~Watcher() = default;
};

// Something to look at now and then, for as long as it asks. See Poller::patrol.
class Patrolled
    : public boost::intrusive::list_base_hook<AutoHook, boost::intrusive::tag<Patrolled>> {
 public:
  virtual void on_patrol() noexcept = 0;

 protected:
  ~Patrolled() = default;
};

class alignas(kCacheLine) Task : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  // Does a bounded amount of work, and returns whether there was any.
  virtual bool progress() noexcept = 0;
  // Sends what was held back, and arranges to be woken.
  virtual void rest() noexcept = 0;
  // rest(), and whether it is certain to be woken for any further work, and has nothing to trim.
  virtual bool rest_fully() noexcept { return false; }
  // Gives memory back after a long rest.
  virtual void trim() noexcept {}
  // See Poller::set_alarm and set_backstop.
  virtual void on_alarm() noexcept {}

 protected:
  ~Task() = default;

 private:
  friend class Poller;
  bool hot_ = false;
  bool reads_socket_ = false;
  std::uint8_t idle_sweeps_ = 0;
  Clock::time_point cooled_at_;
  boost::intrusive::list_member_hook<AutoHook> alarm_hook_;
};

class Poller {
 public:
  Poller(ShmSegment& segment, unsigned worker);

  void poll() noexcept {
    if (!run_tasks()) {
      if (++idle_polls_ % kIdlePollsPerChore == 0) do_chores();
      return;
    }
    if (armed_) [[unlikely]] {
      interrupt_sleep();
    }
    if (++busy_polls_ % kBusyPollsPerChore == 0) do_chores();
  }

  // It wraps.
  [[nodiscard]] std::uint32_t polls() const { return idle_polls_ + busy_polls_; }
  [[nodiscard]] std::uint32_t hot_tasks() const { return hot_tasks_; }

  [[nodiscard]] int data_descriptor() const { return data_epoll_.get(); }
  [[nodiscard]] int control_descriptor() const { return control_epoll_.get(); }
  bool arm() noexcept;
  [[nodiscard]] bool armed() const { return armed_; }
  Served service() noexcept;
  void service_control() noexcept;
  void set_unattended(bool unattended) noexcept {
    unattended_ = unattended;
    bell_.unattended.store(unattended ? 1 : 0, std::memory_order_relaxed);
  }
  // See Worker::stand_in.
  void stand_in(bool standing_in) noexcept { standing_in_ = standing_in; }
  [[nodiscard]] bool stands_in() const { return standing_in_; }
  // See Worker::note_starved. The count wraps.
  void note_starved() noexcept { ++starvations_; }
  [[nodiscard]] std::uint32_t starvations() const { return starvations_; }

  // Peers wake the task by ringing this index.
  void enrol(std::uint32_t index, Task& task);
  void withdraw(std::uint32_t index) noexcept {
    if (index < enrolled_.size()) enrolled_[index] = nullptr;
  }

  // Peers wake this task by setting Bell::blocks_freed, which it must clear.
  void enrol_for_freed_blocks(Task& task) noexcept { on_blocks_freed_ = &task; }
  [[nodiscard]] Bell& bell() const { return bell_; }
  [[nodiscard]] Wakeup& wakeup() { return wakeup_; }

  void wake(Task& task) noexcept;
  // wake(), for work that arose outside a poll and that no peer will prompt.
  void rouse(Task& task) noexcept;
  void forget(Task& task) noexcept;
  // Makes sure of a poll within `delay`, whatever the consumer does.
  void poll_within(std::chrono::microseconds delay) noexcept;
  // The same for a task that holds frames back, until it says that it has let them go. Then the
  // progress thread is not woken for nothing.
  void begin_hold(std::chrono::microseconds longest) noexcept;
  void end_hold() noexcept;
  // Calls the task's on_alarm() within about 2 ms, whatever the consumer does.
  void set_alarm(Task& task) noexcept;
  // The same, but polls may put it off for ever. It is for a task that is awake, and whose
  // progress() and rest() do the alarm's work too.
  void set_backstop(Task& task) noexcept {
    if (task.alarm_hook_.is_linked()) return;
    alarms_.push_back(task);
    if (backstop_deadline_ == Clock::time_point::max())
      backstop_deadline_ = Clock::now() + kAlarmDelay;
    if (backstop_deadline_ < timer_deadline_) set_timer(backstop_deadline_);
  }
  // For a poll. It spares the progress thread a wake-up.
  void postpone_backstops(Clock::time_point now) noexcept;
  // Calls on_patrol() once, within `period`, which must be the same for all.
  void patrol(Patrolled& subject, std::chrono::milliseconds period) noexcept;
  // For a task that waits for something that will not wake it.
  void poll_again_later(Task& task) noexcept;
  // The same, but it does not put off the task's rest.
  void keep_polling(Task& task) noexcept;
  void note_one_sided() noexcept { served_ = std::max(served_, Served::one_sided); }
  // Wakes the progress thread, for service() to tell it.
  void report_late() noexcept {
    served_ = Served::late;
    poll_within({});
  }

  // Sockets that carry data. While few are busy, trying each beats asking epoll first.
  void watch_socket(int descriptor, Watcher& watcher, bool expects_traffic = true);
  // It starts as `data`. Only a change from `nothing` can fail.
  enum class Awaits : std::uint8_t { nothing, data, data_or_room };
  bool rewatch_socket(int descriptor, Watcher& watcher, Awaits before, Awaits now) noexcept;
  void unwatch_socket(int descriptor, bool expected_traffic = true) noexcept;
  void expect_traffic() noexcept { ++live_sockets_; }
  [[nodiscard]] bool expects_socket_traffic() const { return live_sockets_ != 0; }
  void set_reads_socket(Task& task, bool reads) noexcept;
  [[nodiscard]] bool tries_sockets() const { return hot_sockets_ <= kMaxTriedSockets; }

  // Descriptors that become readable once, when a peer is gone.
  void watch_end(int descriptor, Watcher& watcher);
  void unwatch_end(int descriptor) noexcept;

 private:
  static constexpr std::uint32_t kIdlePollsPerChore = 16;
  static constexpr std::uint32_t kBusyPollsPerChore = 256;
  static constexpr std::uint32_t kMaxTriedSockets = 2;
  static constexpr std::chrono::milliseconds kAlarmDelay{2};

  bool run_tasks() noexcept {
    if (!bell_.news.empty(std::memory_order_relaxed)) [[unlikely]] {
      answer_bell();
    }
    if (live_sockets_ != 0) check_sockets_if_due();
    bool worked = false;
    for (Task& task : hot_) {
      if (task.progress()) {
        task.idle_sweeps_ = 0;
        worked = true;
      }
    }
    return worked;
  }

  [[gnu::noinline]] void answer_bell() noexcept;
  [[gnu::noinline]] void check_sockets_if_due() noexcept;
  void check_sockets() noexcept;
  [[gnu::noinline]] void interrupt_sleep() noexcept;
  [[gnu::noinline]] void do_chores() noexcept;
  void sweep() noexcept;
  void on_timer() noexcept;
  void set_timer(Clock::time_point deadline) noexcept;
  void reset_timer() noexcept;
  void make_patrol() noexcept;
  void schedule_sweep() noexcept;

  Bell& bell_;
  Wakeup wakeup_{bell_.wakeup};
  Task* on_blocks_freed_ = nullptr;
  AutoList<Task> hot_;
  AutoList<Task> untrimmed_;  // resting, oldest first
  std::vector<Task*> enrolled_;
  boost::intrusive::list<
      Task, boost::intrusive::member_hook<Task, decltype(Task::alarm_hook_), &Task::alarm_hook_>,
      boost::intrusive::constant_time_size<false>>
      alarms_;

  boost::intrusive::list<Patrolled, boost::intrusive::base_hook<Patrolled::list_base_hook>,
                         boost::intrusive::constant_time_size<false>>
      patrolled_, patrol_due_;
  Clock::time_point next_patrol_;

  bool armed_ = false;
  bool interrupted_ = false;
  bool unattended_ = false;  // see Worker::set_unattended
  bool standing_in_ = false;
  std::uint32_t starvations_ = 0;
  std::uint32_t sleeps_ = 0;
  Served served_ = Served::ordinary;
  std::uint32_t idle_polls_ = 0;
  std::uint32_t busy_polls_ = 0;
  std::uint32_t sockets_ = 0;
  std::uint32_t live_sockets_ = 0;
  std::uint32_t hot_tasks_ = 0;
  std::uint32_t hot_sockets_ = 0;
  std::uint32_t holders_ = 0;
  long last_chore_ = 0;
  Clock::time_point last_socket_check_;
  Clock::time_point poll_deadline_ = Clock::time_point::max();
  Clock::time_point backstop_deadline_ = Clock::time_point::max();
  Clock::time_point hold_deadline_ = Clock::time_point::max();
  Clock::time_point timer_deadline_ = Clock::time_point::max();  // the earliest of those

  Descriptor data_epoll_;
  Descriptor control_epoll_;
  Descriptor timer_;
};

}  // namespace dapple::device::soft
