// Turns completions into DAT events. The common ones are inline, for dat_evd_dequeue.
#pragma once

#include "core/evd.hpp"

namespace dapple::core {

// The endpoint may have been freed since, and its handle given to one in another domain.
inline void count_receive(const Evd& evd, const device::Completion& completion,
                          DAT_EP_COUNTERS counter) noexcept {
  const auto& owner = *static_cast<const Slot*>(completion.owner);
  if (completion.status != DAT_DTO_SUCCESS || !evd.shares_lock_with(owner)) return;
  owner.fast_path->count(counter, completion.length);
}

// Finishes the event of a bind, a datagram, an invalidation or an extension's operation.
void describe_special(const Evd& evd, const device::Completion& completion,
                      DAT_EVENT& event) noexcept;

// All of the event but its EVD.
[[gnu::always_inline]] inline void describe_plain(const device::PlainCompletion& completion,
                                                  DAT_EVENT& event) noexcept {
  using device::Opcode;
  DAT_DTO_COMPLETION_EVENT_DATA& data = event.event_data.dto_completion_event_data;
  event.event_number = DAT_DTO_COMPLETION_EVENT;
  data.ep_handle = completion.owner;
  data.user_cookie.as_64 = completion.cookie;
  data.status = DAT_DTO_SUCCESS;
  data.transfered_length = completion.length;
  if (completion.opcode == Opcode::send) {
    data.operation = DAT_DTO_SEND;
  } else if (completion.opcode == Opcode::receive) {
    data.operation = DAT_DTO_RECEIVE;
    static_cast<const Slot*>(completion.owner)->fast_path->count(DCNT_EP_RECV, completion.length);
  } else {
    data.operation = completion.opcode == Opcode::write ? DAT_DTO_RDMA_WRITE : DAT_DTO_RDMA_READ;
  }
}

[[gnu::always_inline]] inline void Evd::describe(const device::Completion& completion,
                                                 DAT_EVENT& event) const noexcept {
  using device::Opcode;
  DAT_DTO_COMPLETION_EVENT_DATA& data = event.event_data.dto_completion_event_data;
  event.event_number = DAT_DTO_COMPLETION_EVENT;
  event.evd_handle = handle();
  data.ep_handle = completion.owner;
  data.user_cookie.as_64 = completion.cookie;
  data.status = static_cast<DAT_DTO_COMPLETION_STATUS>(completion.status);
  data.transfered_length = completion.length;

  if ((completion.flags & device::Completion::kDatagram) == 0) [[likely]] {
    if (completion.opcode == Opcode::send) {
      data.operation = DAT_DTO_SEND;
      return;
    }
    if (completion.opcode == Opcode::receive) {
      data.operation = DAT_DTO_RECEIVE;
      count_receive(*this, completion, DCNT_EP_RECV);
      return;
    }
  }
  describe_special(*this, completion, event);
}

[[gnu::always_inline]] inline bool Evd::dequeue_completion(DAT_EVENT& event) noexcept {
  if (empty()) {
    device::PlainCompletion plain;
    const device::Polled polled = queue_->poll_one(plain);
    if (polled == device::Polled::plain) {
      ++unqueued_;
      event.evd_handle = handle();
      describe_plain(plain, event);
      return true;
    }
    if (polled == device::Polled::partly) [[unlikely]] {
      queue_->poll();
    }
    domain()->progress().note_poll();
    if (empty()) return false;
    ++dequeues_[DCNT_EVD_DEQUEUE_POLL_FOUND];
  }
  ++dequeues_[DCNT_EVD_DEQUEUE_FOUND];
  describe(ring_[head_++ & mask_], event);
  return true;
}

}  // namespace dapple::core
