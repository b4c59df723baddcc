// Takes the peer's script, and checks that its messages and writes arrive whole, once and in order.
#pragma once

#include <deque>

#include "model/cookie.hpp"
#include "model/lane.hpp"

namespace dapple::test::model {

class Target {
 public:
  // Posts the receives, but for those of RC if they are `late`.
  Target(const LaneObjects& lane, const Script& peer, bool late, DAT_RMR_CONTEXT window_key);

  void post_late_receive();
  void complete(Cookie cookie, const Event& event);
  // Whether a step is still to be seen that must land with no further DAT call from this end.
  [[nodiscard]] bool can_watch() const;
  // Looks at memory once. It makes no DAT call.
  void watch();

  [[nodiscard]] bool all_posted() const { return unposted_.empty(); }
  [[nodiscard]] bool done() const { return messages_.empty() && datagrams_.empty(); }
  [[nodiscard]] std::size_t settled() const { return settled_; }

 private:
  void complete_message(std::size_t cookie_index, const Event& event);
  void complete_datagram(std::size_t cookie_index, const Event& event);
  [[nodiscard]] bool shows_last_byte(const Step& step) const;
  void settle_through(std::size_t last);
  [[nodiscard]] Segments target_of(std::size_t index) const;
  [[nodiscard]] Segments receive_of(std::size_t index) const;

  const LaneObjects& lane_;
  const std::vector<Step>& steps_;
  DAT_RMR_CONTEXT window_key_;
  // Indices of the peer's steps.
  std::deque<std::size_t> unposted_;   // RC messages with no receive yet
  std::deque<std::size_t> messages_;   // RC messages with no event yet
  std::deque<std::size_t> datagrams_;  // not yet received
  std::deque<std::size_t> unseen_;     // writes and messages to watch for
  std::size_t settled_ = 0;            // the writes before this one are checked and wiped
};

}  // namespace dapple::test::model
