// A UDP socket that carries UD: an adapter's own, or one that receives for a multicast group.
//
// Nothing here locks or blocks. The constructors and path_payload throw Error.
#pragma once

#include <sys/socket.h>

#include <boost/container/static_vector.hpp>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "base/descriptor.hpp"
#include "base/rate_limit.hpp"
#include "device/udp/format.hpp"

namespace dapple::device::udp {

// The two ends of a datagram's way.
struct Route {
  Address peer;
  Address local;  // set only for a reply from a socket that listens on all addresses

  [[nodiscard]] bool operator==(const Route& other) const noexcept;
};

// One that has passed every check of its form. It lasts until the socket's next read().
struct Datagram {
  const DatagramHeader* header;
  const std::byte* payload;
  const Route* route;
};

// Lost before it was known for whom. All the sockets of an adapter add to one of these.
struct ReceiveLosses {
  std::uint64_t socket_full = 0;
  std::uint64_t unauthenticated = 0;
  std::uint64_t stray = 0;
};

// Lost on the way from one queue pair.
struct SendLosses {
  std::uint64_t unreachable = 0;
  std::uint64_t send_error = 0;
};

class Socket {
 public:
  // The adapter's. It takes the first free port that the settings allow.
  Socket(const Settings& settings, const Address& own, ReceiveLosses& losses);
  // Joins a group on that socket's interface, and only receives.
  Socket(Socket& adapter, const Address& group);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket();

  // Whenever this is readable or has an error, call read() and next().
  [[nodiscard]] int descriptor() const { return socket_.get(); }
  [[nodiscard]] std::uint16_t port() const { return bound_.port(); }
  [[nodiscard]] bool is_for(const Address& group) const;
  [[nodiscard]] cm::Gid group_gid() const { return to_gid(bound_); }

  // Takes a batch from the kernel, unless some of the last is left. False if there is nothing.
  bool read() noexcept;
  // The next of the batch.
  std::optional<Datagram> next() noexcept;
  // Whether some of the batch is left, of which the descriptor shows nothing.
  [[nodiscard]] bool has_unread() const { return current_ < received_; }
  // Whether the last read() emptied the kernel's queue.
  [[nodiscard]] bool drained() const { return drained_; }

  // Brings the losses up to date with what only the kernel knows. It makes system calls.
  void update_losses() noexcept;
  // The same, but only after enough traffic to have filled the buffer. Call it when traffic pauses.
  void settle() noexcept {
    if (since_update_ >= kFewestToFill) update_losses();
  }

  // Readies the adapter's socket to send to a peer or a group, and gives the way there.
  [[nodiscard]] Route route_to(const Address& destination);
  [[nodiscard]] std::uint32_t path_payload(const Route& route);

  // What follows the payload of each datagram: with a job key, its tag.
  [[nodiscard]] std::uint32_t trailer_size() const { return key_ ? cm::kTagSize : 0; }

 private:
  friend class Outbox;
  struct Batch;

  static constexpr std::uint32_t kFewestToFill = 32;

  void open();
  void bind_in_range(std::uint16_t first, std::uint16_t last);
  void choose_group_interface(const Descriptor& socket);
  [[nodiscard]] unsigned interface_index();
  void begin_message() noexcept;
  [[nodiscard]] bool accepts(std::span<const std::byte> bytes) noexcept;
  [[gnu::noinline]] bool proves_key(std::span<const std::byte> bytes) noexcept;

  // Counts what ICMP has reported of earlier sends. Returns whether there was anything.
  bool read_errors() noexcept;
  void count_failure(SendLosses& losses, const Address& peer, int error,
                     std::size_t datagrams) noexcept;

  Address own_;    // the adapter's
  Address bound_;  // that, the wildcard, or a group
  std::uint8_t group_hops_;
  ReceiveLosses& losses_;
  std::shared_ptr<const cm::JobKey> key_;
  RateLimit strangers_;
  Descriptor socket_;
  std::optional<unsigned> interface_;
  bool sends_to_groups_ = false;
  bool segments_ = false;  // the kernel has UDP_SEGMENT

  std::unique_ptr<Batch> batch_;
  std::size_t received_ = 0;
  std::size_t current_ = 0;  // the message that next() is in
  std::size_t offset_ = 0;
  std::size_t stride_ = 0;  // the size of the datagrams that the kernel merged into that message
  Route route_;
  bool drained_ = true;
  std::uint32_t since_update_ = 0;
  std::uint32_t kernel_drops_ = 0;

  std::unordered_map<std::uint32_t, SendLosses*> senders_;  // by QP number
  boost::container::static_vector<Address, 32> logged_;     // hosts that could not be reached
};

}  // namespace dapple::device::udp
