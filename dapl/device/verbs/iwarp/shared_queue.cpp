#include "device/verbs/iwarp/shared_queue.hpp"

namespace dapple::device::verbs {

void IwarpSharedQueue::distribute() noexcept {
  if (!credits_.has_claims()) return;
  if (holds_back()) feed(credits_.demand());
  if (!credits_.distribute(in_hardware())) return;
  last_checked_ = std::chrono::steady_clock::now();
  recall_deadline_ = last_checked_ + port().settings().peer_timeout;
  reactor().later(*this);
}

void IwarpSharedQueue::attend() noexcept {
  constexpr std::chrono::milliseconds kLongestGap{100};
  SharedReceiveQueue::attend();
  if (!credits_.is_blocked()) return;
  const auto now = std::chrono::steady_clock::now();
  // Time for which this process was itself held up says nothing about the peer.
  const auto gap = now - std::exchange(last_checked_, now);
  if (gap > kLongestGap) recall_deadline_ += gap - kLongestGap;
  if (now < recall_deadline_) {
    reactor().later(*this);
  } else {
    credits_.report_unresponsive();
  }
}

}  // namespace dapple::device::verbs
