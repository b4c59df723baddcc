// A port's membership of an InfiniBand multicast group, which only the subnet manager can grant.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "device/verbs/cm_handles.hpp"
#include "device/verbs/port.hpp"

namespace dapple::device::verbs {

// It is under the control lock. The subnet manager forgets its groups when it restarts, and a port
// loses them when it goes down, so this joins again for as long as it lives.
class SubnetGroup final : private Readable, private Task {
 public:
  using Rejoined = std::function<void(const ibv_ah_attr& path)>;

  // Waits for the answer. `on_rejoined` may throw, and gets the path after each later join.
  SubnetGroup(Port& port, const Address& group, Rejoined on_rejoined);
  SubnetGroup(const SubnetGroup&) = delete;
  SubnetGroup& operator=(const SubnetGroup&) = delete;
  ~SubnetGroup();

  [[nodiscard]] const ibv_ah_attr& path() const { return path_; }

 private:
  using Clock = std::chrono::steady_clock;

  void on_readable() noexcept override;
  void attend() noexcept override;

  [[nodiscard]] CmOwned<rdma_cm_id> bind_to_port() const;
  // These two give 0 or an errno. The second is empty if no answer has come.
  int request() noexcept;
  std::optional<int> take_answer() noexcept;
  void withdraw() noexcept;
  void retry_later(int error) noexcept;

  Port& port_;
  Address group_;
  Rejoined on_rejoined_;
  CmOwned<rdma_event_channel> channel_;
  CmOwned<rdma_cm_id> id_;
  ibv_ah_attr path_{};
  bool requested_ = false;
  bool lost_ = false;
  Clock::time_point next_request_;
};

}  // namespace dapple::device::verbs
