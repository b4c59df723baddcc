#include "model/target.hpp"

#include <algorithm>

namespace dapple::test::model {
namespace {

std::string name_of(std::size_t index) { return "the peer's step " + std::to_string(index); }

Value receive_operation_of(const Step& step) {
  if (step.is_datagram()) return step.immediate ? DAT_IB_DTO_RECV_UD_IMMED : DAT_IB_DTO_RECV_UD;
  if (step.op == Op::write) return DAT_IB_DTO_RECV_IMMED;
  if (step.op == Op::send_invalidate) return DAT_DTO_RECEIVE_WITH_INVALIDATE;
  return step.immediate ? Value(DAT_IB_DTO_RECV_MSG_IMMED) : Value(DAT_DTO_RECEIVE);
}

bool announces(const Event& event, const Step& step) {
  return event.operation() == receive_operation_of(step).bits &&
         event.length() == step.payload.size() + (step.is_datagram() ? DAPPLE_UD_HEADER_SIZE : 0) &&
         (!step.immediate || event.extension().val.immed.data == *step.immediate);
}

// Whether its receive's last byte tells that a message has come.
bool shows_in_receive(const Step& step, const LaneObjects& lane) {
  return lane.rules.ordered_placement && lane.shared_queue == nullptr && step.op != Op::write &&
         !step.payload.empty() && step.payload.back() != 0;
}

}  // namespace

Target::Target(const LaneObjects& lane, const Script& peer, bool late, DAT_RMR_CONTEXT window_key)
    : lane_(lane), steps_(peer.steps), window_key_(window_key) {
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    if (step.takes_rc_receive()) {
      messages_.push_back(index);
      if (shows_in_receive(step, lane)) unseen_.push_back(index);
    } else if (step.writes_scratch()) {
      unseen_.push_back(index);
    } else if (step.is_datagram()) {
      datagrams_.push_back(index);
      ok(lane.ud.receive(receive_of(index), Cookie{Queue::datagram_receives, index}.bits()));
    }
  }
  if (lane.shared_queue == nullptr) unposted_ = messages_;
  while (!late && !all_posted()) post_late_receive();
}

void Target::post_late_receive() {
  const std::size_t index = unposted_.front();
  unposted_.pop_front();
  ok(lane_.rc.receive(receive_of(index), Cookie{Queue::receives, index}.bits()));
}

void Target::complete(Cookie cookie, const Event& event) {
  if (cookie.queue == Queue::receives) return complete_message(cookie.index, event);
  complete_datagram(cookie.index, event);
}

void Target::complete_message(std::size_t cookie_index, const Event& event) {
  require(!messages_.empty(), "a message came that was never sent");
  const std::size_t index = messages_.front();
  const Step& step = steps_[index];
  const SharedQueue* shared = lane_.shared_queue;
  require(shared != nullptr || cookie_index == index, name_of(index) + " took the wrong receive");
  require(announces(event, step), name_of(index) + " has the wrong operation, length or immediate");
  require(step.op != Op::send_invalidate || event.dto().rmr_context == window_key_,
          name_of(index) + " invalidated the wrong key");
  messages_.pop_front();
  if (step.op != Op::write) {
    const Segments buffer = shared != nullptr ? shared->buffer(cookie_index) : receive_of(index);
    require_match(step.payload, buffer, name_of(index));
    wipe(buffer, step.payload.size());
  }
  settle_through(index);
  if (shared != nullptr) shared->post(cookie_index);
}

void Target::complete_datagram(std::size_t cookie_index, const Event& event) {
  const Segments buffer = receive_of(cookie_index);
  const auto sent = std::ranges::find_if(datagrams_, [&](std::size_t index) {
    return announces(event, steps_[index]) &&
           matches(steps_[index].payload, buffer, DAPPLE_UD_HEADER_SIZE);
  });
  require(sent != datagrams_.end(), "a datagram is damaged, or came twice");
  datagrams_.erase(sent);
  wipe(buffer, event.length());
}

bool Target::can_watch() const {
  // Other connections may hold all of an SRQ's buffers, and so may this one.
  const auto& blockers = lane_.shared_queue != nullptr ? messages_ : unposted_;
  return !unseen_.empty() && (blockers.empty() || unseen_.front() < blockers.front());
}

void Target::watch() {
  if (!lane_.rules.ordered_placement) {
    if (can_watch() && matches(steps_[unseen_.front()].payload, target_of(unseen_.front()))) {
      unseen_.pop_front();
    }
    return;
  }
  // The newest step whose last byte shows vouches for itself and for everything before it.
  const auto newest = std::find_if(unseen_.rbegin(), unseen_.rend(), [&](std::size_t index) {
    return shows_last_byte(steps_[index]);
  });
  if (newest == unseen_.rend()) return;
  const std::size_t last = *newest;
  require(all_posted() || unposted_.front() > last,
          name_of(last) + " passed a message that has no receive");
  for (const std::size_t index : messages_) {
    if (index > last || lane_.shared_queue != nullptr) break;
    if (steps_[index].op == Op::write) continue;
    require_match(steps_[index].payload, receive_of(index),
                  name_of(index) + ", once step " + std::to_string(last) + " had landed");
  }
  settle_through(last);
}

bool Target::shows_last_byte(const Step& step) const {
  std::size_t offset = step.payload.size() - 1;
  for (const Range& range : step.op == Op::write ? Ranges{step.remote} : step.receive) {
    if (offset < range.size) return peek(lane_.memory[range.area].data[range.offset + offset]) != 0;
    offset -= range.size;
  }
  throw Failure("a step is longer than its target", {});
}

// Wiping a write as soon as it is seen shows one that is placed a second time.
void Target::settle_through(std::size_t last) {
  for (; settled_ <= last; ++settled_) {
    const Step& step = steps_[settled_];
    if (!step.writes_scratch()) continue;
    require_match(step.payload, target_of(settled_),
                  name_of(settled_) + ", once step " + std::to_string(last) + " had landed");
    wipe(target_of(settled_), step.payload.size());
  }
  while (!unseen_.empty() && unseen_.front() <= last) unseen_.pop_front();
}

Segments Target::target_of(std::size_t index) const {
  return lane_.memory.segments({steps_[index].remote});
}

Segments Target::receive_of(std::size_t index) const {
  return lane_.memory.segments(steps_.at(index).receive);
}

}  // namespace dapple::test::model
