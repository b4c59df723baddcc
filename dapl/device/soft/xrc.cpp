#include "device/soft/xrc.hpp"

namespace dapple::device::soft {

XrcQueue::XrcQueue(SoftXrcDomain& domain, const KeyTable& keys, CompletionSink& sink,
                   std::uint32_t depth, std::uint32_t max_segments, SharedQueueObserver& observer)
    : ReceiveQueue(keys, depth, max_segments, &observer),
      domain_(domain),
      sink_(sink),
      number_(domain.add(*this)) {}

XrcQueue::~XrcQueue() { domain_.remove(*this); }

std::unique_ptr<SharedQueue> SoftXrcDomain::create_queue(Worker& worker,
                                                         CompletionQueue& completions,
                                                         std::uint32_t depth,
                                                         std::uint32_t max_segments,
                                                         SharedQueueObserver& observer) {
  return std::make_unique<XrcQueue>(*this, context_of_(worker).keys,
                                    SoftCompletionQueue::sink_of(&completions), depth, max_segments,
                                    observer);
}

// The adapter gives numbers out in a circle, so a stale one, or another domain's, finds nothing.
std::uint32_t SoftXrcDomain::add(XrcQueue& queue) {
  constexpr std::uint32_t kLargest = 0xfffffe;
  std::unordered_set<std::uint32_t>& taken = device_.xrc_numbers;
  if (taken.size() == kLargest) {
    throw Error(failure(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_SRQ),
                "the adapter's XRC queue numbers are all in use; free some SRQs");
  }
  std::uint32_t& number = device_.last_xrc_number;
  do {
    number = number % kLargest + 1;
  } while (!taken.insert(number).second);
  queues_.emplace(number, &queue);
  return number;
}

void SoftXrcDomain::remove(const XrcQueue& queue) noexcept {
  queues_.erase(queue.number());
  device_.xrc_numbers.erase(queue.number());
  for (XrcUser& user : users_) user.on_queue_freed(queue);
}

}  // namespace dapple::device::soft
