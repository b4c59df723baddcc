// Stands between a manager and its sink. When a connect finds nobody, it probes for the other
// protocol and logs what it finds, before the sink hears: programs often exit on that event.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "base/thread.hpp"
#include "cm/rdma/probes.hpp"

namespace dapple::cm {

class MismatchFinder final : public Manager, private Sink {
 public:
  MismatchFinder(RdmaOptions options, Probe probe, Sink& sink,
                 const std::function<std::unique_ptr<Manager>(Sink&)>& make_manager);
  MismatchFinder(const MismatchFinder&) = delete;
  MismatchFinder& operator=(const MismatchFinder&) = delete;
  ~MismatchFinder() override;

  ConnectionId connect(QueuePair& queue_pair, const Address& peer, Service service,
                       PrivateData private_data,
                       std::optional<std::chrono::microseconds> timeout) override;
  void close(ConnectionId connection) noexcept override;

  [[nodiscard]] std::size_t max_private_data() const override {
    return manager_->max_private_data();
  }
  ListenerId listen(Service service) override { return manager_->listen(service); }
  void stop_listening(ListenerId listener) noexcept override { manager_->stop_listening(listener); }
  void resume(ListenerId listener) noexcept override { manager_->resume(listener); }
  [[nodiscard]] std::uint16_t tcp_port(ListenerId listener) const override {
    return manager_->tcp_port(listener);
  }
  void accept(ConnectionId request, QueuePair& queue_pair, PrivateData private_data) override {
    manager_->accept(request, queue_pair, private_data);
  }
  void reject(ConnectionId request, PrivateData private_data) override {
    manager_->reject(request, private_data);
  }
  void catch_up() noexcept override { manager_->catch_up(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Attempt {
    QueuePair* queue_pair = nullptr;
    ProbeTarget target;  // its deadline is the consumer's
  };
  struct Asked {
    Address peer;
    Qualifier qualifier = 0;
  };

  void lock() noexcept override { sink_.lock(); }
  void unlock() noexcept override { sink_.unlock(); }
  Admission on_request(const Request& request) noexcept override {
    return sink_.on_request(request);
  }
  void on_established(Established established) noexcept override;
  void on_ended(const Ended& ended) noexcept override;

  bool start_probe(ConnectionId connection, Attempt& attempt) noexcept;
  void run_probe(const ProbeTarget& target) noexcept;

  RdmaOptions options_;
  Probe probe_;
  Sink& sink_;
  std::unordered_map<ConnectionId, Attempt> attempts_;
  // One probe runs at a time.
  ConnectionId probing_for_ = ConnectionId::none;
  std::atomic<bool> cancelled_{false};
  std::atomic<bool> running_{false};  // the thread may yet touch the lock, so joining it could hang
  // A probe can disturb whoever listens, so none is repeated, and none starts once this is full.
  std::vector<Asked> asked_;
  std::optional<Thread> thread_;
  std::unique_ptr<Manager> manager_;
};

}  // namespace dapple::cm
