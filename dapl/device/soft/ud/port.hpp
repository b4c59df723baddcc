// An adapter's way in and out for datagrams: its inbox for peers on this host, and UDP for
// everyone.
#pragma once

#include <memory>
#include <vector>

#include "device/soft/context.hpp"
#include "device/soft/shm/inbox.hpp"
#include "device/soft/ud/overflow.hpp"

namespace dapple::device::soft {

// Where one peer's datagrams go. Sends that wait for room keep it after its handle is gone.
struct Destination {
  std::shared_ptr<ShmPeer> peer;
  Address udp_address;
  std::uint32_t qkey = 0;
};

// A UD queue pair, as the port sees it.
class DatagramUser : public boost::intrusive::list_base_hook<AutoHook> {
 public:
  // Returns whether a receive is left for another.
  virtual bool deliver(const DatagramHeader& header, const std::byte* payload) noexcept = 0;
  // Sends what was waiting for room. Returns whether any left; unlinks itself once all have.
  virtual bool retry() noexcept = 0;

 protected:
  ~DatagramUser() = default;
};

class DatagramPort final : public Task, Watcher {
 public:
  explicit DatagramPort(Context& context);
  DatagramPort(const DatagramPort&) = delete;
  DatagramPort& operator=(const DatagramPort&) = delete;
  ~DatagramPort();

  [[nodiscard]] std::uint16_t udp_port() const { return udp_port_; }
  void add(std::uint32_t qpn, DatagramUser& user);
  void remove(std::uint32_t qpn) noexcept { users_[QueuePairNumber::index_of(qpn)] = nullptr; }
  void retry_later(DatagramUser& user) noexcept;

  // False if there is no room just now. A datagram that cannot be sent at all is dropped.
  bool send(const Destination& to, const DatagramHeader& header, const Cursor& payload) noexcept;
  // Whether some datagrams wait for an inbox, so that a new one must not go straight in.
  [[nodiscard]] bool overflows() const { return !overflow_.empty(); }
  // From now on datagrams are likely over UDP, so polls look for them.
  void expect_udp() noexcept;

  bool progress() noexcept override;
  void rest() noexcept override;

 private:
  // Looking for a stopped writer takes a cache line from the others, so most polls do not.
  static constexpr std::uint32_t kPollsPerGapCheck = 1024;

  void on_descriptor_ready() noexcept override;
  [[gnu::noinline]] bool send_udp(const Address& to, const DatagramHeader& header,
                                  const Cursor& payload) noexcept;
  [[gnu::noinline]] bool progress_fully() noexcept;
  [[gnu::noinline]] bool take_lone_datagram() noexcept;
  [[gnu::always_inline]] inline bool take(const Inbox::Slot& slot) noexcept;
  bool read_inbox() noexcept;
  [[gnu::noinline]] bool read_past_gaps() noexcept;
  [[gnu::always_inline]] inline bool deliver(const Inbox::Slot& slot) const noexcept;
  [[gnu::noinline]] bool read_socket() noexcept;
  [[nodiscard, gnu::always_inline]] inline DatagramUser* addressee(
      const DatagramHeader& header) const noexcept;

  Context& context_;
  Inbox& inbox_;
  std::uint64_t taken_ = 0;
  const Inbox::Slot* next_slot_ = nullptr;
  bool listening_ = false;  // only that slot can make work for a poll
  std::uint32_t polls_until_gap_check_ = 0;
  std::vector<DatagramUser*> users_;
  Overflow overflow_{context_.segment.pid()};
  AutoList<DatagramUser> blocked_;
  bool streaming_ = false;  // the last poll found a datagram too
  bool udp_expected_ = false;
  bool udp_busy_ = false;
  bool readable_ = false;
  std::uint32_t rests_ = 0;
  Descriptor socket_;
  std::uint16_t udp_port_ = 0;
  HeldSlots held_{inbox_};
};

}  // namespace dapple::device::soft
