#pragma once

#include <memory>

#include "cm/queue_pair.hpp"
#include "core/domain.hpp"

namespace dapple::core {

// An endpoint's queue pair for the connection manager, which holds only the control lock.
class LockedQueuePair final : public cm::QueuePair {
 public:
  LockedQueuePair(const Object& endpoint, const std::unique_ptr<device::QueuePair>& queue_pair)
      : endpoint_(endpoint), queue_pair_(queue_pair) {}

  [[nodiscard]] cm::QpInfo info() const override { return locked()->info(); }
  [[nodiscard]] std::uint8_t read_depth_limit() const override {
    return locked()->read_depth_limit();
  }
  void to_init() override { locked()->to_init(); }
  void to_rtr(const cm::Path& path) override { locked()->to_rtr(path); }
  void to_rts(const cm::Path& path) override { locked()->to_rts(path); }
  std::unique_ptr<cm::AddressHandle> create_address_handle(const cm::QpInfo& remote,
                                                           const Address& address) override {
    return locked()->create_address_handle(remote, address);
  }
  [[nodiscard]] std::uint32_t ready_word() const override { return locked()->ready_word(); }
  void on_ready(std::uint32_t word) override { locked()->on_ready(word); }
  [[nodiscard]] bool wants_socket() const override { return locked()->wants_socket(); }
  void adopt_socket(int descriptor) override { locked()->adopt_socket(descriptor); }
  void hold_data_path() noexcept override { endpoint_.domain()->lock(); }
  void release_data_path() noexcept override { endpoint_.domain()->unlock(); }
  [[nodiscard]] cm::RdmaQueuePair* for_rdma_cm() noexcept override {
    return queue_pair_->for_rdma_cm();
  }

 private:
  // Holds the domain until the end of the expression.
  struct Access {
    DomainGuard guard;
    cm::QueuePair* queue_pair;
    cm::QueuePair* operator->() const { return queue_pair; }
  };
  [[nodiscard]] Access locked() const {
    return {DomainGuard(endpoint_.domain()), queue_pair_.get()};
  }

  const Object& endpoint_;
  const std::unique_ptr<device::QueuePair>& queue_pair_;
};

}  // namespace dapple::core
