// Tells whether a consumer learns of its messages by watching its receive buffers.
//
// Such a consumer leaves each message to the progress thread, and then posts another receive. It
// polls only for what it has seen, whereas one that polls or waits for its messages keeps finding
// nothing. So each message that did without a poll earns one poll that is of no use.
//
//           the thread takes a message            twice, a receive is posted after that
//   no ------------------------------> suspected ---------------------------------------> watching
//    ^------------------------------------'-------------------------------------------------'
//                          the useless polls exceed what has been earned,
//                          or it has been kept from polling for want of a processor
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace dapple::device::soft {

class WatchDetector {
 public:
  static constexpr std::uint8_t kMostCredit = 16;

  // True while watching, too.
  [[nodiscard]] bool suspects() const { return credit_ != 0; }
  [[nodiscard]] bool watching() const { return sightings_ == kSightings; }

  void note_taken_by_thread() {
    credit_ = std::max<std::uint8_t>(credit_, 1);
    note_placed();
    taken_by_thread_ = true;
  }
  void note_placed() {
    if (suspects() && credit_ < kMostCredit) ++credit_;
  }
  void note_post() {
    if (std::exchange(taken_by_thread_, false) && !watching()) ++sightings_;
  }
  // A poll of the consumer's that found no placed send.
  void note_other_poll() {
    if (suspects() && --credit_ == 0) acquit();
  }
  // Such a consumer leaves its messages to the thread too, and finds them at its first poll.
  void note_starvations(std::uint32_t count) {
    if (std::exchange(starvations_, count) != count) acquit();
  }

 private:
  static constexpr std::uint8_t kSightings = 2;

  void acquit() {
    credit_ = sightings_ = 0;
    taken_by_thread_ = false;
  }

  std::uint32_t starvations_ = 0;
  std::uint8_t credit_ = 0;
  std::uint8_t sightings_ = 0;
  bool taken_by_thread_ = false;
};

}  // namespace dapple::device::soft
