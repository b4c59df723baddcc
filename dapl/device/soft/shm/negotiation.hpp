// One RC queue pair's part in choosing shared memory, or in finding out why it cannot be had.
//
// The acceptor makes the channel and offers it in its accept. The requester joins it, and says so
// in the ready message. Whichever side gives up sends the cause instead.
#pragma once

#include <optional>
#include <string>

#include "device/soft/context.hpp"

namespace dapple::device::soft {

// With link=shm, begin and conclude throw Error where they would otherwise fall back.
class ShmNegotiation {
 public:
  struct Shared {
    std::shared_ptr<ShmPeer> peer;
    Channel channel;
  };

  explicit ShmNegotiation(Context& context);

  // Comes before each handshake.
  void restart() noexcept;
  // Fills in our part of a request or accept.
  void describe(ShmAddress& address) const;
  // Once the peer's part has come: the acceptor makes the channel, and the requester joins it.
  std::optional<Shared> begin(const cm::Path& path);
  [[nodiscard]] std::uint32_t ready_word() const;
  // The acceptor's last step. Returns whether the requester has joined.
  bool conclude(std::uint32_t ready_word);

  // The reason for the choice, in words.
  [[nodiscard]] std::string_view why() const { return detail_ ? detail_->c_str() : why_; }

 private:
  // What an acceptor keeps until the ready message.
  struct Offered {
    std::shared_ptr<ShmPeer> peer;
    std::optional<HandoverSocket> socket;  // on which the requester's segment is to come
  };

  Shared offer(const cm::QpInfo& remote);
  Shared join(const cm::QpInfo& remote, std::unique_ptr<OfferSlot::Contents> passed);
  void succeed(const ShmPeer& peer);
  void fall_back(Fallback cause);
  void fall_back(const Error& error);

  Context& context_;
  OfferSlot slot_;
  Offered offered_;
  const char* why_ = "";
  std::unique_ptr<std::string> detail_;
  std::optional<Fallback> fallback_;
  int channel_number_ = 0;
  bool passed_ = false;
};

}  // namespace dapple::device::soft
