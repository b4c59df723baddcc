// Who runs the manager's event loop. In a burst of connections its thread stands by, and callers
// that wait for connection events run it themselves, which saves two wake-ups for each event.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "cm/manager.hpp"

namespace dapple::cm {

class StandBy {
 public:
  explicit StandBy(Sink& sink) : sink_(sink) {}

  // These need the sink's lock.
  [[nodiscard]] bool is_runner() const noexcept { return runner_ == std::this_thread::get_id(); }
  void appoint(std::thread::id runner) noexcept { runner_ = runner; }
  // The thread offers the loop to callers. It must then leave the loop, and call depart().
  void begin() noexcept;
  // A caller takes the loop, if nobody has it, and gives it back.
  [[nodiscard]] bool take() noexcept;
  void give_back(bool will_return) noexcept;
  void prolong() noexcept;

  // These must not have it.
  // The thread is out of the loop. Returns whether that is because of begin().
  bool depart() noexcept;
  void await_departure() noexcept;
  // Returns once callers have stopped attending and the loop is the thread's again, or on a stop.
  void rest(const std::atomic<bool>& stopping) noexcept;

  // Has rest() look at once.
  void recall() noexcept;

 private:
  void note_attendance() noexcept;

  Sink& sink_;
  std::thread::id runner_;  // nobody, while the loop is on offer
  std::chrono::steady_clock::time_point prolong_until_;
  std::atomic<bool> departing_ = false;
  std::atomic<bool> attended_ = false;
  std::mutex mutex_;
  std::condition_variable departure_;
  std::condition_variable recall_bell_;
  bool recalled_ = false;
};

}  // namespace dapple::cm
