// Tells peers, at the price of one load, that an adapter's address space is gone.
//
// Cross-memory attach finds its target by process id, which outlives an exec and is reused after a
// death. So the adapter's thread holds a robust mutex, which the kernel marks in either case.
#pragma once

#include <linux/futex.h>
#include <pthread.h>

namespace dapple::device::soft {

// Lives in zeroed shared memory. Where robust mutexes are not to be had, it is never lost.
class LivenessMutex {
 public:
  void begin() noexcept {
    pthread_mutexattr_t attributes;
    ::pthread_mutexattr_init(&attributes);
    ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    ::pthread_mutex_init(&mutex_, &attributes);
    ::pthread_mutexattr_destroy(&attributes);
    ::pthread_mutex_lock(&mutex_);
  }
  // On the same thread.
  void end() noexcept { ::pthread_mutex_unlock(&mutex_); }

  // Trying the mutex would take its cache line from every other peer.
  [[nodiscard]] bool lost() const noexcept {
    return (__atomic_load_n(&mutex_.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_OWNER_DIED) != 0;
  }

 private:
  pthread_mutex_t mutex_;
};

}  // namespace dapple::device::soft
