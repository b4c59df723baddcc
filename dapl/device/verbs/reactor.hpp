// Everything behind a control descriptor: rare events, and work that has to wait.
#pragma once

#include <boost/intrusive/list.hpp>
#include <chrono>
#include <functional>

#include "base/descriptor.hpp"

namespace dapple::device::verbs {

class Readable {
 public:
  virtual void on_readable() noexcept = 0;

 protected:
  ~Readable() = default;
};

// Observers are called from tasks alone. No batch of completions is half done then, so they are
// free to shut queue pairs down.
class Task {
 public:
  virtual void attend() noexcept = 0;

 protected:
  ~Task() = default;

 private:
  friend class Reactor;
  using Hook = boost::intrusive::list_member_hook<
      boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
  Hook due_;
  Hook waiting_;
};

class Reactor : private Readable {
 public:
  Reactor();

  [[nodiscard]] int descriptor() const { return epoll_.get(); }
  // Makes the descriptor non-blocking.
  void watch(int descriptor, Readable& handler);
  void forget(int descriptor) noexcept;

  // Runs the task once, at the next poll or through the control descriptor.
  void soon(Task& task) noexcept;
  // Runs it once after a pause, which grows while tasks keep asking for it and nothing moves.
  void later(Task& task) noexcept;
  void note_progress() noexcept { pause_ = kShortestPause; }

  void run_due() noexcept {
    if (!due_.empty()) [[unlikely]] {
      run_all_due();
    }
  }
  void service() noexcept;

 private:
  template <Task::Hook Task::*Member>
  using List = boost::intrusive::list<Task, boost::intrusive::member_hook<Task, Task::Hook, Member>,
                                      boost::intrusive::constant_time_size<false>>;
  static constexpr std::chrono::nanoseconds kShortestPause = std::chrono::milliseconds(1);
  static constexpr std::chrono::nanoseconds kLongestPause = std::chrono::milliseconds(8);
  static constexpr std::chrono::nanoseconds kNever = std::chrono::nanoseconds::max();

  void on_readable() noexcept override;
  void run_all_due() noexcept;
  void wake_within(std::chrono::nanoseconds delay) noexcept;

  Descriptor epoll_;
  Descriptor timer_;
  List<&Task::due_> due_;
  List<&Task::waiting_> waiting_;
  std::chrono::nanoseconds pause_ = kShortestPause;
  std::chrono::nanoseconds timer_delay_ = kNever;
};

// Calls `done` until it is true or the time is up, giving the processor to the driver in between.
bool wait_until(const std::function<bool()>& done, std::chrono::milliseconds limit) noexcept;

void set_non_blocking(int descriptor);

}  // namespace dapple::device::verbs
