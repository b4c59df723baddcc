// A shared receive queue, with resizing and a low watermark on every device.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>

#include "device/verbs/receive_queue.hpp"

namespace dapple::device::verbs {

class SharedReceiveQueue : public SharedQueue,
                           private ReceiveListener,
                           private EventTarget,
                           protected Task {
 public:
  // A queue of an XRC domain also has completions of its own.
  SharedReceiveQueue(ProtectionDomain& pd, VerbsWorker& worker, std::uint32_t depth,
                     std::uint32_t max_segments, SharedQueueObserver& observer,
                     ibv_xrcd* xrcd = nullptr, CompletionGroup* completions = nullptr);

  DAT_RETURN post_receive(const Segment* segments, std::uint32_t count,
                          std::uint64_t cookie) noexcept override;
  [[nodiscard]] std::uint32_t posted() const noexcept override;
  void resize(std::uint32_t depth) override;
  void set_low_watermark(std::uint32_t count) override;

  void add_probes(status::Probes& probes) const noexcept {
    probes.add(status::Figure::receives_posted, last_count_);
  }
  [[nodiscard]] ibv_srq* get() const { return hardware_.get(); }
  void poll_cq() const noexcept;
  // Room for all of this queue's receives, which its users on one group share.
  std::shared_ptr<Reservation> reserve(CompletionGroup& group);
  void attach(std::uint32_t queue_pair, ReceiveListener& user);
  // Call it once the queue pair is destroyed and its completions are taken. `may_hold_receive` says
  // that the driver may have taken a receive for it, and not given it back.
  void detach(std::uint32_t queue_pair, bool may_hold_receive) noexcept;

  // For UD queue pairs that the adapter has no part in. They cannot use a receive that it holds, so
  // while there are any, it gets only those that are fed to it.
  void attach_datagrams();
  void detach_datagrams() noexcept;
  [[nodiscard]] const HeldReceive* oldest_held() const { return receives_->oldest_held(); }
  void spend_oldest_held() noexcept;

 protected:
  [[nodiscard]] Port& port() const { return pd_.port(); }
  [[nodiscard]] Reactor& reactor() const { return reactor_; }
  [[nodiscard]] std::uint32_t in_hardware() const { return receives_->in_hardware(); }
  [[nodiscard]] bool holds_back() const { return datagram_users_ != 0; }
  void feed(std::uint64_t count) noexcept { receives_->feed(count); }
  // Follows every post and every completion.
  virtual void on_count_changed() noexcept {}
  void attend() noexcept override;
  // For a queue that goes while connections use it. What has not completed by now never will.
  void destroy_hardware() noexcept;

 private:
  void on_receive(const Receive& receive, const ibv_wc& result,
                  const std::byte* header) noexcept override;
  void after_receive() noexcept override;
  DAT_RETURN on_post_refused(int error) noexcept override {
    return post_failure(error, "a shared receive queue");
  }
  void on_async_event(ibv_event_type event) noexcept override;

  [[nodiscard]] std::uint32_t window_for(std::uint32_t depth) const;
  void rebuild(std::uint32_t window);
  Owned<ibv_srq> create_hardware(ibv_srq_init_attr& request);
  void try_to_widen(std::uint32_t window);
  void arm() noexcept;

  ProtectionDomain& pd_;
  Reactor& reactor_;
  SharedQueueObserver& observer_;
  std::uint32_t depth_;
  std::uint32_t max_segments_;
  ibv_xrcd* xrcd_;
  CompletionGroup* xrc_completions_;
  std::shared_ptr<Reservation> xrc_room_;
  std::unique_ptr<ReceiveQueue> receives_;
  Owned<ibv_srq> hardware_;
  std::map<const CompletionGroup*, std::weak_ptr<Reservation>> reservations_;
  std::unordered_map<std::uint32_t, ReceiveListener*> users_;
  std::uint32_t last_count_ = 0;  // for a probe, since a rebuild moves receives_
  std::uint32_t datagram_users_ = 0;
  std::uint32_t watermark_ = 0;
  std::uint32_t armed_limit_ = 0;
  std::chrono::steady_clock::time_point poll_until_;
  bool limit_is_watermark_ = false;
  bool fell_below_ = false;
  bool needs_rebuild_ = false;
};

}  // namespace dapple::device::verbs
