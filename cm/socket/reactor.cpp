#include "cm/socket/reactor.hpp"

#include <atomic>
#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <cerrno>
#include <mutex>
#include <optional>
#include <thread>

#include "base/thread.hpp"
#include "cm/socket/socket.hpp"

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

// All timers share one Asio timer, which only ever moves earlier. So a handshake that finishes in
// time usually costs no timer call at all.
class Reactor::Loop {
 public:
  Loop(Sink& sink, Client& client) : sink_(sink), client_(client) {}

  void start() {
    thread_.emplace("dapple-cm", [this] { run(); });
  }

  void stop() noexcept {
    stopping_ = true;
    context_.stop();
    thread_.reset();
  }

  void wait(std::shared_ptr<Watch::State>& state, int descriptor, Interest interest, Token token) {
    if (!state) state = add_descriptor(descriptor);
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

  void set(Timer& timer) noexcept {
    timers_.insert(timer);
    if (!expiring_) arm_asio_timer();
  }

 private:
  std::shared_ptr<Watch::State> add_descriptor(int descriptor) {
    auto state = std::make_shared<Watch::State>(context_);
    boost::system::error_code error;
    state->stream.assign(descriptor, error);
    if (error) throw socket_failure(error.value(), "watch a socket");
    return state;
  }

  void run() noexcept {
    for (;;) {
      try {
        context_.run();
      } catch (const std::exception&) {
        // Only Asio's own allocations get here; handlers deal with their own failures.
      }
      if (stopping_) return;
      std::this_thread::sleep_for(kShortagePause);
      const std::lock_guard lock(sink_);
      context_.restart();
      if (stopping_) return;
      expire_timers();
    }
  }

  void arm_asio_timer() noexcept {
    if (timers_.empty() || timers_.begin()->when >= armed_for_) return;
    try {
      armed_for_ = timers_.begin()->when;
      asio_timer_.expires_at(armed_for_);
      asio_timer_.async_wait([this](const boost::system::error_code& error) {
        if (error == asio::error::operation_aborted) return;
        const std::lock_guard lock(sink_);
        expire_timers();
      });
    } catch (const std::exception&) {
      // This wakes the thread with no allocation, and run() tries again.
      context_.stop();
    }
  }

  // The batch is bounded so that consumers get the lock between batches.
  void expire_timers() noexcept {
    const Clock::time_point now = Clock::now();
    expiring_ = true;
    for (int count = 0; count < kTimerBatch && !timers_.empty(); ++count) {
      Timer& timer = *timers_.begin();
      if (timer.when > now) break;
      timer.cancel();
      client_.on_timer(timer.token);
    }
    expiring_ = false;
    armed_for_ = Clock::time_point::max();
    arm_asio_timer();
  }

  static constexpr int kTimerBatch = 64;
  static constexpr std::chrono::milliseconds kShortagePause{10};

  Sink& sink_;
  Client& client_;
  asio::io_context context_{1};
  asio::executor_work_guard<Executor> work_{context_.get_executor()};
  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor> asio_timer_{
      context_.get_executor()};
  boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>> timers_;
  Clock::time_point armed_for_ = Clock::time_point::max();
  bool expiring_ = false;
  std::atomic<bool> stopping_ = false;
  std::optional<Thread> thread_;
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

void Reactor::start() { loop_->start(); }

void Reactor::stop() noexcept { loop_->stop(); }

void Reactor::wait(Watch& watch, int descriptor, Interest interest, Token token) {
  loop_->wait(watch.state_, descriptor, interest, token);
}

void Reactor::set(Timer& timer, Clock::time_point when, Token token) noexcept {
  timer.cancel();
  timer.when = when;
  timer.token = token;
  loop_->set(timer);
}

}  // namespace dapple::cm
