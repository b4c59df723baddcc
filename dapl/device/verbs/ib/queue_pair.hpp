// A queue pair on InfiniBand or RoCE, which the connection manager takes through its states.
#pragma once

#include <chrono>
#include <optional>

#include "device/verbs/ib/send_queue.hpp"
#include "device/verbs/queue_pair.hpp"

namespace dapple::device::verbs {

class IbQueuePair : public QueuePairBase {
 public:
  IbQueuePair(ProtectionDomain& pd, const QueuePairSpec& spec);
  ~IbQueuePair() override { destroy(); }

  [[nodiscard]] cm::QpInfo info() const override;
  void to_init() override;
  void to_rtr(const cm::Path& path) override;
  void to_rts(const cm::Path& path) override;
  void on_established() noexcept override { sends_.resume(); }

  DAT_RETURN post(const Request& request) noexcept override { return sends_.post(request); }
  DAT_RETURN post_bind(const Bind& bind, std::uint32_t& key) noexcept override {
    return sends_.post_bind(bind, key);
  }

  void report_failure() noexcept override;
  [[nodiscard]] bool await_last_acks() noexcept override;
  void drain() noexcept override;
  void shut_down() noexcept override;
  [[nodiscard]] std::uint32_t pending_requests() noexcept override;
  void add_probes(status::Probes& probes) const noexcept override;

 protected:
  // The destructor's work, for a derived class that has to see the last completions.
  void destroy() noexcept;

  SendQueue sends_;

 private:
  void on_receive(const Receive& receive, const ibv_wc& result,
                  const std::byte* header) noexcept override;
  void attend() noexcept override;
  // Sees a receive's completion before the consumer does.
  virtual void annotate(Completion& /*completion*/, const Receive& /*receive*/,
                        const ibv_wc& /*result*/) noexcept {}
  // After work has failed. True if the queue pair can go on.
  virtual bool recover() noexcept { return false; }

  std::optional<Route> answer_;  // of an acceptor
  std::optional<std::chrono::steady_clock::time_point> last_acks_due_;
  bool draining_ = false;
};

// RC adds the fast posts.
class IbRcQueuePair : public IbQueuePair {
 public:
  using IbQueuePair::IbQueuePair;

  DAT_RETURN post_send_fast(std::uint32_t length, const Segment& source, std::uint64_t cookie,
                            std::uint32_t flags) noexcept override;
  DAT_RETURN post_receive_fast(std::uint32_t length, const Segment& buffer,
                               std::uint64_t cookie) noexcept override;
};

// For a driver that must not be given an empty segment. Others do not pay for the check.
class CheckedRcQueuePair : public IbRcQueuePair {
 public:
  using IbRcQueuePair::IbRcQueuePair;

  DAT_RETURN post_receive_fast(std::uint32_t length, const Segment& buffer,
                               std::uint64_t cookie) noexcept override {
    if (length == 0) return post_receive(&buffer, 1, cookie);
    return IbRcQueuePair::post_receive_fast(length, buffer, cookie);
  }
};

}  // namespace dapple::device::verbs
