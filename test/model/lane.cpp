#include "model/lane.hpp"

#include <future>
#include <thread>

#include "model/initiator.hpp"
#include "model/target.hpp"

namespace dapple::test::model {

Lane::Lane(Node& node, const Rules& rules, const SharedQueue* shared_queue, unsigned end,
           std::uint64_t seed, bool one_evd)
    : end_(end),
      planner_(rules, seed),
      objects_{rules, Memory(node, rules, planner_, end), shared_queue, {}, {}} {
  Endpoint evds = node.dispatchers(512);
  if (one_evd) evds.receives = evds.requests;
  DAT_EP_ATTR attributes = rc_attributes(static_cast<DAT_COUNT>(rules.max_steps));
  attributes.request_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG;
  objects_.rc =
      node.sibling(evds, attributes, shared_queue != nullptr ? shared_queue->handle() : nullptr);
  if (rules.datagrams) objects_.ud = node.sibling(evds, ud_attributes());
  if (rules.windows) {
    for (DAT_RMR_HANDLE& window : objects_.windows) ok(dat_rmr_create_for_ep(node.pz, &window));
  }
}

Lane::~Lane() = default;

void Lane::meet_ud_peer(const DAPPLE_UD_ADDRESS& address) {
  objects_.ud_peer = objects_.ud.import_address(address);
}

Keys Lane::prepare() {
  if (initiator_) window_key_ = initiator_->window_key();
  round_ = planner_.next_round();
  const Script& script = round_[end_];
  if (script.registers_again) objects_.memory.register_again();
  initiator_ = std::make_unique<Initiator>(objects_, script, objects_.windows[++rounds_ % 2]);
  target_ = std::make_unique<Target>(objects_, round_[1 - end_], script.late_receives, window_key_);

  Keys keys{{}, window_key_};
  for (std::size_t area = 0; area < kAreas; ++area) {
    keys.areas[area] = objects_.memory[static_cast<Area>(area)].remote();
  }
  return keys;
}

void Lane::run(const Keys& peer) {
  try {
    drive(peer);
    objects_.memory.verify(planner_, end_);
  } catch (const Failure& failure) {
    throw std::runtime_error(
        std::string(failure.what()) + "\n  " + std::to_string(initiator_->posted()) +
        " of our steps are posted and " + std::to_string(initiator_->retired()) + " complete; " +
        std::to_string(target_->settled()) + " of the peer's have arrived" + "\n  This end " +
        round_[end_].describe() + "\n  The peer " + round_[1 - end_].describe());
  }
}

void Lane::drive(const Keys& peer) {
  const Script& script = round_[end_];
  const auto deadline = Clock::now() + 2 * kPatience;
  const auto pause = [deadline] {
    require(Clock::now() < deadline, "the round never ended");
    std::this_thread::yield();
  };
  std::mt19937_64 random(script.timing_seed);
  const std::size_t burst = random() % 2 == 0 ? script.steps.size() : 1 + random() % 4;

  std::future<void> poster;
  if (script.posts_from_second_thread) {
    poster = std::async(std::launch::async, [&] {
      for (; !initiator_->all_posted(); pause()) initiator_->post(burst, peer);
    });
  }
  Manner manner = script.manner;
  for (; !initiator_->done() || !target_->done(); pause()) {
    if (!script.posts_from_second_thread) initiator_->post(burst, peer);
    if (poster.valid() && poster.wait_for(0s) == std::future_status::ready) poster.get();
    if (script.manner == Manner::alternate && (manner == Manner::alternate || random() % 4 == 0)) {
      manner = static_cast<Manner>(random() % 3);
      if (random() % 8 == 0) std::this_thread::sleep_for(random() % 300 * 1us);
    }
    target_->watch();
    if (manner == Manner::watch && target_->can_watch()) continue;
    if (!target_->all_posted() && random() % 4 == 0) target_->post_late_receive();
    take_turn(manner, initiator_->all_posted() && target_->all_posted());
  }
  if (poster.valid()) poster.get();
}

void Lane::take_turn(Manner manner, bool all_posted) {
  const Endpoint& evds = objects_.rc;
  if (manner != Manner::wait) {
    dispatch(dequeue(evds.receives));
    return dispatch(dequeue(evds.requests));
  }
  // Receives come first, since the peer may need their buffers back before it can go on.
  DAT_EVD_HANDLE evd = target_->done() ? evds.requests : evds.receives;
  // A long wait shows a lost wake-up, but is safe only once the peer needs no more posts from us.
  dispatch(all_posted ? next_event(evd) : wait_for(evd, 20us));
}

void Lane::dispatch(const std::optional<Event>& event) {
  if (!event) return;
  const Cookie cookie = Cookie::from(event->cookie());
  const bool request = cookie.queue == Queue::requests || cookie.queue == Queue::datagram_requests;
  if (event->dto().status != DAT_DTO_SUCCESS) {
    throw Failure((request ? "our step " : "receive ") + std::to_string(cookie.index) +
                      " ended with status " + std::to_string(event->dto().status),
                  {});
  }
  if (request) return initiator_->complete(cookie, *event);
  target_->complete(cookie, *event);
}

}  // namespace dapple::test::model
