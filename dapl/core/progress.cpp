#include "core/progress.hpp"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "base/signals_blocked.hpp"
#include "core/waiter.hpp"

namespace dapple::core {
namespace {

constexpr int kFirstTickMs = 1;
constexpr int kLongestTickMs = 4;

// A thread that wakes takes the processor from one that spins only if its own time slice is the
// shorter. Linux heeds this from 6.12 on, and needs no privilege for it.
void ask_for_short_slices() {
  // struct sched_attr, which the C library does not declare.
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (::syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
      attributes.policy != SCHED_OTHER)
    return;
  attributes.runtime = 100'000;
  ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

int milliseconds_until(std::chrono::steady_clock::time_point deadline) {
  const auto left = deadline - std::chrono::steady_clock::now();
  // No DAT timeout is longer than an int of milliseconds.
  return std::max(static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count()), 0);
}

}  // namespace

Progress::Progress(Lock& lock, device::Device& device)
    : lock_(lock), device_(device), needs_progress_(device.attributes().needs_progress) {
  const SignalsBlocked blocked;
  try {
    thread_ = std::thread([this] { run(); });
    thread_id_ = thread_.get_id();
  } catch (const std::system_error& error) {
    throw Error(kNoMemory, "starting the adapter's thread: " + error.code().message() +
                               "; raise the limit on threads (ulimit -u) or memory (ulimit -v)");
  }
}

void Progress::stop() noexcept {
  stopping_ = true;
  kick();
  {
    const Unlocked unlocked(lock_);
    thread_.join();
  }
  while (waiters_ != 0) {
    const Unlocked unlocked(lock_);
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void Progress::help() noexcept {
  if (!needs_progress_) poll_next_queue();
}

void Progress::poll_next_queue() noexcept {
  if (!queues_.empty()) queues_[next_queue_++ % queues_.size()]->poll();
}

void Progress::set_prompt(bool& is_prompt, bool wanted) noexcept {
  if (std::exchange(is_prompt, wanted) == wanted) return;
  if (wanted) {
    ++prompt_;
    ensure_served();
  } else {
    --prompt_;
  }
}

bool Progress::has_duty() const noexcept {
  return needs_progress_ || prompt_ != 0 || bystanders_ != 0;
}

void Progress::kick() noexcept {
  if (!std::exchange(kicked_, true)) thread_bell_.ring();
}

void Progress::ensure_served() noexcept {
  if (leader_ != nullptr || !has_duty()) return;
  if (plan_ == Plan::park || (plan_ == Plan::tick && prompt_ != 0)) kick();
}

void Progress::run() noexcept {
  ::pthread_setname_np(::pthread_self(), "dapple-progress");
  ask_for_short_slices();
  device_.on_thread_started();
  const std::lock_guard guard(lock_);
  while (!stopping_) {
    take_turn(Clock::time_point::max());
    // An agent may poll for what these bring about.
    while (!agents_.empty() && !deferred_.empty()) run_calls(deferred_);
    in_agent_ = true;
    run_calls(agents_);
    in_agent_ = false;
  }
  // Some are events for other adapters, which outlive this one.
  run_calls(deferred_);
  device_.on_thread_ending();
}

void Progress::take_turn(Clock::time_point deadline) noexcept {
  run_calls(deferred_);
  plan_ = choose_plan();
  follow_plan(plan_, deadline);
  plan_ = Plan::again;
  if (std::exchange(kicked_, false)) thread_bell_.clear();
}

void Progress::run_calls(Calls& calls) noexcept {
  if (calls.empty()) return;
  const Calls taken = std::exchange(calls, {});
  const Unlocked unlocked(lock_);
  for (const auto& call : taken) call();
}

Progress::Plan Progress::choose_plan() noexcept {
  lease_.update(Clock::now());
  const bool polling = polled_.exchange(false, std::memory_order_relaxed) && prompt_ == 0;
  // Ticking spares a busy leader from waking this thread each time that it leaves.
  if (leader_ != nullptr) return polling && has_duty() ? Plan::tick : Plan::park;

  const bool was_armed = std::exchange(thread_armed_, false);
  if (was_armed || (has_duty() && (!polling || lease_.lapsed()))) {
    if (device_.service() == device::Served::one_sided) {
      lease_.note_service(Clock::now(), !was_armed);
    }
  }
  if (!has_duty()) return Plan::park;
  if (polling && prompt_ == 0 && !lease_.lapsed()) return Plan::tick;
  thread_armed_ = true;
  return device_.arm() ? Plan::armed : Plan::again;
}

void Progress::follow_plan(Plan plan, Clock::time_point deadline) noexcept {
  const bool timed = deadline != Clock::time_point::max();
  std::array<pollfd, 4> watched{{{device_.control_descriptor(), POLLIN, 0},
                                 {thread_bell_.descriptor(), POLLIN, 0},
                                 {lease_.descriptor(), POLLIN, 0},
                                 {device_.data_descriptor(), POLLIN, 0}}};
  {
    const Unlocked unlocked(lock_);
    if (plan == Plan::tick) {
      int tick = kFirstTickMs;
      while (::poll(watched.data(), 3, tick) == 0 && !timed &&
             polled_.exchange(false, std::memory_order_relaxed)) {
        tick = std::min(2 * tick, kLongestTickMs);
      }
    } else {
      const int limit = timed ? milliseconds_until(deadline) : -1;
      ::poll(watched.data(), plan == Plan::armed ? 4 : 3, plan == Plan::again ? 0 : limit);
    }
  }
  if (watched[0].revents != 0) device_.service_control();
}

}  // namespace dapple::core
