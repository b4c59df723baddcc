// Keeps a sender from putting much on the wire that its peer may have to discard.
//
// A send costs nothing extra while receives are plentiful, and a credit, which the peer backs with
// a receive, once they are not:
//
//                    the peer resumes us after a pause
//   optimistic ----------------------------------------> metered
//              <----------------------------------------
//               kPenalty times what it discarded has gone
//
//   optimistic   Sends need no credit. But only a window of bytes may follow one that has not been
//                acknowledged, and that window grows with what has been delivered.
//   metered      Each send needs a credit. We ask for them, and the resume frame is worth one.
//
// So however the receiver behaves, about 1 byte in kPenalty is sent twice. Either mode has at most
// one credit request unanswered. A peer that knows no credits leaves all this `off`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "device/soft/rc/requester.hpp"

namespace dapple::device::soft {

class SendCredits {
 public:
  static constexpr std::uint64_t kLeastWindow = std::uint64_t{64} * 1024;
  static constexpr std::uint64_t kPenalty = 16;

  void enable() { mode_ = Mode::optimistic; }
  [[nodiscard]] bool enabled() const { return mode_ != Mode::off; }

  // Whether the requester's next request may be sent. If so, it must be.
  bool admit(const Requester& requester, const Work& work) {
    if (mode_ == Mode::off) return true;
    const std::uint64_t sent = requester.volume_sent();
    if (mode_ == Mode::metered && credits_ == 0 && !asking_ && sent >= mode_boundary_) {
      mode_ = Mode::optimistic;
      mode_boundary_ = sent;
    }
    if (mode_ == Mode::metered) {
      if (!work.uses_receive()) return true;
      if (credits_ == 0) return false;
      --credits_;
      return true;
    }
    const std::uint64_t acknowledged = requester.volume_acknowledged();
    const std::uint64_t delivered = std::max(acknowledged, mode_boundary_) - mode_boundary_;
    const std::uint64_t end = sent + work.volume();
    if (acknowledged < at_risk_until_ && end - acknowledged > kLeastWindow + delivered / 8) {
      return false;
    }
    if (work.uses_receive()) at_risk_until_ = end;
    return true;
  }

  // After admit() has refused: how many credits to ask for, unless we have asked already. To ask
  // for none is to ask for an acknowledgement.
  std::optional<std::uint32_t> ask(const Requester& requester) {
    if (std::exchange(asking_, true)) return std::nullopt;
    starved_ = mode_ == Mode::metered;
    return starved_ ? requester.unsent_sends(kMaxCredits) : 0;
  }
  // False if we did not ask.
  [[nodiscard]] bool receive(std::uint32_t credits) {
    credits_ = credits;
    starved_ = false;
    return std::exchange(asking_, false);
  }
  // Comes just before the requester rewinds. The peer has ignored any credit request.
  void on_rewind(const Requester& requester) {
    if (mode_ == Mode::off) return;
    const std::uint64_t acknowledged = requester.volume_acknowledged();
    mode_ = Mode::metered;
    mode_boundary_ = acknowledged + kPenalty * (requester.volume_sent() - acknowledged);
    at_risk_until_ = 0;
    credits_ = 1;
    asking_ = starved_ = false;
  }

  void add_probes(status::Probes& probes) const noexcept {
    probes.add(status::Figure::awaits_receive, starved_);
  }

 private:
  enum class Mode : std::uint8_t { off, optimistic, metered };

  Mode mode_ = Mode::off;
  bool asking_ = false;
  bool starved_ = false;  // asking for credits, and not just for an acknowledgement
  std::uint32_t credits_ = 0;
  // Both are places in Requester::volume_sent().
  std::uint64_t mode_boundary_ = 0;  // where `metered` may end, or where `optimistic` began
  std::uint64_t at_risk_until_ = 0;  // the end of the last send that had no credit
};

}  // namespace dapple::device::soft
