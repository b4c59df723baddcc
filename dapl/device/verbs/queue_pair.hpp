// What queue pairs on every kind of RDMA device have in common: their receives, and their end.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include "device/verbs/receive_queue.hpp"
#include "device/verbs/shared_queue.hpp"

namespace dapple::device::verbs {

// What a queue of requests needs of its queue pair.
class RequestHost {
 public:
  [[nodiscard]] virtual ibv_qp* hardware() const = 0;
  [[nodiscard]] virtual std::uint32_t inline_limit() const = 0;
  virtual void poll_send_cq() noexcept = 0;
  virtual void on_work_failed() noexcept = 0;
  virtual DAT_RETURN on_post_refused(int error) noexcept = 0;
  // Keeps the first cause of the queue pair's end, for the log.
  virtual void note_cause(const char* subject, ibv_wc_status status) noexcept = 0;
  // These ask for the queue pair's task to run.
  virtual void attend_soon() noexcept = 0;
  virtual void attend_later() noexcept = 0;
  // Work is moving, so `later` should be soon.
  virtual void note_progress() noexcept = 0;

 protected:
  ~RequestHost() = default;
};

class QueuePairBase : public QueuePair,
                      protected RequestHost,
                      protected ReceiveListener,
                      protected EventTarget,
                      protected Task {
 public:
  QueuePairBase(const QueuePairBase&) = delete;
  QueuePairBase& operator=(const QueuePairBase&) = delete;

  [[nodiscard]] std::uint8_t read_depth_limit() const override { return read_depth_out_; }
  std::unique_ptr<cm::AddressHandle> create_address_handle(const cm::QpInfo& /*remote*/,
                                                           const Address& /*address*/) override {
    throw Error(failure(DAT_MODEL_NOT_SUPPORTED), "a connected queue pair has no address handles");
  }
  DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                          std::uint64_t cookie) noexcept override;
  [[nodiscard]] std::uint32_t pending_receives() noexcept override;
  [[nodiscard]] LinkReport link() const noexcept override;
  void add_probes(status::Probes& probes) const noexcept override;

 protected:
  // The hardware's send queue gets `request_slots`.
  QueuePairBase(ProtectionDomain& pd, const QueuePairSpec& spec, std::uint32_t request_slots);

  [[nodiscard]] ibv_qp* hardware() const final { return hardware_.get(); }
  [[nodiscard]] std::uint32_t inline_limit() const final { return inline_limit_; }
  void poll_send_cq() noexcept final { request_room_->queue().poll_cq(); }
  void on_work_failed() noexcept final;
  DAT_RETURN on_post_refused(int error) noexcept final;
  void note_cause(const char* subject, ibv_wc_status status) noexcept final;
  void attend_soon() noexcept final { worker_.reactor().soon(*this); }
  void attend_later() noexcept final { worker_.reactor().later(*this); }
  void note_progress() noexcept final { worker_.reactor().note_progress(); }
  void on_async_event(ibv_event_type event) noexcept override;

  [[nodiscard]] cm::QpInfo basic_info() const;
  // Gives an errno. Every change of state but a recovery goes through it.
  virtual int try_modify(ibv_qp_attr& change, int mask) noexcept;
  void modify(ibv_qp_attr& change, int mask, std::string_view action);
  void initialise_for_iwarp();
  void poll_cq() noexcept;
  // Fills in the rest of a receive's completion, and queues it.
  void report_receive(Completion completion) noexcept;
  [[nodiscard]] std::uint8_t receive_status(ibv_wc_status status) const;

  // Both are kept as pointers.
  void keep_first_cause(const char* subject, const char* cause) noexcept;
  // Logs the cause, and tells the observer. The queue pair has been shut down.
  void report_break() noexcept;

  // How long the hardware may take over a flush.
  [[nodiscard]] std::chrono::milliseconds flush_limit() const;
  // The steps of shut_down, in order. The middle one is true once the hardware has flushed.
  void enter_error_state() noexcept;
  virtual bool receives_flushed() noexcept;
  void flush_remaining_receives() noexcept;

  // The derived destructor calls this, while it can still take completions.
  void destroy_hardware() noexcept;

  ReceiveQueue receives_;
  ProtectionDomain& pd_;
  Port& port_;
  VerbsWorker& worker_;
  QueuePairObserver& observer_;
  SharedReceiveQueue* shared_;
  Address remote_address_;  // from RTR on, for RC
  cm::QpType type_;
  std::uint8_t read_depth_in_;
  std::uint8_t read_depth_out_;
  bool initialised_ = false;
  bool could_receive_ = false;  // it has reached RTR
  bool failed_ = false;
  bool faulted_ = false;  // an asynchronous event has said so
  bool down_ = false;
  bool last_receive_seen_ = false;

 private:
  [[nodiscard]] bool is_in_error_state() const noexcept;
  [[nodiscard]] bool awaits_last_wqe() const noexcept;

  DAT_HANDLE owner_;
  const char* failed_subject_ = "work";
  const char* cause_ = nullptr;
  CompletionSink& receive_sink_;
  std::uint32_t max_receives_;
  std::uint32_t inline_limit_ = 0;
  std::shared_ptr<Reservation> request_room_;
  std::shared_ptr<Reservation> receive_room_;
  Owned<ibv_qp> hardware_;
};

}  // namespace dapple::device::verbs
