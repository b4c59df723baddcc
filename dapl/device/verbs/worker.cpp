#include "device/verbs/worker.hpp"

#include "device/verbs/port.hpp"

namespace dapple::device::verbs {

VerbsWorker::VerbsWorker(Port& port, WorkerLock& lock)
    : port_(port),
      lock_(lock),
      channel_(port.context(), static_cast<std::uint32_t>(port.limits().max_cqe),
               !port.quirks().frees_cq_on_failed_resize) {
  port.add_worker(*this);
}

void VerbsWorker::read_events() noexcept {
  port_.read_events();
  mailbox_.deliver();
}

std::unique_ptr<CompletionQueue> VerbsWorker::create_completion_queue(CompletionSink& sink) {
  return std::make_unique<CompletionGroup>(channel_, reactor_, sink);
}

void VerbsWorker::poll() noexcept {
  channel_.poll_all_cqs();
  if (source_ != nullptr) source_->poll();
  reactor_.run_due();
}

// That of a removed device is ready for ever, and its waiters would spin. poll ignores -1.
int VerbsWorker::data_descriptor() const { return port_.is_dead() ? -1 : channel_.descriptor(); }

bool VerbsWorker::arm() noexcept {
  channel_.arm();
  if (source_ != nullptr) source_->rest();
  reactor_.run_due();
  return true;
}

Served VerbsWorker::service() noexcept {
  channel_.service();
  reactor_.run_due();
  return Served::ordinary;
}

}  // namespace dapple::device::verbs
