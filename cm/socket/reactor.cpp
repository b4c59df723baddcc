#include "cm/socket/reactor.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <cerrno>
#include <mutex>
#include <thread>

#include "base/signals_blocked.hpp"
#include "cm/socket/socket.hpp"
#include "cm/socket/stand_by.hpp"

namespace dapple::cm {
namespace {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;

}  // namespace

// Shared with the pending handler, which may already be queued when the watch is cancelled.
struct Watch::State {
  explicit State(asio::io_context& context) : stream(context.get_executor()) {}

  asio::posix::basic_stream_descriptor<Executor> stream;
  bool waiting = false;
};

void Watch::cancel() noexcept {
  if (!state_) return;
  state_->stream.release();
  state_.reset();
}

// All alarms share one Asio timer, which only ever moves earlier. So a handshake that finishes in
// time usually costs no timer call at all.
class Reactor::Loop {
 public:
  Loop(Sink& sink, Client& client) : sink_(sink), client_(client) {}

  void start() {
    const SignalsBlocked blocked;
    thread_ = std::thread([this] { run(); });
    thread_id_ = thread_.get_id();
    stand_by_.appoint(thread_id_);
  }

  void stop() noexcept {
    if (!thread_.joinable()) return;
    stopping_ = true;
    context_.stop();
    stand_by_.recall();
    thread_.join();
  }

  void wait(std::shared_ptr<Watch::State>& state, int descriptor, Interest interest, Token token) {
    if (!state) state = enrol(descriptor);
    if (state->waiting) return;
    using Base = asio::posix::descriptor_base;
    state->stream.async_wait(interest == Interest::read ? Base::wait_read : Base::wait_write,
                             [this, state, token](const boost::system::error_code& error) {
                               if (error == asio::error::operation_aborted) return;
                               const std::lock_guard lock(sink_);
                               if (!state->stream.is_open()) return;
                               state->waiting = false;
                               client_.on_readiness(token, error.value());
                             });
    state->waiting = true;
  }

  void set(Alarm& alarm) noexcept {
    alarms_.insert(alarm);
    if (!ringing_) arm_timer();
  }

  void stand_by() noexcept {
    if (!stand_by_.is_runner() || std::this_thread::get_id() != thread_id_) return;
    stand_by_.begin();
    context_.stop();
  }

  bool attend(Clock::time_point deadline) noexcept {
    if (!stand_by_.take()) return false;
    interrupted_ = false;
    sink_.unlock();
    stand_by_.await_departure();
    // The thread's restart may have undone the stop of an interrupt.
    const bool handled = !interrupted_ && run_one(deadline);
    sink_.lock();
    const bool goes_on = handled && !context_.stopped();
    stand_by_.give_back(goes_on);
    return goes_on;
  }

  void interrupt() noexcept {
    if (stand_by_.is_runner()) return;
    interrupted_ = true;
    context_.stop();
  }

  void prolong() noexcept { stand_by_.prolong(); }

 private:
  std::shared_ptr<Watch::State> enrol(int descriptor) {
    auto state = std::make_shared<Watch::State>(context_);
    boost::system::error_code error;
    state->stream.assign(descriptor, error);
    if (error) throw socket_failure(error.value(), "watch a socket");
    return state;
  }

  void run() noexcept {
    pthread_setname_np(pthread_self(), "dapple-cm");
    for (;;) {
      try {
        context_.run();
      } catch (const std::exception&) {
        // Only Asio's own allocations get here; handlers deal with their own failures.
      }
      if (stopping_) return;
      context_.restart();
      if (stand_by_.depart()) {
        stand_by_.rest(stopping_);
      } else {
        std::this_thread::sleep_for(kShortagePause);
      }
      const std::lock_guard lock(sink_);
      context_.restart();
      if (stopping_) return;
      ring();
    }
  }

  bool run_one(Clock::time_point deadline) noexcept {
    try {
      // In a burst the next message is near, and waking a sleeper would slow its sender down.
      for (int polls = 0; polls < kPollsBeforeSleep; ++polls) {
        if (context_.poll_one() != 0) return true;
      }
      return context_.run_one_until(std::min(deadline, Clock::now() + kLongestVisit)) != 0;
    } catch (const std::exception&) {
      return false;
    }
  }

  void arm_timer() noexcept {
    if (alarms_.empty() || alarms_.begin()->when >= armed_for_) return;
    try {
      armed_for_ = alarms_.begin()->when;
      timer_.expires_at(armed_for_);
      timer_.async_wait([this](const boost::system::error_code& error) {
        if (error == asio::error::operation_aborted) return;
        const std::lock_guard lock(sink_);
        ring();
      });
    } catch (const std::exception&) {
      // This wakes the thread with no allocation, and run() tries again.
      context_.stop();
    }
  }

  // The batch is bounded so that consumers get the lock between batches.
  void ring() noexcept {
    const Clock::time_point now = Clock::now();
    ringing_ = true;
    for (int count = 0; count < kAlarmBatch && !alarms_.empty(); ++count) {
      Alarm& alarm = *alarms_.begin();
      if (alarm.when > now) break;
      alarm.cancel();
      client_.on_alarm(alarm.token);
    }
    ringing_ = false;
    armed_for_ = Clock::time_point::max();
    arm_timer();
  }

  static constexpr int kAlarmBatch = 64;
  static constexpr std::chrono::milliseconds kShortagePause{10};
  static constexpr std::chrono::milliseconds kLongestVisit{20};
  static constexpr int kPollsBeforeSleep = 32;

  Sink& sink_;
  Client& client_;
  asio::io_context context_{1};
  asio::executor_work_guard<Executor> work_{context_.get_executor()};
  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor> timer_{
      context_.get_executor()};
  boost::intrusive::multiset<Alarm, boost::intrusive::constant_time_size<false>> alarms_;
  Clock::time_point armed_for_ = Clock::time_point::max();
  bool ringing_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> interrupted_ = false;
  StandBy stand_by_{sink_};
  std::thread thread_;
  std::thread::id thread_id_;  // join() changes the one in thread_, without the lock
};

Reactor::Reactor(Sink& sink, Client& client) {
  try {
    // Asio does not check that epoll took its own two descriptors. Without them no deadline would
    // pass and stop() would hang, and errno is the only trace of it.
    errno = 0;
    loop_ = std::make_unique<Loop>(sink, client);
    const int error = errno;
    if (error == ENOMEM || error == ENOSPC) {
      throw socket_failure(error, "start the connection manager");
    }
  } catch (const boost::system::system_error& error) {
    throw socket_failure(error.code().value(), "start the connection manager");
  }
}

Reactor::~Reactor() { stop(); }

void Reactor::start() {
  try {
    loop_->start();
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(),
                            "start the connection manager's thread (see ulimit -u and ulimit -v)");
  }
}

void Reactor::stop() noexcept { loop_->stop(); }
void Reactor::stand_by() noexcept { loop_->stand_by(); }
bool Reactor::attend(Clock::time_point deadline) noexcept { return loop_->attend(deadline); }
void Reactor::interrupt() noexcept { loop_->interrupt(); }
void Reactor::prolong() noexcept { loop_->prolong(); }

void Reactor::wait(Watch& watch, int descriptor, Interest interest, Token token) {
  loop_->wait(watch.state_, descriptor, interest, token);
}

void Reactor::set(Alarm& alarm, Clock::time_point when, Token token) noexcept {
  alarm.cancel();
  alarm.when = when;
  alarm.token = token;
  loop_->set(alarm);
}

}  // namespace dapple::cm
