// The adapter's own thread, and the work that waits for the control lock.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "base/doorbell.hpp"
#include "base/thread.hpp"
#include "core/object.hpp"
#include "core/status_file.hpp"
#include "device/device.hpp"

namespace dapple::core {

class Control {
 public:
  // Starts the thread, which serves the device's rare events, `dapple status` and whatever was
  // deferred.
  Control(Lock& lock, device::Device& device, StatusFile* status_file = nullptr);
  Control(const Control&) = delete;
  Control& operator=(const Control&) = delete;
  ~Control() = default;
  // Drops the control lock until the thread has ended.
  void stop() noexcept;

  // See Object::defer. These two alone need no control lock.
  void defer(Object& object) noexcept;
  [[nodiscard]] bool has_deferred() const noexcept {
    return has_deferred_.load(std::memory_order_acquire);
  }
  void cancel(Object& object) noexcept;
  // Runs what has been deferred, so that a caller sees the effects of what it has polled.
  void catch_up() noexcept {
    if (has_deferred()) run_deferred();
  }

  // Has the thread make a call, in order and with no lock, so that it may enter another adapter.
  // Throws if memory runs out.
  void call_unlocked(std::function<void()> call);

 private:
  void run() noexcept;
  void run_deferred() noexcept;
  Object* take_deferred() noexcept;
  void make_calls() noexcept;

  Lock& lock_;
  device::Device& device_;
  StatusFile* status_file_;
  std::vector<std::function<void()>> calls_;
  bool stopping_ = false;

  std::mutex deferred_mutex_;  // nothing else is taken under it
  List<Object, Deferred> deferred_;
  std::atomic<bool> has_deferred_{false};

  Doorbell bell_;
  Thread thread_;
};

}  // namespace dapple::core
