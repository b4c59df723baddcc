// The requests of an iWARP queue pair, made to behave as on InfiniBand.
//
// iWARP completes a send or write once TCP has it, and breaks the connection if a send finds no
// receive. So those go unsignalled, and are followed by a small read of the peer's credit counter.
// Its answer proves that all before it has been placed, and says how many more sends may go.
#pragma once

#include <boost/circular_buffer.hpp>
#include <cstdint>
#include <list>
#include <optional>

#include "device/verbs/iwarp/control_socket.hpp"
#include "device/verbs/queue_pair.hpp"
#include "device/verbs/requests.hpp"

namespace dapple::device::verbs {

class IwarpRequestQueue final : private WorkQueue {
 public:
  // Reads that may be under way beside the consumer's.
  static constexpr std::uint32_t kMostConfirmations = 8;

  // How many slots the hardware's queue needs.
  static std::uint32_t slots_for(const Port& port, const QueuePairSpec& spec);

  IwarpRequestQueue(RequestHost& host, ControlSocket& socket, ProtectionDomain& pd,
                    const QueuePairSpec& spec);

  void describe_credits(IwarpOffer& offer) const;
  void publish_receives(std::uint32_t count) noexcept;
  void set_peer(const IwarpOffer& peer, std::uint32_t reads_at_once);
  // Requests are held until this.
  void open() noexcept;
  // Whether the peer has answered a read.
  [[nodiscard]] bool heard_peer() const { return heard_peer_; }
  void update_credits(std::uint32_t count) noexcept;

  // A peer with a shared queue has no credit counter: it is asked for receives, and may recall
  // them.
  void accept_grant(std::uint32_t total) noexcept;
  void answer_recall() noexcept;

  DAT_RETURN post(const Request& request) noexcept;
  [[nodiscard]] std::uint32_t pending() const {
    return static_cast<std::uint32_t>(issued_.size() + held_.size());
  }
  void add_probes(status::Probes& probes) const noexcept {
    probes.add_queue(status::Figure::requests_queued, requests_finished_, requests_posted_);
    probes.add(status::Figure::awaits_receive, starved_);
  }
  // Issues what it can. True if the rest depends on somebody calling again.
  bool advance() noexcept;
  void report_when_idle() noexcept { draining_ = true; }

  // Issues nothing more of the consumer's.
  void freeze() noexcept { frozen_ = true; }
  // Reads the peer's credit counter, if there is room. The answer confirms all that came before.
  void confirm() noexcept;
  // Whether any of the consumer's reads is under way.
  [[nodiscard]] bool has_reads() const { return reads_.size() != confirmations_; }
  [[nodiscard]] bool is_quiet() const { return reads_.empty(); }

  // Completes what is left, and ignores the hardware from now on. Messages that the peer says it
  // received have succeeded. With `blame`, the next request is taken to have broken the connection.
  void abandon(std::optional<std::uint32_t> messages_received, bool blame) noexcept;
  // Ignores the hardware from now on, and completes nothing.
  void mute() noexcept { abandoned_ = true; }

 private:
  struct Issued {
    std::uint64_t cookie;
    std::uint32_t length;
    std::uint32_t flags;
    std::uint32_t messages;  // sent so far, this one included
    Opcode opcode;
  };
  // Once this read is answered, so many requests and work requests have finished.
  struct Read {
    std::uint32_t requests;
    std::uint32_t work;
    bool confirmation;
  };

  void complete(Work& work, const ibv_wc& result) noexcept override;
  [[nodiscard]] bool lacks_receive(const Request& request) const;
  [[nodiscard]] bool has_room_for(const Request& request) const;
  [[nodiscard]] bool can_issue(const Request& request) const {
    return has_room_for(request) && !lacks_receive(request);
  }
  void issue(const Request& request);
  void issue_message(const Request& request);
  void issue_write(const Request& request);
  // Copies bytes that the hardware cannot inline to the next request's registered slot.
  Segment bounce(const Segment& unregistered);
  void issue_reads(const Request& request);
  void issue_read(const Segment& sink, std::uint64_t address, std::uint32_t key,
                  const Read& record) noexcept;
  void submit(ibv_send_wr& request) noexcept;
  void give_up() noexcept;
  void release_held() noexcept;
  void finish_oldest(std::uint8_t status) noexcept;

  RequestHost& host_;
  ControlSocket& socket_;
  ProtectionDomain& pd_;
  RequestReporter reporter_;
  Work tag_{this};
  std::uint32_t depth_;
  std::uint32_t slots_;
  boost::circular_buffer<Issued> issued_;
  boost::circular_buffer<Read> reads_;
  std::list<HeldRequest> held_;
  std::uint32_t slot_mask_;
  SlotBuffer headers_;
  SlotBuffer counters_;  // ours, and our copy of the peer's
  std::optional<SlotBuffer> bounce_;
  IwarpOffer peer_;

  // These only ever count up, and wrap.
  std::uint32_t requests_posted_ = 0;
  std::uint32_t requests_finished_ = 0;
  std::uint32_t requests_issued_ = 0;
  std::uint32_t requests_covered_ = 0;  // by a read that was issued
  std::uint32_t work_issued_ = 0;
  std::uint32_t work_finished_ = 0;
  std::uint32_t messages_sent_ = 0;
  std::uint32_t peer_receives_ = 0;
  std::uint32_t own_receives_ = 0;

  std::uint32_t reads_at_once_ = 0;
  std::uint32_t confirmations_ = 0;
  std::uint32_t idle_confirmations_ = 0;
  std::uint8_t local_error_ = DAT_DTO_SUCCESS;
  bool open_ = false;
  bool heard_peer_ = false;
  bool asked_ = false;
  bool starved_ = false;  // the next request lacks a receive
  bool draining_ = false;
  bool broken_ = false;
  bool lost_track_ = false;  // work has failed, so answers no longer match reads_
  bool frozen_ = false;
  bool abandoned_ = false;
};

}  // namespace dapple::device::verbs
