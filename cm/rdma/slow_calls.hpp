// The calls of rdma_cm that wait for the peer on iWARP. Each runs on a thread, under no lock.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/doorbell.hpp"
#include "base/thread.hpp"
#include "cm/rdma/handles.hpp"

namespace dapple::cm {

// Soft-iWARP's rdma_connect waits for TCP to connect. The destructor waits for it in turn.
class ConnectCall {
 public:
  // The private data is copied. `returned` rings once there is a result.
  ConnectCall(rdma_cm_id& id, const rdma_conn_param& request, const Doorbell& returned)
      : private_data_(static_cast<const char*>(request.private_data),
                      static_cast<const char*>(request.private_data) + request.private_data_len),
        thread_("dapple-connect", [this, &id, copy = request, &returned]() mutable {
          copy.private_data = private_data_.data();
          result_ = rdma_connect(&id, &copy) == 0 ? 0 : errno;
          returned.ring();
        }) {}

  // Zero or an errno, once the call has returned.
  [[nodiscard]] std::optional<int> result() const {
    const int result = result_;
    return result == kNoResult ? std::nullopt : std::optional(result);
  }

 private:
  static constexpr int kNoResult = -1;

  std::vector<char> private_data_;
  std::atomic<int> result_{kNoResult};
  Thread thread_;
};

// iWARP cannot withdraw a request. Until the peer answers, or MPA gives up, the kernel holds the
// queue pair and rdma_destroy_id waits.
class AbandonedId {
 public:
  AbandonedId(CmOwned<rdma_cm_id>&& id, std::unique_ptr<ConnectCall>&& call)
      : id_(std::move(id)), call_(std::move(call)), thread_("dapple-abandon", [this] {
          call_.reset();
          id_.reset();
          destroyed_ = true;
        }) {}

  [[nodiscard]] bool is_destroyed() const { return destroyed_; }

 private:
  CmOwned<rdma_cm_id> id_;
  std::unique_ptr<ConnectCall> call_;
  std::atomic<bool> destroyed_{false};
  Thread thread_;
};

}  // namespace dapple::cm
