// Hardware completion queues that cannot overrun, and sleeping on them.
//
// Every work queue reserves an entry for each request that it can hold, since a flush completes
// even unsignalled ones. A group grows its hardware queue to fit, or adds another.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/cache_lines.hpp"
#include "device/device.hpp"
#include "device/verbs/handles.hpp"
#include "device/verbs/reactor.hpp"

namespace dapple::device::verbs {

class WorkQueue;

// What a wr_id points to.
struct Work {
  WorkQueue* queue;
};

class WorkQueue {
 public:
  // It may post, but must neither poll nor call an observer: the rest of its batch is waiting.
  virtual void complete(Work& work, const ibv_wc& result) noexcept = 0;
  // The same, but a plain success may go to the caller instead of the sink.
  virtual Polled complete_into(PlainCompletion& plain, Work& work, const ibv_wc& result) noexcept;

 protected:
  ~WorkQueue() = default;
};

inline std::uint64_t work_id(Work& work) { return reinterpret_cast<std::uintptr_t>(&work); }
inline Work& work_of(std::uint64_t id) { return *reinterpret_cast<Work*>(id); }

std::uint8_t to_status(ibv_wc_status status);

class CompletionChannel;

class alignas(kCacheLine) HardwareQueue {
 public:
  HardwareQueue(CompletionChannel& channel, std::uint32_t capacity);
  HardwareQueue(const HardwareQueue&) = delete;
  HardwareQueue& operator=(const HardwareQueue&) = delete;
  ~HardwareQueue();

  [[nodiscard]] ibv_cq* get() const { return queue_.get(); }
  [[nodiscard]] std::uint32_t capacity() const { return static_cast<std::uint32_t>(queue_->cqe); }

  // Hands over every completion that is there on entry.
  void poll_cq() noexcept;
  // Hands over the oldest alone. The rest of its batch wait as if they were still in the hardware:
  // they have raised an event if the queue was armed.
  inline Polled poll_cq_into(PlainCompletion& plain) noexcept;

  // Grows the queue if need be, and if the device can.
  bool reserve(std::uint32_t count) noexcept;
  void release(std::uint32_t count) noexcept { reserved_ -= count; }

 private:
  friend class CompletionChannel;

  static constexpr int kBatch = 16;

  [[gnu::noinline]] Polled refill_into(PlainCompletion& plain) noexcept;
  void hand_over_batch() noexcept;

  std::array<ibv_wc, kBatch> batch_;
  const ibv_wc* next_ = nullptr;
  int waiting_ = 0;  // of the batch, from next_ on
  Owned<ibv_cq> queue_;
  CompletionChannel& channel_;
  std::uint32_t reserved_ = 0;
  bool armed_ = true;
};

// Room in one hardware queue.
class Reservation {
 public:
  // Takes over room that the caller has reserved.
  Reservation(HardwareQueue& queue, std::uint32_t count) : queue_(queue), count_(count) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { queue_.release(count_); }

  [[nodiscard]] HardwareQueue& queue() const { return queue_; }
  bool grow_to(std::uint32_t count) noexcept;

 private:
  HardwareQueue& queue_;
  std::uint32_t count_;
};

// A worker's data descriptor, and every hardware queue that reports to it.
class CompletionChannel {
 public:
  CompletionChannel(ibv_context& context, std::uint32_t largest_queue, bool may_resize);

  [[nodiscard]] int descriptor() const { return channel_->fd; }
  [[nodiscard]] std::uint32_t largest_queue() const { return largest_queue_; }

  // An armed queue announces its next completion, so these two pass over those that still are.
  void arm() noexcept;
  void service() noexcept;

  void poll_all_cqs() noexcept;

 private:
  friend class HardwareQueue;

  Owned<ibv_comp_channel> channel_;
  std::uint32_t largest_queue_;
  bool may_resize_;
  std::vector<HardwareQueue*> queues_;
  std::vector<HardwareQueue*> unarmed_;  // has the capacity for all of them
};

// Makes completions with no hardware queue.
class CompletionSource {
 public:
  virtual void poll() noexcept = 0;
  // Nobody is about to poll, so the worker's thread has to watch.
  virtual void rest() noexcept = 0;

 protected:
  ~CompletionSource() = default;
};

class CompletionGroup final : public CompletionQueue {
 public:
  CompletionGroup(CompletionChannel& channel, Reactor& reactor, CompletionSink& sink)
      : channel_(channel), reactor_(reactor), sink_(sink) {}

  void poll() noexcept override;
  Polled poll_one(PlainCompletion& plain) noexcept override;

  [[nodiscard]] CompletionSink& sink() const { return sink_; }
  // The count is at most the channel's largest_queue.
  std::shared_ptr<Reservation> reserve(std::uint32_t count);
  // Polls read the source too, until there has been a detach for each attach. There is only one.
  void attach(CompletionSource& source) noexcept;
  void detach_source() noexcept;

 private:
  HardwareQueue& make_room(std::uint32_t count);
  void choose_path() noexcept;

  std::vector<std::unique_ptr<HardwareQueue>> queues_;
  HardwareQueue* sole_queue_ = nullptr;  // while there is just one, and no source
  CompletionChannel& channel_;
  Reactor& reactor_;
  CompletionSink& sink_;
  CompletionSource* source_ = nullptr;
  std::uint32_t source_users_ = 0;
};

}  // namespace dapple::device::verbs
