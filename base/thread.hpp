#pragma once

#include <pthread.h>

#include <functional>

namespace dapple {

// A thread of ours in someone else's process. It takes no signal, and unlike std::thread's, its
// stack does not follow ulimit -s, which jobs set too large to map or too small to run on.
class Thread {
 public:
  // `name` is a literal of at most 15 characters. Throws Error if the thread cannot start.
  Thread(const char* name, std::function<void()> body);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() { join(); }

  // Waits for the body to return. A second call does nothing.
  void join() noexcept;
  // Whether the caller is this thread. Any thread may ask, at any time.
  [[nodiscard]] bool is_current() const noexcept;

 private:
  static void* run(void* self) noexcept;

  const char* name_;
  std::function<void()> body_;
  pthread_t handle_{};
  bool joined_ = false;
};

}  // namespace dapple
