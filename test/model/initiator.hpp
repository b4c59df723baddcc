// Posts one script, and checks its completions: their order, their fields and the data fetched.
#pragma once

#include <atomic>
#include <deque>

#include "model/cookie.hpp"
#include "model/lane.hpp"

namespace dapple::test::model {

class Initiator {
 public:
  Initiator(const LaneObjects& lane, const Script& script, DAT_RMR_HANDLE window);

  // Posts up to `count` more steps. It may run beside complete(), on another thread.
  void post(std::size_t count, const Keys& peer);
  void complete(Cookie cookie, const Event& event);

  [[nodiscard]] std::size_t posted() const { return posted_; }
  [[nodiscard]] bool all_posted() const { return posted_ == steps_.size(); }
  [[nodiscard]] bool done() const { return rc_events_.empty() && ud_events_.empty(); }
  [[nodiscard]] std::size_t retired() const { return retired_; }
  [[nodiscard]] DAT_RMR_CONTEXT window_key() const { return window_key_; }

 private:
  DAT_RETURN post_step(std::size_t index, const Keys& peer);
  void retire(std::size_t index) const;

  const LaneObjects& lane_;
  const std::vector<Step>& steps_;
  DAT_RMR_HANDLE window_;
  DAT_RMR_CONTEXT window_key_ = 0;
  std::atomic<std::size_t> posted_ = 0;
  std::size_t retired_ = 0;
  // The steps whose events are still to come.
  std::deque<std::size_t> rc_events_;
  std::deque<std::size_t> ud_events_;
};

}  // namespace dapple::test::model
