// Whether a link carries out its peer's requests, holds them up or discards them.
//
// A send that finds no receive (receiver not ready, RNR) is left where it is, which is cheap and
// usually brief. But it blocks the stream, and answers to our own requests may be behind it. So an
// RNR that lasts becomes a pause, like InfiniBand's RNR NAK: we discard requests, and have them
// sent again once a receive is posted. Nothing is buffered.
//
//          no receive        it lasts           pause sent
//   open <------------> rnr ----------> pause_due --------> paused
//    ^ \   a receive                        | a receive       | a receive
//    |  `- a rendezvous failed ------> resume_due <-----------'
//    |                                      | resume sent
//    `---------- rewind frame ------- awaiting_rewind
//
//   open --- a request failed its checks ---> error_due --- error sent ---> rejected
//
// A rejection takes its turn: the responses to earlier requests leave first.
#pragma once

#include <cstdint>
#include <optional>

#include "base/assert.hpp"
#include "device/soft/rc/fault.hpp"
#include "device/soft/rc/frame.hpp"

namespace dapple::device::soft {

class Admission {
 public:
  [[nodiscard]] bool open() const { return state_ == State::open; }
  [[nodiscard]] bool rnr() const { return state_ == State::rnr; }
  [[nodiscard]] bool discarding() const { return state_ > State::rnr; }
  [[nodiscard]] bool paused() const {
    return state_ == State::pause_due || state_ == State::paused;
  }
  [[nodiscard]] bool has_frame_due() const {
    return state_ == State::pause_due || state_ == State::resume_due || state_ == State::error_due;
  }
  // Null unless a request has been rejected.
  [[nodiscard]] const Fault* rejection() const {
    return state_ >= State::error_due ? &rejection_ : nullptr;
  }

  void admit() {
    DAPPLE_ASSERT(!discarding());
    state_ = State::open;
  }
  // Returns how many polls in a row have found no receive.
  unsigned note_rnr() {
    DAPPLE_ASSERT(!discarding());
    rnr_polls_ = rnr() ? rnr_polls_ + 1 : 1;
    state_ = State::rnr;
    return rnr_polls_;
  }
  void pause() {
    DAPPLE_ASSERT(rnr());
    state_ = State::pause_due;
  }
  // A resume frame needs no pause frame before it.
  void resume() {
    DAPPLE_ASSERT(open() || paused());
    state_ = State::resume_due;
  }
  // False if we have not asked for one.
  [[nodiscard]] bool accept_rewind() {
    if (state_ != State::awaiting_rewind) return false;
    state_ = State::open;
    return true;
  }
  void reject(const Fault& fault, bool sends_error_frame) {
    DAPPLE_ASSERT(open());
    rejection_ = fault;
    state_ = sends_error_frame ? State::error_due : State::rejected;
  }

  // The pause or resume frame that is due, which the caller must send.
  std::optional<FrameType> take_flow_frame() {
    if (advance(State::pause_due, State::paused)) return FrameType::pause;
    if (advance(State::resume_due, State::awaiting_rewind)) return FrameType::resume;
    return std::nullopt;
  }
  bool take_error_frame() { return advance(State::error_due, State::rejected); }

 private:
  enum class State : std::uint8_t {
    open,
    rnr,
    pause_due,
    paused,
    resume_due,
    awaiting_rewind,
    error_due,
    rejected,
  };

  bool advance(State from, State to) {
    if (state_ != from) return false;
    state_ = to;
    return true;
  }

  State state_ = State::open;
  unsigned rnr_polls_ = 0;
  Fault rejection_;
};

}  // namespace dapple::device::soft
