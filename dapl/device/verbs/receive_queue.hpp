// The receives of a queue pair or a shared queue.
//
// The hardware holds the oldest `window` of them. Any more wait here, and follow as those complete.
#pragma once

#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <cstring>
#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "base/assert.hpp"
#include "base/cache_lines.hpp"
#include "base/log.hpp"
#include "device/verbs/completion_queue.hpp"
#include "device/verbs/memory.hpp"

namespace dapple::device::verbs {

using SegmentList = boost::container::small_vector<Segment, 2>;

struct HeldReceive {
  std::uint64_t cookie = 0;
  SegmentList segments;
};

struct Receive : Work {
  Receive* next_free = nullptr;
  std::uint64_t cookie = 0;
  std::uint64_t order = 0;  // from 1; zero while the slot is free
  std::uint32_t index = 0;
  SegmentList segments;  // not kept by post_plain
};

class ReceiveListener {
 public:
  // `header` is the first Port::header_size() bytes of the message, or null if there are none.
  virtual void on_receive(const Receive& receive, const ibv_wc& result,
                          const std::byte* header) noexcept = 0;
  // Follows on_receive, once the counts are up to date.
  virtual void after_receive() noexcept {}
  // Logs the driver's refusal of a post, and gives the consumer's result.
  virtual DAT_RETURN on_post_refused(int error) noexcept = 0;

 protected:
  ~ReceiveListener() = default;
};

class ReceiveQueue final : private WorkQueue {
 public:
  ReceiveQueue(const ProtectionDomain& pd, std::uint32_t window, ReceiveListener& listener);

  void attach(ibv_qp* queue_pair) { queue_pair_ = queue_pair; }
  void attach(ibv_srq* shared) { shared_ = shared; }
  // Lets ordinary messages bypass the listener, and allows post_plain.
  void deliver_plain(const QueuePairSpec& spec);

  [[nodiscard]] std::uint32_t window() const { return window_; }
  void widen(std::uint32_t window) noexcept;

  // How many have ever been given to the hardware.
  [[nodiscard]] std::uint64_t submitted() const { return submitted_; }
  [[nodiscard]] std::uint32_t in_hardware() const {
    return static_cast<std::uint32_t>(submitted_ - completed_);
  }
  [[nodiscard]] std::uint32_t held() const { return static_cast<std::uint32_t>(held_.size()); }
  [[nodiscard]] std::uint32_t posted() const { return in_hardware() + held(); }

  void add_probes(status::Probes& probes) const noexcept {
    probes.add_queue(status::Figure::receives_posted, completed_, submitted_);
  }

  [[nodiscard]] bool has_free_slot() const { return free_ != nullptr; }
  // Needs a free slot.
  DAT_RETURN post_plain(const Segment& buffer, std::uint64_t cookie) noexcept {
    take_slot(cookie);
    request_.sg_list = to_sge_list(&buffer);
    const int error = ibv_post_recv(queue_pair_, &request_, &refused_);
    if (error != 0) [[unlikely]] {
      return undo_post(error);
    }
    return DAT_SUCCESS;
  }
  DAT_RETURN post(const Segment* segments, std::uint32_t count, std::uint64_t cookie) noexcept;

  // While this is set, receives wait here until feed() asks for them.
  void hold_back(bool on) noexcept;
  // Gives the hardware more, until it has `count` or its window is full.
  void feed(std::uint64_t count) noexcept;
  [[nodiscard]] const HeldReceive* oldest_held() const {
    return held_.empty() ? nullptr : &held_.front();
  }
  void drop_oldest_held() noexcept { held_.pop_front(); }

  // Stops feeding the hardware, which is about to flush what it has.
  void freeze() noexcept;
  // Passes every receive left to `flush`, oldest first, and ignores the hardware from now on.
  void abandon(const std::function<void(std::uint64_t cookie)>& flush) noexcept;
  // Every receive not yet completed, oldest first.
  [[nodiscard]] std::vector<HeldReceive> snapshot() const;

 private:
  Receive& take_slot(std::uint64_t cookie) noexcept {
    DAPPLE_ASSERT(free_ != nullptr && free_->order == 0);
    Receive& receive = *free_;
    free_ = receive.next_free;
    receive.cookie = cookie;
    receive.order = ++submitted_;
    request_.wr_id = work_id(receive);
    return receive;
  }
  void free_slot(Receive& receive) noexcept {
    receive.order = 0;
    receive.next_free = std::exchange(free_, &receive);
  }

  [[nodiscard]] bool is_plain(const ibv_wc& result) const {
    constexpr unsigned kExtras = IBV_WC_WITH_IMM | IBV_WC_WITH_INV | kKernelInvalidateFlag;
    return (result.status | (result.wc_flags & kExtras) | slow_path_) == 0;
  }
  void complete(Work& work, const ibv_wc& result) noexcept override;
  Polled complete_into(PlainCompletion& plain, Work& work, const ibv_wc& result) noexcept override;
  void complete_slowly(Receive& receive, const ibv_wc& result) noexcept;
  // Takes back the newest receive, which the driver refused.
  DAT_RETURN undo_post(int error) noexcept;
  void add_slot();
  DAT_RETURN submit(std::span<const Segment> segments, std::uint64_t cookie);
  void refill() noexcept { feed(held_back_ ? 0 : window_); }
  void choose_path() noexcept;

  Receive* free_ = nullptr;
  std::uint64_t submitted_ = 0;
  std::uint64_t completed_ = 0;
  ibv_qp* queue_pair_ = nullptr;
  ibv_recv_wr request_{.wr_id = 0, .next = nullptr, .sg_list = nullptr, .num_sge = 1};
  ibv_recv_wr* refused_ = nullptr;
  CompletionSink* plain_sink_ = nullptr;
  DAT_HANDLE owner_ = nullptr;
  unsigned slow_path_ = 1;  // zero while an ordinary completion needs nothing but its event

  ReceiveListener& listener_;
  ibv_srq* shared_ = nullptr;
  std::uint32_t window_;
  bool held_back_ = false;
  bool needs_segment_;
  bool frozen_ = false;
  bool abandoned_ = false;
  std::deque<Receive, LineAllocator<Receive>> slots_;
  std::list<HeldReceive> held_;
  std::optional<SlotBuffer> headers_;
};

// Out of line, so that its buffer is in no post's frame.
template <typename Subject>
[[gnu::cold, gnu::noinline]] void log_refusal(int error, const Subject& subject) noexcept {
  char unknown[32];
  log(Topic::error, "the RDMA driver refused a post for ", subject, ": ",
      ::strerror_r(error, unknown, sizeof unknown));
}

// For the hardware's refusal of a post. `subject` says whose it was, for the log.
template <typename Subject>
DAT_RETURN post_failure(int error, const Subject& subject) noexcept {
  // Some drivers negate it.
  if (std::abs(error) == ENOMEM) return kQueueFull;
  log_refusal(std::abs(error), subject);
  return failure(DAT_INTERNAL_ERROR);
}
// For an exception in a post; call it from the handler.
DAT_RETURN post_exception() noexcept;

}  // namespace dapple::device::verbs
