#include "device/verbs/xrc/domain.hpp"

#include "device/verbs/xrc/calls.hpp"
#include "device/verbs/xrc/queue_pair.hpp"

namespace dapple::device::verbs {

VerbsXrcDomain::VerbsXrcDomain(ProtectionDomain& pd)
    : pd_(pd),
      xrcd_(own(open_private_xrcd(pd.port().context()), "opening an XRC domain")),
      unused_cq_(own(ibv_create_cq(&pd.port().context(), 1, nullptr, nullptr, 0),
                     "creating a completion queue", DAT_RESOURCE_TEVD)),
      rdma_srq_(create_xrc_srq(pd.get(), *xrcd_, *unused_cq_,
                               {nullptr, {.max_wr = 1, .max_sge = 1, .srq_limit = 0}})),
      rdma_srq_number_(number_of(*rdma_srq_)) {}

std::unique_ptr<SharedQueue> VerbsXrcDomain::create_queue(Worker& worker,
                                                          CompletionQueue& completions,
                                                          std::uint32_t depth,
                                                          std::uint32_t max_segments,
                                                          SharedQueueObserver& observer) {
  return std::make_unique<XrcSharedQueue>(*this, static_cast<VerbsWorker&>(worker),
                                          static_cast<CompletionGroup&>(completions), depth,
                                          max_segments, observer);
}

void VerbsXrcDomain::poll_cq() const noexcept {
  for (const XrcSharedQueue* queue : queues_) queue->poll_cq();
}

XrcSharedQueue::XrcSharedQueue(VerbsXrcDomain& domain, VerbsWorker& worker,
                               CompletionGroup& completions, std::uint32_t depth,
                               std::uint32_t max_segments, SharedQueueObserver& observer)
    : SharedReceiveQueue(domain.pd_, worker, depth, max_segments, observer, &domain.get(),
                         &completions),
      domain_(domain),
      sink_(completions.sink()),
      number_(number_of(*get())) {
  domain.queues_.push_back(this);
}

XrcSharedQueue::~XrcSharedQueue() {
  destroy_hardware();
  std::erase(domain_.queues_, this);
}

void XrcSharedQueue::on_receive(const Receive& receive, const ibv_wc& result,
                                const std::byte* /*header*/) noexcept {
  const auto user = domain_.users_.find(result.qp_num);
  if (user == domain_.users_.end()) return;
  Completion completion = user->second->note_receive(result);
  completion.cookie = receive.cookie;
  completion.queue_number = number_;
  sink_.next() = completion;
  sink_.commit();
}

}  // namespace dapple::device::verbs
