// An adapter's way in and out for datagrams: its inbox for peers on this host, and UDP for
// everyone.
#pragma once

#include <memory>
#include <optional>

#include "device/soft/context.hpp"
#include "device/soft/shm/inbox.hpp"
#include "device/soft/ud/overflow.hpp"
#include "device/soft/ud/udp_port.hpp"

namespace dapple::device::soft {

// Where one peer's datagrams go. Sends that wait for room keep it after its handle is gone.
struct Destination {
  std::shared_ptr<ShmPeer> peer;
  udp::Route route;  // if there is no peer, or it refuses us
  std::uint32_t qkey = 0;
  // For replies: the route and the key follow this sender. A NAT may change its address, and a new
  // endpoint, with a new key, may get its number.
  std::optional<SenderId> follows;
};

class DatagramPort final : public Task {
 public:
  explicit DatagramPort(Context& context);
  DatagramPort(const DatagramPort&) = delete;
  DatagramPort& operator=(const DatagramPort&) = delete;
  ~DatagramPort();

  [[nodiscard]] UdpPort& udp() { return udp_; }
  [[nodiscard]] Directory& directory() { return directory_; }
  // How peers find this adapter's inbox and socket.
  [[nodiscard]] const Inbox::Card& card() const { return card_; }
  // A word that counts what peers have dropped for want of room in the inbox.
  [[nodiscard]] const std::atomic<std::uint64_t>& inbox_drops() const;
  void retry_later(DatagramUser& user) noexcept;

  // False if there is no room just now. A datagram that cannot be sent at all is dropped.
  bool send(DatagramUser& from, const std::shared_ptr<ShmPeer>& to,
            const udp::DatagramHeader& header, const Cursor& payload) noexcept;
  // Whether some datagrams wait for an inbox, so that a new one must not go straight in.
  [[nodiscard]] bool overflows() const { return !overflow_.empty(); }

  bool progress() noexcept override;
  void rest() noexcept override;
  bool rest_fully() noexcept override;

 private:
  // Looking for a stopped writer takes a cache line from the others, so most polls do not.
  static constexpr std::uint32_t kPollsPerGapCheck = 1024;

  [[gnu::noinline]] bool progress_fully() noexcept;
  [[gnu::noinline]] bool take_lone_datagram() noexcept;
  [[gnu::always_inline]] inline bool take(Inbox::Slot& slot) noexcept;
  bool read_inbox() noexcept;
  [[gnu::noinline]] bool read_past_gaps() noexcept;
  [[gnu::always_inline]] inline bool deliver(Inbox::Slot& slot) noexcept;
  [[gnu::cold]] void read_card(const Inbox::Slot& slot, Sender& sender) const noexcept;

  Context& context_;
  Inbox& inbox_;
  std::uint64_t taken_ = 0;
  Inbox::Slot* next_slot_ = nullptr;
  bool listening_ = false;  // only that slot can make work for a poll
  std::uint32_t polls_until_gap_check_ = 0;
  AutoList<DatagramUser> blocked_;
  bool streaming_ = false;  // the last poll found a datagram too
  std::uint32_t rests_ = 0;
  Inbox::Card card_{};
  Directory directory_{context_.random.next64()};
  Overflow overflow_{card_, directory_};
  UdpPort udp_{context_, directory_};
  HeldSlots held_{inbox_};
};

}  // namespace dapple::device::soft
