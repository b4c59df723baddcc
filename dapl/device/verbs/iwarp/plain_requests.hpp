// The requests of an iWARP queue pair that adds nothing to the wire.
//
// Every work request is signalled, since a send can complete before an earlier read does. Requests
// are reported in the order of their posts.
#pragma once

#include <boost/circular_buffer.hpp>
#include <cstdint>
#include <list>
#include <optional>

#include "device/verbs/queue_pair.hpp"
#include "device/verbs/requests.hpp"

namespace dapple::device::verbs {

class PlainRequestQueue final : private WorkQueue {
 public:
  // How many slots the hardware's queue needs.
  static std::uint32_t slots_for(const Port& port, const QueuePairSpec& spec);

  PlainRequestQueue(RequestHost& host, ProtectionDomain& pd, const QueuePairSpec& spec);

  // Requests are held until this.
  void open(std::uint32_t reads_at_once) noexcept;
  DAT_RETURN post(const Request& request) noexcept;
  // Sends a write of no bytes, which needs no key and which the peer's consumer does not see.
  void nudge() noexcept;

  [[nodiscard]] std::uint32_t pending() const {
    return static_cast<std::uint32_t>(issued_.size() + held_.size());
  }
  void add_probes(status::Probes& probes) const noexcept {
    probes.add_queue(status::Figure::requests_queued, requests_finished_, requests_posted_);
  }
  [[nodiscard]] bool holds_requests() const { return !held_.empty(); }
  [[nodiscard]] bool has_sent() const { return requests_issued_ != 0; }
  // Whether the peer has answered a read.
  [[nodiscard]] bool heard_peer() const { return heard_peer_; }
  // Whether work has failed, other than by a flush.
  [[nodiscard]] bool has_fault() const { return has_fault_; }

  // Stops feeding the hardware, which is about to flush what it has.
  void freeze() noexcept { frozen_ = true; }
  [[nodiscard]] bool is_flushed() const { return in_hardware_ == 0; }
  // Reports what is left as flushed, and ignores the hardware from now on.
  void abandon() noexcept;
  // Ignores the hardware from now on, and completes nothing.
  void mute() noexcept { abandoned_ = true; }

 private:
  struct Issued : Work {
    std::uint64_t cookie;
    std::uint32_t length;
    std::uint32_t flags;
    std::uint32_t unfinished;  // work requests
    Opcode opcode;
    std::uint8_t status;
  };

  void complete(Work& work, const ibv_wc& result) noexcept override;
  [[nodiscard]] bool can_issue(const Request& request) const;
  void issue(const Request& request);
  void submit(Work& work, ibv_send_wr& request) noexcept;
  void release_held() noexcept;
  void report_finished() noexcept;

  RequestHost& host_;
  ProtectionDomain& pd_;
  RequestReporter reporter_;
  std::uint32_t depth_;
  std::uint32_t slots_;
  boost::circular_buffer<Issued> issued_;
  std::list<HeldRequest> held_;
  std::optional<SlotBuffer> bounce_;  // for what the hardware cannot inline
  Work nudge_{this};
  std::uint64_t requests_issued_ = 0;
  std::uint32_t requests_posted_ = 0;  // these two wrap
  std::uint32_t requests_finished_ = 0;
  std::uint32_t in_hardware_ = 0;
  std::uint32_t reads_ = 0;
  std::uint32_t reads_at_once_ = 0;  // zero until it is open
  bool heard_peer_ = false;
  bool has_fault_ = false;
  bool reported_failure_ = false;
  bool frozen_ = false;
  bool abandoned_ = false;
};

}  // namespace dapple::device::verbs
