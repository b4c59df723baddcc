#include "device/verbs/mailbox.hpp"

#include <bit>
#include <utility>

#include "base/assert.hpp"

namespace dapple::device::verbs {

EventTarget::~EventTarget() {
  const std::lock_guard guard(mailbox_.mutex_);
  posted_.unlink();
}

void EventTarget::post_event(ibv_event_type event) noexcept {
  DAPPLE_ASSERT(event < 32);
  const std::lock_guard guard(mailbox_.mutex_);
  events_ |= 1U << event;
  if (!posted_.is_linked()) mailbox_.targets_.push_back(*this);
  mailbox_.bell_.ring();
}

void Mailbox::on_readable() noexcept {
  bell_.clear();
  deliver();
}

void Mailbox::deliver() noexcept {
  for (;;) {
    std::unique_lock guard(mutex_);
    if (targets_.empty()) return;
    EventTarget& target = targets_.front();
    targets_.pop_front();
    std::uint32_t events = std::exchange(target.events_, 0);
    guard.unlock();
    for (; events != 0; events &= events - 1) {
      target.on_async_event(static_cast<ibv_event_type>(std::countr_zero(events)));
    }
  }
}

}  // namespace dapple::device::verbs
