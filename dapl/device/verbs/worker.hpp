// One progress domain's share of a port: its completion channel, timers and events.
#pragma once

#include <boost/intrusive/list_hook.hpp>

#include "base/cache_lines.hpp"
#include "device/device.hpp"
#include "device/verbs/completion_queue.hpp"
#include "device/verbs/mailbox.hpp"

namespace dapple::device::verbs {

class IbSenders;
class Port;

class alignas(kCacheLine) VerbsWorker
    : public Worker,
      public boost::intrusive::list_base_hook<
          boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  VerbsWorker(Port& port, WorkerLock& lock);

  [[nodiscard]] WorkerLock& lock() const { return lock_; }
  [[nodiscard]] Reactor& reactor() { return reactor_; }
  [[nodiscard]] CompletionChannel& channel() { return channel_; }
  [[nodiscard]] Mailbox& mailbox() { return mailbox_; }
  // Those that its UD queue pairs have heard from, on InfiniBand and RoCE.
  [[nodiscard]] std::weak_ptr<IbSenders>& senders() { return senders_; }
  void set_source(CompletionSource* source) noexcept { source_ = source; }
  // Passes the device's waiting events to this worker's targets. It calls no observer.
  void read_events() noexcept;

  std::unique_ptr<CompletionQueue> create_completion_queue(CompletionSink& sink) override;
  void poll() noexcept override;
  [[nodiscard]] int control_descriptor() const override { return reactor_.descriptor(); }
  void service_control() noexcept override { reactor_.service(); }
  [[nodiscard]] int data_descriptor() const override;
  bool arm() noexcept override;
  Served service() noexcept override;

 private:
  Port& port_;
  WorkerLock& lock_;
  Reactor reactor_;
  CompletionChannel channel_;
  Mailbox mailbox_{reactor_};
  std::weak_ptr<IbSenders> senders_;
  CompletionSource* source_ = nullptr;
};

}  // namespace dapple::device::verbs
