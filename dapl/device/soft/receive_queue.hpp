// Posted receives: a queue pair's own, or shared among many.
//
// Links that find none wait in line. Each new receive is offered to the first, which reserves it
// and so leaves the line: no other link can take it meanwhile, and all take turns.
#pragma once

#include <algorithm>
#include <optional>

#include "device/soft/key_table.hpp"
#include "device/soft/slots.hpp"

namespace dapple::device::soft {

struct Receive {
  std::uint64_t cookie;
  std::uint64_t capacity;
  std::uint32_t segment_count;
  std::uint32_t checked_at;  // KeyTable::revocations() when its keys were last known good
};

// A link whose peer has a message for which there was no receive.
class ReceiveWaiter : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  // It may reserve what is available.
  virtual void on_receive_posted() noexcept = 0;

 protected:
  ~ReceiveWaiter() = default;
};

// A link that follows the posts to its own queue, for a peer that fills the receives itself.
class ReceiveListener {
 public:
  virtual void on_posted() noexcept = 0;
  // For a post that finds the queue full. True if a receive has now left it.
  virtual bool free_a_slot() noexcept = 0;

 protected:
  ~ReceiveListener() = default;
};

class ReceiveQueue : public SharedQueue {
 public:
  ReceiveQueue(const KeyTable& keys, std::uint32_t depth, std::uint32_t max_segments,
               SharedQueueObserver* observer = nullptr)
      : keys_(keys),
        slots_(depth, max_segments),
        depth_(depth),
        quick_depth_(depth),
        max_segments_(max_segments),
        observer_(observer) {}

  DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                          std::uint64_t cookie) noexcept final {
    if (count != 1 || posted() >= quick_depth_ || !waiters_.empty()) [[unlikely]] {
      return post_slowly(segments, count, cookie);
    }
    Receive& receive = slots_[tail_++];
    receive = {cookie, segments->segment_length, 1, keys_.revocations()};
    *segments_after(receive) = *segments;
    return DAT_SUCCESS;
  }
  [[nodiscard]] std::uint32_t posted() const noexcept final { return tail_ - head_ + on_loan_; }
  void resize(std::uint32_t depth) override;
  void set_low_watermark(std::uint32_t count) override;

  void add_probes(status::Probes& probes) const noexcept {
    probes.add_queue(status::Figure::receives_posted, head_, tail_);
  }
  void set_listener(ReceiveListener* listener) noexcept {
    listener_ = listener;
    quick_depth_ = listener != nullptr ? 0 : depth_;
  }
  [[nodiscard]] bool empty() const { return head_ == tail_; }
  [[nodiscard]] bool full() const { return posted() >= depth_; }
  // Receives that nobody has reserved. Datagrams cannot wait, so they take reserved ones too.
  [[nodiscard]] std::uint32_t available() const {
    return std::max(tail_ - head_, reserved_) - reserved_;
  }
  void reserve(std::uint32_t count) noexcept { reserved_ += count; }
  // For a reserved receive that is about to be popped.
  void redeem() noexcept { --reserved_; }
  void release(std::uint32_t count) noexcept {
    reserved_ -= count;
    tell_waiters();
  }
  // Whether links have lately had to compete. Each should then take only a little at a time.
  [[nodiscard]] bool crowded() const { return crowded_until_ - head_ - 1 < crowded_span(); }
  // The most that one link may reserve at a time, if it has so far taken `own`.
  [[nodiscard]] std::uint32_t share(std::uint32_t own = 0) const {
    return crowded() ? (available() + own + 3) / 4 : available() + own;
  }
  [[nodiscard]] const Receive& front() const { return slots_[head_]; }
  // The receive that is `index` behind the front, or null.
  [[nodiscard]] const Receive* peek(std::uint32_t index) const {
    return index < tail_ - head_ ? &slots_[head_ + index] : nullptr;
  }
  // Whether all of a receive's memory is still registered: regions may be freed under it.
  [[nodiscard, gnu::always_inline]] bool usable(const Receive& receive) const {
    return receive.checked_at == keys_.revocations() ||
           keys_.all_registered(segments_after(receive), receive.segment_count);
  }
  void pop() noexcept {
    ++head_;
    if (tail_ - head_ < low_watermark_) [[unlikely]] {
      report_low();
    }
  }
  // A receive that is being filled has left the queue, but still counts as posted.
  void lend() noexcept { ++on_loan_; }
  void end_loan() noexcept { --on_loan_; }

  void wait(ReceiveWaiter& waiter) {
    if (waiter.is_linked()) return;
    if (!waiters_.empty() || reserved_ != 0) crowded_until_ = head_ + crowded_span();
    waiters_.push_back(waiter);
  }

 private:
  [[gnu::noinline]] DAT_RETURN post_slowly(const Segment* segments, std::uint32_t count,
                                           std::uint64_t cookie) noexcept;
  void tell_waiters() noexcept;
  [[nodiscard]] std::uint32_t crowded_span() const { return 2 * depth_; }
  [[gnu::cold]] void report_low() noexcept;

  const KeyTable& keys_;
  Slots<Receive> slots_;
  std::uint32_t head_ = 0;
  std::uint32_t tail_ = 0;
  std::uint32_t reserved_ = 0;
  std::uint32_t crowded_until_ = 0;  // a value of head_
  std::uint32_t on_loan_ = 0;
  std::uint32_t low_watermark_ = 0;
  std::uint32_t depth_;
  std::uint32_t quick_depth_;  // 0 with a listener, so that no other post has to look for one
  std::uint32_t max_segments_;
  SharedQueueObserver* observer_;
  AutoList<ReceiveWaiter> waiters_;
  ReceiveListener* listener_ = nullptr;
};

// One queue pair's source of receives, and where their completions go.
class Receiver {
 public:
  Receiver(const KeyTable& keys, const QueuePairSpec& spec, CompletionSink& sink);

  [[nodiscard]] ReceiveQueue& queue() const { return *queue_; }
  [[nodiscard]] bool shares() const { return (flags_ & Completion::kShared) != 0; }

  // On XRC the source changes from send to send. Without one, queue() is for ever empty.
  void select(ReceiveQueue& queue, CompletionSink& sink) {
    queue_ = &queue;
    sink_ = &sink;
  }
  void deselect() { queue_ = &*own_; }
  [[nodiscard]] bool has_queue() const { return !shares() || !own_ || queue_ != &*own_; }

  // Starts a completion, which the caller may add to before commit().
  [[gnu::always_inline]] Completion& prepare(std::uint64_t cookie, Opcode opcode,
                                             DAT_DTO_COMPLETION_STATUS status,
                                             std::uint32_t length) const noexcept {
    Completion& completion = sink_->next();
    completion.owner = owner_;
    completion.cookie = cookie;
    completion.length = length;
    completion.value = 0;
    completion.opcode = opcode;
    completion.status = static_cast<std::uint8_t>(status);
    completion.flags = flags_;
    return completion;
  }
  void commit() const noexcept { sink_->commit(); }

  [[gnu::cold]] void fail(std::uint64_t cookie, DAT_DTO_COMPLETION_STATUS status) const noexcept;
  // A shared queue's receives stay for the other queue pairs.
  void flush() noexcept;

 private:
  std::optional<ReceiveQueue> own_;
  ReceiveQueue* queue_;
  CompletionSink* sink_;
  DAT_HANDLE owner_;
  std::uint8_t flags_;
};

}  // namespace dapple::device::soft
