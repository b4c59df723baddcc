// A queue pair on iWARP that adds nothing to the wire, for peers on libdaplofa. The rdma_cm manager
// connects it, and reports when the peer closes.
#pragma once

#include <chrono>

#include "cm/rdma/queue_pair.hpp"
#include "device/verbs/iwarp/plain_requests.hpp"

namespace dapple::device::verbs {

class PlainIwarpQueuePair final : public QueuePairBase, private cm::RdmaQueuePair {
 public:
  PlainIwarpQueuePair(ProtectionDomain& pd, const QueuePairSpec& spec);
  ~PlainIwarpQueuePair() override;

  [[nodiscard]] cm::QpInfo info() const override { return basic_info(); }
  [[nodiscard]] cm::RdmaQueuePair* for_rdma_cm() noexcept override { return this; }
  void to_init() override;
  void to_rtr(const cm::Path& /*path*/) override {}
  void to_rts(const cm::Path& path) override;

  DAT_RETURN post(const Request& request) noexcept override;
  DAT_RETURN post_bind(const Bind& /*bind*/, std::uint32_t& /*key*/) noexcept override {
    return failure(DAT_MODEL_NOT_SUPPORTED);
  }

  void report_failure() noexcept override;
  void drain() noexcept override;
  [[nodiscard]] bool ready_to_destroy() noexcept override {
    return !abandoned_id_ || abandoned_id_->is_destroyed();
  }
  void shut_down() noexcept override;
  [[nodiscard]] std::uint32_t pending_requests() noexcept override;
  void add_probes(status::Probes& probes) const noexcept override;

 private:
  using Clock = std::chrono::steady_clock;

  // How the queue pair gets round Quirks::mishandles_early_data.
  enum class Opening : std::uint8_t {
    done,
    waiting,  // an acceptor holds its requests until the peer has sent, or for a moment
    nudging,  // a requester follows its first requests with more data, until the peer has sent
  };

  [[nodiscard]] bool has_shared_queue() const noexcept override { return shared_ != nullptr; }
  void outlive(std::unique_ptr<cm::AbandonedId> id) noexcept override {
    abandoned_id_ = std::move(id);
  }
  void on_receive(const Receive& receive, const ibv_wc& result,
                  const std::byte* header) noexcept override;
  void attend() noexcept override;
  bool break_if_faulty() noexcept;
  void open_step() noexcept;
  void end_opening() noexcept;

  PlainRequestQueue requests_;
  std::unique_ptr<cm::AbandonedId> abandoned_id_;
  Clock::time_point established_at_;
  Clock::duration next_step_{};  // counted from established_at_
  Opening opening_ = Opening::done;
  std::uint8_t reads_at_once_ = 0;
  bool receive_failed_ = false;  // other than by a flush
  bool draining_ = false;
};

}  // namespace dapple::device::verbs
