// Decides who drives the device. A consumer that polls does it alone. Of those that sleep, one
// leads: it arms the device and sleeps on its descriptor. The adapter's thread covers the rest.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "core/doorbell.hpp"
#include "core/object.hpp"
#include "core/poll_lease.hpp"
#include "core/waiter.hpp"
#include "device/device.hpp"

namespace dapple::core {

class Progress {
 public:
  // Starts the thread. Every method needs the lock.
  Progress(Lock& lock, device::Device& device);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() = default;

  // Drops the lock until the thread has ended, and the waiters, already aborted, have left.
  void stop() noexcept;
  [[nodiscard]] bool is_own_thread() const noexcept {
    return std::this_thread::get_id() == thread_id_;
  }

  void add_queue(device::CompletionQueue& queue) { queues_.push_back(&queue); }
  void remove_queue(device::CompletionQueue& queue) noexcept { std::erase(queues_, &queue); }

  // A consumer's poll, which tells the thread to keep out of the way.
  void poll(device::CompletionQueue& queue) noexcept {
    note_poll();
    queue.poll();
  }
  void note_poll() noexcept {
    polled_.store(true, std::memory_order_relaxed);
    lease_.note_poll();
  }
  // For a consumer that polls for events other than completions, which may depend on them.
  void help() noexcept;
  // Brings every count of finished work up to date.
  void poll_all() noexcept {
    for (device::CompletionQueue* queue : queues_) queue->poll();
  }

  void note_work() noexcept { idle_polls_ = 0; }
  // True now and then during a long run of empty polls, when the caller should yield its core.
  [[nodiscard]] bool note_idle() noexcept {
    if (++idle_polls_ % kPollsPerYield != 0) return false;
    // An agent, which may be the caller, is keeping the thread from noticing a peer's end.
    if (in_agent_) device_.service_control();
    return true;
  }

  // While anybody is prompt, the device stays armed however much the consumer polls.
  void set_prompt(bool& is_prompt, bool wanted) noexcept;

  [[nodiscard]] bool is_in_agent() const { return in_agent_; }
  // Runs a call of the consumer's on the thread, in order and without the lock. False if memory ran
  // out.
  template <typename Call>
  bool defer_agent(Call call) noexcept {
    return defer(agents_, std::move(call));
  }
  // The same for ours, under the lock of an object, of any adapter, if that still lives.
  template <typename T, typename Call>
  bool defer_on(DAT_HANDLE handle, Call call) noexcept {
    return defer(deferred_, [handle, call] {
      Object* object = enter(handle, T::kKind);
      if (object == nullptr) return;
      const std::lock_guard guard(object->lock(), std::adopt_lock);
      call(static_cast<T&>(*object));
    });
  }

 private:
  friend class Waiter;
  using Clock = std::chrono::steady_clock;

  static constexpr std::uint32_t kPollsPerYield = 1024;

  // What the thread does until it next takes the lock.
  enum class Plan : std::uint8_t {
    park,   // watch only the control descriptor
    tick,   // also check, now and then, that the consumer still polls
    armed,  // also watch the data descriptor
    again,  // come straight back
  };

  using Calls = std::vector<std::function<void()>>;

  template <typename Call>
  bool defer(Calls& calls, Call call) noexcept {
    try {
      calls.emplace_back(std::move(call));
      kick();
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }
  }

  void run() noexcept;
  // One round of the thread's work, but for agents. An agent that waits takes these itself.
  void take_turn(Clock::time_point deadline) noexcept;
  Plan choose_plan() noexcept;
  void follow_plan(Plan plan, Clock::time_point deadline) noexcept;
  void run_calls(Calls& calls) noexcept;
  [[nodiscard]] bool has_duty() const noexcept;
  void kick() noexcept;
  // Called whenever the duty may have fallen to the thread.
  void ensure_served() noexcept;
  void poll_next_queue() noexcept;

  Lock& lock_;
  device::Device& device_;
  const bool needs_progress_;
  std::atomic<bool> polled_{false};
  std::uint32_t idle_polls_ = 0;

  std::vector<device::CompletionQueue*> queues_;
  std::size_t next_queue_ = 0;

  Waiter* leader_ = nullptr;
  List<Waiter> followers_;  // asleep, and able to lead
  std::uint32_t waiters_ = 0;
  std::uint32_t bystanders_ = 0;  // waiters that want no completions
  std::uint32_t failed_spins_ = 0;
  std::uint32_t spins_to_skip_ = 0;
  Doorbell leader_bell_;

  std::uint32_t prompt_ = 0;
  Plan plan_ = Plan::again;
  bool kicked_ = false;
  bool thread_armed_ = false;
  bool in_agent_ = false;
  bool stopping_ = false;
  PollLease lease_;
  Calls deferred_;
  Calls agents_;
  Doorbell thread_bell_;
  std::thread thread_;
  std::thread::id thread_id_;  // join() changes the one in thread_, without the lock
};

}  // namespace dapple::core
