// Waits for an adapter's events, with no thread of its own.
//
// While a blocking call waits, its thread reads the EVD for everybody, and other blocked threads
// follow it. Otherwise, while asynchronous operations wait, a handler on the executor does: it
// polls for a moment, posting itself again between turns, and then sleeps on the CNO's descriptor.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <chrono>
#include <condition_variable>
#include <dapple/detail/channel.hpp>
#include <dapple/detail/mutex.hpp>
#include <dapple/detail/router.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dapple::detail {

inline asio::execution_context& context_of(const asio::any_io_executor& executor) {
  return asio::query(executor, asio::execution::context);
}

template <class Action>
struct Finally {
  explicit Finally(Action last) : action(last) {}
  Finally(const Finally&) = delete;
  Finally& operator=(const Finally&) = delete;
  ~Finally() { action(); }

  Action action;
};

class Engine : public std::enable_shared_from_this<Engine> {
 public:
  // Holds the lock. What the channels asked for meanwhile is done as it is let go.
  class Lock {
   public:
    explicit Lock(Engine& engine) : engine_(engine) { engine_.mutex_.lock(); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    // NOLINTNEXTLINE(bugprone-exception-escape): only if Asio cannot allocate to post a handler
    ~Lock() { engine_.unlock(); }

   private:
    Engine& engine_;
  };

  Engine(const asio::any_io_executor& executor, std::string name)
      : hub_(std::move(name)),
        executor_(asio::prefer(executor, asio::execution::outstanding_work.untracked)),
        descriptor_(executor_) {
    // Asio closes what it is given, and the original belongs to the provider.
    const int copy = ::fcntl(hub_.device.descriptor(), F_DUPFD_CLOEXEC, 0);
    if (copy < 0) OnError().report({errno, boost::system::system_category()}, "open adapter");
    error_code error;
    descriptor_->assign(copy, error);
    if (error) ::close(copy);
    OnError().report(error, "open adapter");
  }

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Closing the IA would cut off what closed streams have still to deliver.
  ~Engine() {
    const auto deadline = Clock::now() + kLingerTime;
    while (hub_.lingering != 0 && Clock::now() < deadline) {
      DAT_EVENT event;
      DAT_COUNT more = 0;
      if (dat_evd_wait(hub_.device.evd(), 100'000, 1, &event, &more) == DAT_SUCCESS) {
        router_.route(event);
      }
    }
    for (const auto& entry : hub_.channels) entry.second->dispose();
  }

  [[nodiscard]] const Device& device() const noexcept { return hub_.device; }

  // The rest needs the lock, but for shut_down.
  [[nodiscard]] Hub& hub() noexcept { return hub_; }
  [[nodiscard]] const asio::any_io_executor& executor() const noexcept { return executor_; }
  [[nodiscard]] std::uint64_t next_id() noexcept { return ++last_id_; }

  bool poll_one() { return !led_ && router_.poll_one(); }
  void poll() {
    if (!led_) router_.poll();
  }

  // Returns once a blocking operation has finished. The lock is let go meanwhile.
  void wait(const Operation& operation) {
    while (!operation.finished) {
      if (led_) {
        follow();
      } else {
        lead();
      }
    }
  }

  // Lets go of all that refers to a context that is being destroyed. As in Asio, the handlers of
  // waiting operations are destroyed without being called.
  void shut_down(asio::execution_context& context) {
    Operations abandoned;
    {
      const Lock lock(*this);
      const bool own = executor_ && &context_of(executor_) == &context;
      for (const std::weak_ptr<Channel>& entry : owned_) {
        const ChannelPointer channel = entry.lock();
        if (channel && channel->executor && (own || &context_of(channel->executor) == &context)) {
          channel->release();
        }
      }
      abandoned.swap(hub_.finished);
      if (own) {
        descriptor_.reset();
        executor_ = {};
      }
    }
    deliver(abandoned, false);
  }

  // Notes a channel that holds an executor, which it may go on doing after it is closed.
  void track(const ChannelPointer& channel) {
    if (owned_.size() == owned_.capacity()) {
      std::erase_if(owned_, [](const std::weak_ptr<Channel>& entry) { return entry.expired(); });
      owned_.reserve(2 * owned_.size());
    }
    owned_.push_back(channel);
  }

 private:
  using Clock = std::chrono::steady_clock;
  enum class Pump : std::uint8_t { idle, posted, asleep, waking };

  static constexpr std::chrono::seconds kLingerTime{10};
  static constexpr std::chrono::microseconds kSpinTime{50};
  static constexpr int kPollsPerTurn = 32;
  static constexpr unsigned kMostSpinsSkipped = 15;
  static constexpr DAT_TIMEOUT kStallMicroseconds = 100;

  static void deliver(Operations& operations, bool invoke) {
    while (!operations.empty()) {
      Operation& operation = operations.front();
      operations.pop_front();
      operation.deliver(invoke);
    }
  }

  void unlock() {
    if (hub_.pending == 0 && pump_ != Pump::asleep && !led_ && followers_ == 0 &&
        hub_.retired.empty() && hub_.finished.empty()) {
      hub_.unblocked = false;
      mutex_.unlock();
    } else {
      tend_and_unlock();
    }
  }

  [[gnu::noinline]] void tend_and_unlock() {
    tend();
    unlock_and_deliver();
  }

  // Handlers are moved and destroyed outside the lock, since they may own I/O objects.
  void unlock_and_deliver() {
    Operations finished;
    finished.swap(hub_.finished);
    mutex_.unlock();
    deliver(finished, true);
  }

  void tend() {
    if (!led_ && !hub_.retired.empty()) router_.dispose_retired();
    if (led_ || followers_ != 0) tend_threads();
    hub_.unblocked = false;
    if (hub_.pending != 0 || pump_ == Pump::asleep) tend_pump();
  }

  void tend_threads() {
    if (followers_ != 0 && (hub_.unblocked || !led_)) followers_wake_.notify_all();
    if (led_ && !nudged_ && (hub_.unblocked || !hub_.retired.empty() || !hub_.stalled.empty())) {
      DAT_EVENT event{};
      event.event_number = DAT_SOFTWARE_EVENT;
      // This fails only on a full EVD, which wakes the leader too.
      nudged_ = dat_evd_post_se(hub_.device.evd(), &event) == DAT_SUCCESS;
    }
  }

  void tend_pump() {
    if (!descriptor_) return;
    if (pump_ == Pump::idle && hub_.pending != 0) {
      pump_ = Pump::posted;
      asio::post(executor_, [self = shared_from_this()] { self->turn(); });
    } else if (pump_ == Pump::asleep && (hub_.pending == 0 || (!led_ && !hub_.stalled.empty()))) {
      // A wait left standing would keep the context's run() from returning.
      pump_ = Pump::waking;
      error_code ignored;
      descriptor_->cancel(ignored);
    }
  }

  void follow() {
    tend();
    if (!hub_.finished.empty()) {
      const Finally relock{[this] { mutex_.lock(); }};
      return unlock_and_deliver();
    }
    ++followers_;
    const Finally leave{[this] { --followers_; }};
    followers_wake_.wait(mutex_);
  }

  DAT_RETURN wait_unlocked(DAT_TIMEOUT timeout, DAT_EVENT& event) {
    led_ = true;
    const Finally resign{[this] { led_ = false; }};
    tend_pump();
    nudged_ = false;
    const Finally relock{[this] { mutex_.lock(); }};
    unlock_and_deliver();
    DAT_COUNT more = 0;
    return dat_evd_wait(hub_.device.evd(), timeout, 1, &event, &more);
  }

  void lead() {
    if (!hub_.retired.empty()) router_.dispose_retired();
    if (std::exchange(hub_.unblocked, false)) {  // perhaps this very call
      if (followers_ != 0) followers_wake_.notify_all();
      return;
    }
    const DAT_TIMEOUT timeout = hub_.stalled.empty() ? DAT_TIMEOUT_INFINITE : kStallMicroseconds;
    DAT_EVENT event;
    const DAT_RETURN status = wait_unlocked(timeout, event);
    if (status == DAT_SUCCESS) {
      router_.route(event);
      // Events that arrived for a waiter did not trigger the CNO.
      if (pump_ == Pump::asleep) {
        while (!router_.poll()) {
        }
      }
    } else if (DAT_GET_TYPE(status) != DAT_TIMEOUT_EXPIRED &&
               DAT_GET_TYPE(status) != DAT_INTERRUPTED_CALL) {
      close_all();
    }
    router_.retry_stalled();
  }

  // No event will come again, so nothing may go on waiting for one.
  void close_all() {
    for (const auto& entry : hub_.channels) entry.second->close();
  }

  void turn() {
    const Lock lock(*this);
    if (pump_ != Pump::posted) {
      dat_evd_disable(hub_.device.evd());
      DAT_EVD_HANDLE triggered = nullptr;
      dat_cno_wait(hub_.device.cno(), 0, &triggered);
    }
    pump_ = Pump::idle;  // unlocking posts the next turn
    if (!descriptor_ || hub_.pending == 0) return;
    if (led_) return sleep();

    const std::uint64_t before = hub_.completed;
    router_.retry_stalled();
    bool empty = true;
    for (int i = 0; i < kPollsPerTurn && hub_.pending != 0 && hub_.completed == before; ++i) {
      empty = router_.poll();
    }
    if (hub_.completed != before || hub_.pending == 0) {
      if (spin_end_) spins_to_skip_ = back_off_ = 0;
      spin_end_.reset();
    } else if (empty && hub_.stalled.empty() && !keep_spinning()) {
      sleep();
    }
  }

  // Spinning that keeps finding nothing may be holding the very core that the peer needs, so it is
  // tried less and less often until it pays again.
  bool keep_spinning() {
    if (!spin_end_) {
      if (spins_to_skip_ != 0) {
        --spins_to_skip_;
        return false;
      }
      spin_end_ = Clock::now() + kSpinTime;
    }
    if (Clock::now() < *spin_end_) return true;
    spin_end_.reset();
    spins_to_skip_ = back_off_;
    back_off_ = std::min(2 * back_off_ + 1, kMostSpinsSkipped);
    return false;
  }

  void sleep() {
    dat_evd_enable(hub_.device.evd());
    descriptor_->async_wait(asio::posix::descriptor_base::wait_read,
                            [self = shared_from_this()](const error_code&) { self->turn(); });
    pump_ = Pump::asleep;
  }

  Mutex mutex_;
  Hub hub_;
  Router router_{hub_};
  std::vector<std::weak_ptr<Channel>> owned_;
  std::uint64_t last_id_ = 0;

  bool led_ = false;     // a thread is in dat_evd_wait, and nobody else may read the EVD
  bool nudged_ = false;  // and a software event is on its way to it
  std::size_t followers_ = 0;
  std::condition_variable_any followers_wake_;

  asio::any_io_executor executor_;
  std::optional<asio::posix::stream_descriptor> descriptor_;
  Pump pump_ = Pump::idle;
  std::optional<Clock::time_point> spin_end_;
  unsigned spins_to_skip_ = 0;
  unsigned back_off_ = 0;
};

}  // namespace dapple::detail
