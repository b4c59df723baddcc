// A UD queue pair on InfiniBand or RoCE.
#pragma once

#include <chrono>
#include <list>
#include <map>

#include "device/udp/senders.hpp"
#include "device/verbs/ib/queue_pair.hpp"
#include "device/verbs/ud/group.hpp"

namespace dapple::device::verbs {

// What a reply needs of a datagram's completion and header.
struct ReturnPath {
  cm::Gid source;  // zeros if there was no GRH
  std::uint16_t lid;
  std::uint8_t service_level;
};

class IbSenders : public udp::RecentSenders<ReturnPath> {
 public:
  using RecentSenders::RecentSenders;
};

class IbUdQueuePair final : public IbQueuePair {
 public:
  IbUdQueuePair(ProtectionDomain& pd, const QueuePairSpec& spec);
  ~IbUdQueuePair() override;

  [[nodiscard]] cm::QpInfo info() const override;
  void to_rtr(const cm::Path& path) override;
  std::unique_ptr<cm::AddressHandle> create_address_handle(const cm::QpInfo& remote,
                                                           const Address& remote_address) override;

  DAT_RETURN post_batch(std::span<const Request> requests, std::size_t& posted) noexcept override {
    return sends_.post_datagrams(requests, posted);
  }
  FoundAddress address_of_sender(const SenderId& sender) override;
  std::unique_ptr<AddressHandle> address_of_group(const Address& group) override;
  void join(const Address& group) override;
  void leave(const Address& group) override;
  [[nodiscard]] DAPPLE_UD_DROPS drops() noexcept override;
  [[nodiscard]] std::uint32_t path_payload(const AddressHandle& destination) override;

  void shut_down() noexcept override;
  void add_probes(status::Probes& probes) const noexcept override;

 private:
  void annotate(Completion& completion, const Receive& receive,
                const ibv_wc& result) noexcept override;
  bool recover() noexcept override;
  void let_datagrams_leave() noexcept;
  [[nodiscard]] std::shared_ptr<Destination> make_destination(const ibv_ah_attr& path,
                                                              std::uint32_t qkey);
  [[nodiscard]] std::shared_ptr<Destination> make_way_back(const cm::Gid& host,
                                                           const ibv_ah_attr& path);
  [[nodiscard]] ReturnPath find_sender(const SenderId& id) const;
  [[nodiscard]] std::list<Membership>::iterator find_group(const Address& group);
  [[nodiscard]] std::optional<std::uint32_t> key_violations() const noexcept;

  std::shared_ptr<IbSenders> senders_;  // the worker's
  // These two are under the control lock. A host costs a second to enter, so there are few.
  std::list<Membership> groups_;
  std::map<cm::Gid, std::chrono::steady_clock::time_point> silent_until_;
  std::uint64_t too_long_ = 0;
  std::optional<std::uint32_t> first_key_violations_ = key_violations();
};

}  // namespace dapple::device::verbs
