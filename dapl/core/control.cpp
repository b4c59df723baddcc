#include "core/control.hpp"

#include <poll.h>

#include <array>

#include "base/cancel_state.hpp"
#include "base/unlocked.hpp"
#include "core/domain.hpp"

namespace dapple::core {

Control::Control(Lock& lock, device::Device& device, StatusFile* status_file)
    : lock_(lock),
      device_(device),
      status_file_(status_file),
      thread_("dapple-control", [this] { run(); }) {}

void Control::stop() noexcept {
  stopping_ = true;
  bell_.ring();
  const Unlocked unlocked(lock_);
  thread_.join();
}

void Control::defer(Object& object) noexcept {
  const std::lock_guard guard(deferred_mutex_);
  if (!object.Link<Deferred>::is_linked()) deferred_.push_back(object);
  if (!has_deferred_.exchange(true)) bell_.ring();
}

void Control::cancel(Object& object) noexcept {
  const std::lock_guard guard(deferred_mutex_);
  object.Link<Deferred>::unlink();
}

Object* Control::take_deferred() noexcept {
  const std::lock_guard guard(deferred_mutex_);
  if (deferred_.empty()) {
    has_deferred_.store(false);
    return nullptr;
  }
  Object& object = deferred_.front();
  deferred_.pop_front();
  return &object;
}

void Control::run_deferred() noexcept {
  DAPPLE_ASSERT(lock_.is_mine());
  // A dequeue can get here, and ending a connection makes calls that could cancel the thread.
  const CancelState uncancellable(PTHREAD_CANCEL_DISABLE);
  while (Object* object = take_deferred()) {
    const DomainGuard guard(object->domain());
    object->run_deferred();
  }
}

void Control::call_unlocked(std::function<void()> call) {
  DAPPLE_ASSERT(lock_.is_mine());
  calls_.push_back(std::move(call));
  bell_.ring();
}

void Control::make_calls() noexcept {
  if (calls_.empty()) return;
  const auto calls = std::exchange(calls_, {});
  const Unlocked unlocked(lock_);
  for (const auto& call : calls) call();
}

void Control::run() noexcept {
  device_.on_thread_started();
  const std::lock_guard guard(lock_);
  const int status_requests = status_file_ == nullptr ? -1 : status_file_->descriptor();
  while (!stopping_) {
    std::array<pollfd, 3> watched{{{device_.control_descriptor(), POLLIN, 0},
                                   {bell_.descriptor(), POLLIN, 0},
                                   {status_requests, POLLIN, 0}}};
    {
      const Unlocked unlocked(lock_);
      ::poll(watched.data(), watched.size(), -1);
      if (watched[1].revents != 0) bell_.clear();
    }
    if (watched[0].revents != 0) device_.service_control();
    if (watched[2].revents != 0) status_file_->refresh(lock_);
    catch_up();
    make_calls();
  }
  // They are events for other adapters, which outlive this one.
  make_calls();
  device_.on_thread_ending();
}

}  // namespace dapple::core
