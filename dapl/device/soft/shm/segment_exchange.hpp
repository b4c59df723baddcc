// How an adapter comes by its peers' segments, and gives them its own: through /proc where it can,
// since that needs nothing of the peer, and otherwise by a handover.
//
// The holder of the control lock calls everything but take_grant.
#pragma once

#include <boost/intrusive/set.hpp>
#include <memory>
#include <mutex>
#include <vector>

#include "base/rate_limit.hpp"
#include "device/soft/shm/channel.hpp"
#include "device/soft/shm/fallback.hpp"
#include "device/soft/shm/handover.hpp"
#include "device/soft/shm/peer_segment.hpp"

namespace dapple::device::soft {

// Where a requester finds what its acceptor has passed.
struct OfferSlot
    : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
  struct Contents {
    cm::Gid from{};
    std::shared_ptr<PeerSegment> segment;
    std::optional<Channel> channel;
    std::exception_ptr failure;  // if there is no channel
  };
  struct Nonce {
    using type = std::uint64_t;
    type operator()(const OfferSlot& slot) const { return slot.nonce; }
  };

  std::uint64_t nonce = 0;
  std::unique_ptr<Contents> contents;
};

class SegmentExchange {
 public:
  SegmentExchange(ShmSegment& own, Random& random, const cm::JobKey* key, bool listens);

  // What goes in a UD address, so that an importer knows whether it has the same job key.
  [[nodiscard]] std::uint64_t key_check(const cm::Gid& id) const;

  // A segment that is mapped already, or can be opened through /proc. Null if it needs a handover.
  std::shared_ptr<PeerSegment> open(const cm::QpInfo& remote);
  // Whether the peer can be expected to open our descriptors, as we have opened its own.
  [[nodiscard]] bool is_mutual(const PeerSegment& peer) const;

  // The first step of a handover. Throws Error, which gives the cause, if there can be none.
  [[nodiscard]] HandoverSocket connect(const cm::QpInfo& remote) const;
  void ask(const HandoverSocket& socket, const cm::Gid& to) const;
  void offer(const HandoverSocket& socket, const cm::Gid& to, const Channel& channel,
             std::uint64_t nonce, bool asks);
  // Null if the answer has not come. Any worker may call it.
  std::shared_ptr<PeerSegment> take_grant(const HandoverSocket& socket, const cm::Gid& from);

  void expect(OfferSlot& slot) noexcept;
  // Serves the socket as far as an offer that is known to have been sent.
  void collect(const OfferSlot& slot) noexcept;

  // Readable when serve() has work; -1 if the adapter does not listen.
  [[nodiscard]] int descriptor() const { return epoll_.get(); }
  void serve() noexcept;

  // What we write into the claims of an inbox whose reader would not know our process id.
  std::int32_t writer_token();

 private:
  void listen();
  void watch(int socket) const;
  bool accept_one() noexcept;
  bool answer(const HandoverSocket& socket) noexcept;
  void take_offer(const HandoverSocket& socket, Handover& offer);
  void grant(const HandoverSocket& socket, const cm::Gid& to);
  void log_refusal(const std::exception& error) noexcept;
  [[nodiscard]] HandoverHeader header(HandoverHeader::Kind kind, const cm::Gid& to) const;
  [[nodiscard]] Fallback why_unreachable(const cm::QpInfo& remote) const;
  int lifeline();
  template <typename Make>
  std::shared_ptr<PeerSegment> find(const cm::Gid& id, Make make);
  std::shared_ptr<PeerSegment> adopt(Handover& handover);

  ShmSegment& own_;
  Random& random_;
  const cm::JobKey* key_;
  std::mutex segments_mutex_;  // taken last
  PeerDirectory<PeerSegment> segments_;

  boost::intrusive::multiset<OfferSlot, boost::intrusive::key_of_value<OfferSlot::Nonce>,
                             boost::intrusive::constant_time_size<false>>
      slots_;
  Descriptor epoll_;
  Descriptor listener_;
  std::vector<HandoverSocket> silent_;  // accepted before their message came; oldest first
  RateLimit refusals_;

  // These are made when a peer first needs them.
  Descriptor lifeline_;
  Descriptor lifeline_holder_;
  Descriptor writer_socket_;
  std::int32_t writer_token_ = 0;
};

// Whether the process behind a claim in our inbox has ended: one with that id, or a writer_token.
bool is_writer_gone(std::int32_t writer) noexcept;

}  // namespace dapple::device::soft
