// One lock and one EVD, with the objects that use them. It waits for their events, with no thread
// of its own.
//
// While a blocking call waits, its thread reads the EVD for everybody, and other blocked threads
// follow it. Otherwise, while asynchronous operations wait, a handler on the executor does: it
// polls for a moment, posting itself again between turns, and then sleeps on the CNO's descriptor.
// While events are sparse it does not poll, and an operation that must wait goes straight to sleep.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <condition_variable>
#include <dapple/detail/channel.hpp>
#include <dapple/detail/mutex.hpp>
#include <dapple/detail/router.hpp>
#include <dapple/detail/sweeper.hpp>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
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

class Engine {
 public:
  // Holds the lock. What the channels asked for meanwhile is done as it is let go.
  class Lock {
   public:
    explicit Lock(Engine& engine) : engine_(engine) { engine_.mutex_.lock(); }
    Lock(Engine& engine, std::adopt_lock_t /*held*/) : engine_(engine) {}
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    // NOLINTNEXTLINE(bugprone-exception-escape): only if Asio cannot allocate to post a handler
    ~Lock() { engine_.unlock(); }

   private:
    Engine& engine_;
  };

  // Holds a second engine's lock inside that of the adapter's first. No operation may finish
  // under it, since its handler could not be delivered.
  class NestedLock {
   public:
    NestedLock(const Engine& held, Engine& engine) : engine_(&engine == &held ? nullptr : &engine) {
      if (engine_ != nullptr) engine_->mutex_.lock();
    }
    NestedLock(const NestedLock&) = delete;
    NestedLock& operator=(const NestedLock&) = delete;
    ~NestedLock() {
      if (engine_ == nullptr) return;
      engine_->tend_threads();
      engine_->mutex_.unlock();
    }

   private:
    Engine* engine_;
  };

  using Clock = Sweeper::Clock;

  // The sweeper owns the engine.
  Engine(Sweeper& sweeper, const asio::any_io_executor& executor, const Device& device,
         RegionIndex& buffers, std::size_t index)
      : hub_(device, buffers, index),
        sweeper_(sweeper),
        executor_(executor),
        descriptor_(executor),
        sweep_timer_(executor) {
    // Asio closes what it is given, and the original belongs to the provider.
    const int copy = ::fcntl(hub_.descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (copy < 0) fail({errno, boost::system::system_category()}, "copy a descriptor");
    error_code error;
    descriptor_->assign(copy, error);
    if (!error) return;
    ::close(copy);
    fail(error, "watch a descriptor");
  }

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  ~Engine() {
    for (const auto& entry : hub_.channels) entry.second->dispose();
  }

  // These need no lock.

  [[nodiscard]] Sweeper& sweeper() const noexcept { return sweeper_; }
  [[nodiscard]] std::shared_ptr<Engine> share() { return {sweeper_.shared_from_this(), this}; }
  [[nodiscard]] std::size_t load() const noexcept { return hub_.load; }
  // The thread whose new objects come here, if there is one.
  [[nodiscard]] std::thread::id owner() const noexcept { return owner_; }
  [[nodiscard]] bool vacant() const noexcept { return owner() == std::thread::id() && load() == 0; }
  void claim(std::thread::id thread) noexcept { owner_ = thread; }

  // A software event ends the sleep of a thread or of the pump. It fails only on a full EVD, which
  // does that too.
  bool wake(void* tag = nullptr) const noexcept {
    DAT_EVENT event{};
    event.event_number = DAT_SOFTWARE_EVENT;
    event.event_data.software_event_data.pointer = tag;
    return dat_evd_post_se(hub_.evd(), &event) == DAT_SUCCESS;
  }

  // Has the accepts tried again. If the event is lost, the next sweep does that.
  void wake_listeners() noexcept { wake(&hub_.listeners); }

  // Notes a channel that holds an executor, which it may go on doing after it is closed.
  void track(const ChannelPointer& channel) {
    const std::lock_guard lock(tracked_mutex_);
    if (tracked_.size() == tracked_.capacity()) {
      std::erase_if(tracked_, [](const std::weak_ptr<Channel>& entry) { return entry.expired(); });
      tracked_.reserve(2 * tracked_.size());
    }
    tracked_.push_back(channel);
  }

  // These take the lock themselves.

  // Its part in a sweep. Returns whether it found events while the engine was out of use.
  bool attend() {
    if (!mutex_.try_lock()) return false;  // it is in use, and a sweep must not wait for its thread
    const Lock lock(*this, std::adopt_lock);
    router_.advance_listeners();
    if (led_) return false;
    const bool in_use = hub_.completed != completed_at_sweep_;
    const bool found = router_.poll_one();
    if (found) router_.poll();
    router_.retry_stalled();
    completed_at_sweep_ = hub_.completed;
    return found && !in_use;
  }

  // Lets go of all that refers to a context that is being destroyed. As in Asio, the handlers of
  // waiting operations are destroyed without being called.
  void shut_down(asio::execution_context& context) {
    Operations abandoned;
    {
      const Lock lock(*this);
      const bool own = executor_ && &context_of(executor_) == &context;
      for (const std::weak_ptr<Channel>& entry : tracked()) {
        const ChannelPointer channel = entry.lock();
        if (channel && channel->executor && (own || &context_of(channel->executor) == &context)) {
          channel->release();
        }
      }
      abandoned.swap(hub_.finished);
      if (own) {
        descriptor_.reset();
        sweep_timer_.reset();
        executor_ = {};
      }
    }
    deliver(abandoned, Delivery::discard);
  }

  // Waits for closed streams to deliver their last bytes. Nobody else refers to the engine now.
  void linger_until(Clock::time_point deadline) {
    while (hub_.lingering != 0 && Clock::now() < deadline) {
      DAT_EVENT event;
      DAT_COUNT more = 0;
      if (dat_evd_wait(hub_.evd(), 100'000, 1, &event, &more) == DAT_SUCCESS) router_.route(event);
    }
  }

  // The rest need the lock.

  [[nodiscard]] Hub& hub() noexcept { return hub_; }
  [[nodiscard]] const asio::any_io_executor& executor() const noexcept { return executor_; }
  [[nodiscard]] std::uint64_t next_id() noexcept { return ++last_id_; }

  template <class State>
  void start(State& state, Lane lane, Operation& operation) {
    if constexpr (!State::kListens) note_caller();
    state.start(lane, operation);
    // The listener that a handshake needs may be in another engine of this very adapter.
    if (!is_ordered(lane) && !operation.finished && sweeper_.enabled()) {
      sweeper_.hurry();
      if (led_ || pump_ == Pump::asleep) wake();
    }
    if (lane != Lane::input) attend_to(state);
    if (sparse_ && operation.id != 0 && !operation.finished) sleep_unless_busy();
  }

  // Answers the handshakes of a socket that sends and never waits.
  template <class State>
  void attend_to(State& state) {
    if constexpr (requires { state.is_due_a_poll(); }) {
      if (state.is_due_a_poll()) poll();
    }
  }

  bool poll_one() { return !led_ && router_.poll_one(); }
  // Takes the events that have come, within a bound.
  void poll() {
    for (int round = 0; round < kPollsPerTurn && !led_ && !router_.poll(); ++round) {
    }
  }

  // Returns once a blocking operation has finished, or at the deadline. The lock is let go
  // meanwhile.
  void wait(const Operation& operation, Clock::time_point deadline) {
    while (!operation.finished) {
      if (deadline != kNever && Clock::now() >= deadline) return poll();
      if (led_) {
        follow(deadline);
      } else {
        lead(deadline);
      }
    }
  }

 private:
  enum class Pump : std::uint8_t { idle, posted, asleep, waking };

  static constexpr std::chrono::microseconds kSpinTime{50};
  // Well beyond the time that two sleeping peers take to wake each other.
  static constexpr std::chrono::microseconds kLongSleep{200};
  static constexpr Clock::time_point kNever = Clock::time_point::max();
  static constexpr int kPollsPerTurn = 32;
  static constexpr unsigned kMostSpinsSkipped = 15;
  static constexpr DAT_TIMEOUT kStallMicroseconds = 100;

  static void deliver(Operations& operations, Delivery delivery) {
    while (!operations.empty()) {
      Operation& operation = operations.front();
      operations.pop_front();
      operation.deliver(delivery);
    }
  }

  std::vector<std::weak_ptr<Channel>> tracked() {
    const std::lock_guard lock(tracked_mutex_);
    return tracked_;
  }

  void note_caller() noexcept {
    const std::thread::id thread = owner_.load(std::memory_order_relaxed);
    if (thread != std::this_thread::get_id() && thread != std::thread::id()) [[unlikely]] {
      claim({});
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
    if (!finished.empty() && pump_ != Pump::idle) handlers_behind_turn_ = true;
    mutex_.unlock();
    deliver(finished, Delivery::post);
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
      nudged_ = wake();
    }
  }

  void tend_pump() {
    if (!descriptor_) return;
    if (pump_ == Pump::idle && hub_.pending != 0) {
      pump_ = Pump::posted;
      asio::post(executor_, [self = share()] { self->turn(); });
    } else if (pump_ == Pump::asleep && must_wake_pump()) {
      wake_pump();
    }
  }

  [[nodiscard]] bool must_wake_pump() const noexcept {
    // A wait left standing would keep the context's run() from returning.
    if (hub_.pending == 0) return true;
    return (!led_ && !hub_.stalled.empty()) || sweeper_.enabled() != sweep_timer_set_;
  }

  void wake_pump() {
    pump_ = Pump::waking;
    error_code ignored;
    descriptor_->cancel(ignored);
  }

  void follow(Clock::time_point deadline) {
    tend();
    if (!hub_.finished.empty()) {
      const Finally relock{[this] { mutex_.lock(); }};
      return unlock_and_deliver();
    }
    ++followers_;
    const Finally leave{[this] { --followers_; }};
    if (deadline == kNever) return followers_wake_.wait(mutex_);
    followers_wake_.wait_until(mutex_, deadline);
  }

  DAT_RETURN wait_unlocked(DAT_TIMEOUT timeout, Clock::time_point deadline, DAT_EVENT& event) {
    led_ = true;
    const Finally resign{[this] { led_ = false; }};
    tend_pump();
    nudged_ = false;
    const Finally relock{[this] { mutex_.lock(); }};
    unlock_and_deliver();
    if (sweeper_.enabled()) {
      sweeper_.sweep_if_due();
      deadline = std::min(deadline, sweeper_.next_sweep());
    }
    if (deadline != kNever) {
      const auto left = std::chrono::ceil<std::chrono::microseconds>(deadline - Clock::now());
      const DAT_TIMEOUT longest = std::min(timeout, DAT_TIMEOUT{DAT_TIMEOUT_INFINITE - 1});
      timeout = static_cast<DAT_TIMEOUT>(std::clamp<std::int64_t>(left.count(), 1, longest));
    }
    DAT_COUNT more = 0;
    return dat_evd_wait(hub_.evd(), timeout, 1, &event, &more);
  }

  void lead(Clock::time_point deadline) {
    if (!hub_.retired.empty()) router_.dispose_retired();
    if (std::exchange(hub_.unblocked, false)) {  // perhaps this very call
      if (followers_ != 0) followers_wake_.notify_all();
      return;
    }
    const DAT_TIMEOUT timeout = hub_.stalled.empty() ? DAT_TIMEOUT_INFINITE : kStallMicroseconds;
    DAT_EVENT event;
    const DAT_RETURN status = wait_unlocked(timeout, deadline, event);
    if (status == DAT_SUCCESS) {
      router_.route(event);
      // Events that arrived for a waiter did not trigger the CNO.
      if (pump_ == Pump::asleep) {
        while (!router_.poll()) {
        }
      }
    } else if (!may_wait_again(status)) {
      close_all();
    }
    router_.retry_stalled();
  }

  // No event will come again, so nothing may go on waiting for one.
  void close_all() {
    for (const auto& entry : hub_.channels) entry.second->close();
  }

  void turn() {
    sweeper_.sweep_if_due();
    Operations lone;
    {
      const Lock lock(*this);
      const bool would_overtake = std::exchange(handlers_behind_turn_, false);
      pump();
      const bool one = !hub_.finished.empty() && &hub_.finished.front() == &hub_.finished.back();
      if (one && !would_overtake) lone.swap(hub_.finished);
    }
    // This is a handler already, so the operation's need not go round the context's queue, which
    // would cost a system call. Several are posted, so that several threads can run them.
    deliver(lone, Delivery::dispatch);
  }

  void pump() {
    if (pump_ != Pump::posted) {
      dat_evd_disable(hub_.evd());
      if (pump_ == Pump::asleep) sparse_ = Clock::now() - slept_at_ > kLongSleep;
      if (sweep_timer_) sweep_timer_->cancel();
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
    if (sparse_) return false;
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

  void sleep_unless_busy() {
    if (pump_ != Pump::idle || led_ || !descriptor_) return;
    if (router_.poll() && hub_.pending != 0 && hub_.stalled.empty()) sleep();
  }

  void sleep() {
    slept_at_ = Clock::now();
    dat_evd_enable(hub_.evd());
    descriptor_->async_wait(asio::posix::descriptor_base::wait_read,
                            [self = share()](const error_code&) { self->turn(); });
    pump_ = Pump::asleep;
    sweep_timer_set_ = sweeper_.enabled();
    if (!sweep_timer_set_) return;
    sweep_timer_->expires_at(sweeper_.next_sweep());
    sweep_timer_->async_wait([self = share()](const error_code& cancelled) {
      if (cancelled) return;
      const Lock lock(*self);
      if (self->descriptor_ && self->pump_ == Pump::asleep) self->wake_pump();
    });
  }

  Mutex mutex_;
  Hub hub_;
  Router router_{hub_};
  std::uint64_t last_id_ = 0;

  Sweeper& sweeper_;
  std::atomic<std::thread::id> owner_;
  std::uint64_t completed_at_sweep_ = 0;
  std::mutex tracked_mutex_;  // an acceptor hands a stream over without the lock of its engine
  std::vector<std::weak_ptr<Channel>> tracked_;

  bool led_ = false;     // a thread is in dat_evd_wait, and nobody else may read the EVD
  bool nudged_ = false;  // and a software event is on its way to it
  std::size_t followers_ = 0;
  std::condition_variable_any followers_wake_;

  asio::any_io_executor executor_;
  std::optional<asio::posix::stream_descriptor> descriptor_;
  std::optional<asio::steady_timer> sweep_timer_;
  bool sweep_timer_set_ = false;
  Pump pump_ = Pump::idle;
  bool handlers_behind_turn_ = false;  // some may follow the next turn in the context's queue
  std::optional<Clock::time_point> spin_end_;
  Clock::time_point slept_at_;
  bool sparse_ = false;  // the last sleep was too long for any spin to have saved it
  unsigned spins_to_skip_ = 0;
  unsigned back_off_ = 0;
};

}  // namespace dapple::detail
