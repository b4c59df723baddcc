// XRC domains and their queues. rc/link_xrc.cpp has what a connection does with them.
#pragma once

#include <unordered_map>

#include "device/soft/context.hpp"
#include "device/soft/receive_queue.hpp"

namespace dapple::device::soft {

class SoftXrcDomain;

class XrcQueue final : public ReceiveQueue {
 public:
  XrcQueue(SoftXrcDomain& domain, const KeyTable& keys, CompletionSink& sink, std::uint32_t depth,
           std::uint32_t max_segments, SharedQueueObserver& observer);
  XrcQueue(const XrcQueue&) = delete;
  XrcQueue& operator=(const XrcQueue&) = delete;
  ~XrcQueue() override;

  [[nodiscard]] std::uint32_t number() const noexcept override { return number_; }
  [[nodiscard]] CompletionSink& sink() const { return sink_; }

 private:
  SoftXrcDomain& domain_;
  CompletionSink& sink_;
  std::uint32_t number_;
};

// A connection into a domain, which may be holding on to any of its queues.
class XrcUser : public boost::intrusive::list_base_hook<AutoHook, boost::intrusive::tag<XrcUser>> {
 public:
  // The queue can no longer be found, and is gone once this returns.
  virtual void on_queue_freed(const XrcQueue& queue) noexcept = 0;

 protected:
  ~XrcUser() = default;
};

class SoftXrcDomain final : public XrcDomain {
 public:
  using ContextOf = Context& (*)(Worker& worker);

  SoftXrcDomain(DeviceState& device, ContextOf context_of)
      : device_(device), context_of_(context_of) {}

  std::unique_ptr<SharedQueue> create_queue(Worker& worker, CompletionQueue& completions,
                                            std::uint32_t depth, std::uint32_t max_segments,
                                            SharedQueueObserver& observer) override;

  [[nodiscard]] XrcQueue* find(std::uint32_t number) const {
    const auto found = queues_.find(number);
    return found == queues_.end() ? nullptr : found->second;
  }
  void add_user(XrcUser& user) { users_.push_back(user); }

 private:
  friend class XrcQueue;

  std::uint32_t add(XrcQueue& queue);
  void remove(const XrcQueue& queue) noexcept;

  DeviceState& device_;
  ContextOf context_of_;
  std::unordered_map<std::uint32_t, XrcQueue*> queues_;
  boost::intrusive::list<XrcUser, boost::intrusive::base_hook<XrcUser::list_base_hook>,
                         boost::intrusive::constant_time_size<false>>
      users_;
};

}  // namespace dapple::device::soft
