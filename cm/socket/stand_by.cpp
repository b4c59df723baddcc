#include "cm/socket/stand_by.hpp"

#include <algorithm>
#include <utility>

namespace dapple::cm {
namespace {

constexpr std::chrono::milliseconds kFirstTick{1};
constexpr std::chrono::milliseconds kLongestTick{8};
// Bounds how long a caller that only connects can keep its peers waiting.
constexpr std::chrono::milliseconds kLongestProlongation{250};

}  // namespace

void StandBy::begin() noexcept {
  runner_ = {};
  departing_ = true;
  note_attendance();
}

bool StandBy::take() noexcept {
  if (runner_ != std::thread::id()) return false;
  runner_ = std::this_thread::get_id();
  attended_ = true;
  return true;
}

void StandBy::give_back(bool will_return) noexcept {
  runner_ = {};
  if (will_return) {
    note_attendance();
  } else {
    recall();
  }
}

void StandBy::prolong() noexcept {
  if (runner_ == std::thread::id() && std::chrono::steady_clock::now() < prolong_until_) {
    attended_ = true;
  }
}

void StandBy::note_attendance() noexcept {
  attended_ = true;
  prolong_until_ = std::chrono::steady_clock::now() + kLongestProlongation;
}

bool StandBy::depart() noexcept {
  const std::lock_guard guard(mutex_);
  departure_.notify_all();
  return departing_.exchange(false);
}

void StandBy::await_departure() noexcept {
  if (!departing_) return;
  std::unique_lock guard(mutex_);
  departure_.wait(guard, [this] { return !departing_; });
}

void StandBy::rest(const std::atomic<bool>& stopping) noexcept {
  for (auto tick = kFirstTick; !stopping; tick = std::min(2 * tick, kLongestTick)) {
    {
      std::unique_lock guard(mutex_);
      recall_bell_.wait_for(guard, tick, [this] { return recalled_; });
      if (!std::exchange(recalled_, false) && attended_.exchange(false)) continue;
    }
    const std::lock_guard lock(sink_);
    if (runner_ != std::thread::id()) continue;
    runner_ = std::this_thread::get_id();
    return;
  }
}

void StandBy::recall() noexcept {
  const std::lock_guard guard(mutex_);
  recalled_ = true;
  recall_bell_.notify_one();
}

}  // namespace dapple::cm
