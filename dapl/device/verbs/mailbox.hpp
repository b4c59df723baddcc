// A device has one queue of asynchronous events, which any thread may read. Each event must then
// reach its target under the target's own lock.
#pragma once

#include <infiniband/verbs.h>

#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <mutex>

#include "base/doorbell.hpp"
#include "device/verbs/reactor.hpp"

namespace dapple::device::verbs {

class Mailbox;

// What a queue pair's or shared queue's context pointer points to.
class EventTarget : public boost::intrusive::list_base_hook<
                        boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  EventTarget(const EventTarget&) = delete;
  EventTarget& operator=(const EventTarget&) = delete;

  // Has on_async_event called soon. It needs no lock.
  void post_event(ibv_event_type event) noexcept;
  // It may be called from inside any device call, so it only takes note.
  virtual void on_async_event(ibv_event_type event) noexcept = 0;

 protected:
  explicit EventTarget(Mailbox& mailbox) : mailbox_(mailbox) {}
  ~EventTarget();

 private:
  friend class Mailbox;
  using Hook = boost::intrusive::list_member_hook<
      boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  Mailbox& mailbox_;
  Hook posted_;
  std::uint32_t events_ = 0;  // a bit for each type
};

// The events for the targets of one reactor.
class Mailbox final : private Readable {
 public:
  explicit Mailbox(Reactor& reactor) { reactor.watch(bell_.descriptor(), *this); }

  // Needs the lock that guards the reactor.
  void deliver() noexcept;

 private:
  friend class EventTarget;

  void on_readable() noexcept override;

  std::mutex mutex_;  // nothing else is taken under it
  boost::intrusive::list<
      EventTarget,
      boost::intrusive::member_hook<EventTarget, EventTarget::Hook, &EventTarget::posted_>,
      boost::intrusive::constant_time_size<false>>
      targets_;
  Doorbell bell_;
};

}  // namespace dapple::device::verbs
