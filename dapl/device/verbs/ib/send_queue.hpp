// The requests of an InfiniBand or RoCE queue pair.
//
// A ring mirrors the hardware's queue. Suppressed requests are unsignalled, bar one every so often,
// and a completion retires all that came before it. Requests that the consumer's depth allows and
// the hardware has no room for are held, and follow as others complete.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "base/assert.hpp"
#include "device/verbs/queue_pair.hpp"
#include "device/verbs/requests.hpp"
#include "device/verbs/ud/destination.hpp"

namespace dapple::device::verbs {

class SendQueue final : private WorkQueue {
 public:
  // How many slots the hardware's queue needs.
  static std::uint32_t slots_for(const Port& port, const QueuePairSpec& spec);

  SendQueue(RequestHost& host, ProtectionDomain& pd, const QueuePairSpec& spec);

  DAT_RETURN post_send_fast(std::uint32_t length, const Segment& source, std::uint64_t cookie,
                            std::uint32_t flags) noexcept {
    if (in_flight() >= open_window_) [[unlikely]] {
      return send_slowly(source, cookie, flags);
    }
    plain_.sg_list = to_sge_list(&source);
    plain_.send_flags = send_flags(flags, tail_, length <= inline_limit_);
    plain_.wr_id = record(Opcode::send, cookie, length, flags);
    return submit(plain_);
  }
  DAT_RETURN post(const Request& request) noexcept;
  // QueuePair::post_batch.
  DAT_RETURN post_datagrams(std::span<const Request> requests, std::size_t& posted) noexcept;
  DAT_RETURN post_bind(const Bind& bind, std::uint32_t& key) noexcept;

  // The consumer's requests that are not known to have finished.
  [[nodiscard]] std::uint32_t pending() const {
    return in_flight() - probes_ + static_cast<std::uint32_t>(held_.size());
  }
  // How many requests have failed, other than by a flush.
  [[nodiscard]] const std::uint64_t& failures() const { return failures_; }
  [[nodiscard]] bool holds_requests() const { return !held_.empty(); }
  [[nodiscard]] std::uint32_t in_flight() const { return tail_ - head_; }
  // Whether any request in flight is one whose success the consumer would hear of.
  [[nodiscard]] bool owes_events() const noexcept;
  void add_probes(status::Probes& probes) const noexcept {
    probes.add_queue(status::Figure::requests_queued, head_, tail_);
  }
  // Makes sure that the hardware will say when everything posted so far has finished.
  void probe() noexcept;
  void report_when_idle() noexcept;

  // For XRC, where every request names a queue: the one for those that are not sends.
  void set_rdma_srq(std::uint32_t number) noexcept { rdma_srq_ = number; }

  // Holds requests until resume(): the peer's queue pair would drop them, and a retry takes
  // seconds.
  void pause() noexcept;
  void resume() noexcept;
  // Stops feeding the hardware, which is about to flush what it has.
  void freeze() noexcept;
  // Reports what is left as flushed, and ignores the hardware from now on.
  void abandon() noexcept;
  // Nothing is reported after this.
  void mute() noexcept;

 private:
  // Flags of an entry, beside those of a request.
  static constexpr std::uint32_t kProbe = 0x4000'0000;
  static constexpr std::uint32_t kBind = 0x2000'0000;

  struct Entry : Work {
    std::uint64_t cookie;
    std::uint32_t length;
    std::uint32_t flags;
    std::uint32_t sequence;
    Opcode opcode;
  };
  struct Held {
    Held(const Request& original, std::shared_ptr<Destination> to)
        : request(original), destination(std::move(to)) {}
    HeldRequest request;
    std::shared_ptr<Destination> destination;
  };
  struct PendingBind {
    DAT_HANDLE owner;
    std::shared_ptr<Binding> binding;  // null for an unbind
  };

  static constexpr std::array<std::uint8_t, 16> kSendFlags = [] {
    std::array<std::uint8_t, 16> table{};
    for (unsigned flags = 0; flags < table.size(); ++flags) {
      if ((flags & DAT_COMPLETION_SUPPRESS_FLAG) == 0) table[flags] |= IBV_SEND_SIGNALED;
      if ((flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG) != 0) table[flags] |= IBV_SEND_SOLICITED;
      // Inlining would copy the payload before the reads that a fence waits for have filled it.
      const bool fenced = (flags & DAT_COMPLETION_BARRIER_FENCE_FLAG) != 0;
      table[flags] |= fenced ? IBV_SEND_FENCE : IBV_SEND_INLINE;
    }
    return table;
  }();

  [[nodiscard]] unsigned send_flags(std::uint32_t flags, std::uint32_t sequence,
                                    bool inlined = false) const {
    const unsigned forced = (sequence & signal_mask_) == 0 ? unsigned{IBV_SEND_SIGNALED} : 0;
    const unsigned all = kSendFlags[flags % kSendFlags.size()] | forced;
    return inlined ? all : all & ~unsigned{IBV_SEND_INLINE};
  }
  std::uint64_t record(Opcode opcode, std::uint64_t cookie, std::uint32_t length,
                       std::uint32_t flags) noexcept {
    DAPPLE_ASSERT(in_flight() <= mask_ && !abandoned_);
    const std::uint32_t sequence = tail_++;
    Entry& entry = ring_[sequence & mask_];
    entry = {{this}, cookie, length, flags, sequence, opcode};
    return work_id(entry);
  }
  DAT_RETURN submit(ibv_send_wr& request) noexcept {
    const int error = ibv_post_send(hardware_, &request, &refused_);
    if (error != 0) [[unlikely]] {
      return undo_post(error);
    }
    return DAT_SUCCESS;
  }

  // Takes back the newest entry, which the driver refused.
  DAT_RETURN undo_post(int error) noexcept;
  DAT_RETURN send_slowly(const Segment& source, std::uint64_t cookie, std::uint32_t flags) noexcept;
  DAT_RETURN hold(const Request& request, const std::shared_ptr<Destination>& destination);
  // Both fill in the work request for the next slot.
  [[gnu::always_inline]] inline void describe(const Request& request,
                                              ibv_send_wr& out) const noexcept;
  void address(const Request& request, const std::shared_ptr<Destination>& destination,
               ibv_send_wr& out) noexcept {
    out.wr.ud = {destination->path.get(), request.remote_key, destination->qkey};
    destinations_[tail_ & mask_] = destination;
  }
  DAT_RETURN issue(const Request& request, const std::shared_ptr<Destination>& destination);
  DAT_RETURN issue_bind(const Bind& bind, Binding& binding);
  DAT_RETURN issue_no_op(std::uint64_t cookie, std::uint32_t flags) noexcept;
  [[nodiscard]] bool is_plain(const Entry& entry, const ibv_wc& result) const {
    constexpr std::uint32_t kSpecial = DAT_COMPLETION_SUPPRESS_FLAG | kProbe | kBind;
    return (result.status | (entry.flags & kSpecial) | slow_path_) == 0;
  }
  void complete(Work& work, const ibv_wc& result) noexcept override;
  Polled complete_into(PlainCompletion& plain, Work& work, const ibv_wc& result) noexcept override;
  void complete_slowly(const Entry& entry, ibv_wc_status status) noexcept;
  void retire(const Entry& entry, std::uint8_t status) noexcept;
  void release_held() noexcept;
  void choose_path() noexcept;

  std::uint32_t head_ = 0;
  std::uint32_t tail_ = 0;
  std::uint32_t open_window_ = 0;  // zero while posts must take the slow path
  std::uint32_t slow_path_ = 0;    // zero while a success needs nothing but its event
  std::uint32_t window_;
  std::uint32_t mask_;
  std::uint32_t signal_mask_;
  std::uint32_t inline_limit_;
  LineArray<Entry> ring_;
  ibv_qp* hardware_;
  ibv_send_wr plain_{};
  ibv_send_wr* refused_ = nullptr;
  RequestReporter reporter_;

  RequestHost& host_;
  ProtectionDomain& pd_;
  std::uint32_t depth_;
  std::uint32_t probes_ = 0;
  std::optional<std::uint32_t> rdma_srq_;
  std::uint64_t failures_ = 0;
  bool draining_ = false;
  bool paused_ = false;
  bool frozen_ = false;
  bool abandoned_ = false;
  bool muted_ = false;
  std::list<Held> held_;
  std::list<PendingBind> binds_;
  std::vector<std::shared_ptr<Destination>> destinations_;  // beside the ring, for UD
  std::optional<SlotBuffer> bounce_;                        // for what the hardware cannot inline
};

}  // namespace dapple::device::verbs
