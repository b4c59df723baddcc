// A connection manager, as its user sees it.
//
// One lock, the sink's, guards the manager and the sink. Callers hold it for every
// Manager method, and the manager's thread holds it for every call into the sink or a queue pair.
// Unless it says so, no method blocks or calls the sink; the sink may call any other method.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/address.hpp"
#include "cm/job_key.hpp"
#include "cm/queue_pair.hpp"

namespace dapple::cm {

inline constexpr std::size_t kMaxPrivateData = 256;
inline constexpr std::size_t kStockMaxPrivateData = 68;

using Qualifier = std::uint64_t;
using PrivateData = std::span<const std::byte>;

// Ids are never reused, and one that the manager has forgotten is harmless to pass.
enum class ListenerId : std::uint64_t { none };
enum class ConnectionId : std::uint64_t { none };

// Where to listen or connect. A qualifier maps to a port; common service points name the port.
struct Service {
  Qualifier qualifier = 0;
  bool is_port = false;
};

struct Request {
  ListenerId listener = ListenerId::none;
  ConnectionId connection = ConnectionId::none;
  QpType type = QpType::rc;
  Address remote_address;  // with the peer's port
  PrivateData private_data;
  std::size_t max_reply_data = kMaxPrivateData;  // what this peer can take in an accept or reject
};

enum class Admission : std::uint8_t {
  taken,    // the sink will accept or reject it
  later,    // no room now: offer it again after resume(), in arrival order
  refused,  // answer with a provider reject
  no_xrc,   // the same, because the request is for XRC and this adapter has none
};

struct Established {
  ConnectionId connection = ConnectionId::none;
  Path path;
  std::uint16_t local_port = 0;
  PrivateData private_data;                       // the peer's, from its request or its accept
  std::unique_ptr<AddressHandle> address_handle;  // UD only; the connection is then forgotten
};

enum class Ending : std::uint8_t {
  peer_rejected,  // by the consumer, perhaps with private data
  refused,        // by the peer's provider, or nobody listens, or the peers do not match
  unreachable,
  timed_out,
  accept_failed,  // the requester left or fell silent after the accept
  local_error,
  disconnected,  // an established connection closed, or its process died
  broken,        // an established connection's peer fell silent
};

struct Ended {
  ConnectionId connection = ConnectionId::none;
  Ending reason = Ending::disconnected;
  bool answered = false;  // the peer's manager replied, as opposed to a failure to reach it
  PrivateData private_data;
};

class Sink {
 public:
  virtual void lock() noexcept = 0;
  virtual void unlock() noexcept = 0;

  virtual Admission on_request(const Request& request) noexcept = 0;
  virtual void on_established(Established established) noexcept = 0;
  // The last word on a connection, also for a taken request whose requester has left.
  virtual void on_ended(const Ended& ended) noexcept = 0;

 protected:
  ~Sink() = default;
};

// Failures are thrown as std::system_error: address_in_use for a taken qualifier, message_size for
// too much private data, not_connected for a request that is gone, and so on.
class Manager {
 public:
  // Joins the manager's thread, so the lock must not be held.
  virtual ~Manager() = default;

  [[nodiscard]] virtual std::size_t max_private_data() const = 0;

  virtual ListenerId listen(Service service) = 0;
  // Frees the port at once. Requests not yet taken are refused; the others are unaffected.
  virtual void stop_listening(ListenerId listener) noexcept = 0;
  virtual void resume(ListenerId listener) noexcept = 0;
  // 0 if the manager's listeners are not TCP sockets.
  [[nodiscard]] virtual std::uint16_t tcp_port(ListenerId /*listener*/) const { return 0; }

  // An RC queue pair is new, or in INIT; a UD one is up. It must live until the connection ends or
  // is closed. The port in `peer` is ignored.
  virtual ConnectionId connect(QueuePair& queue_pair, const Address& peer, Service service,
                               PrivateData private_data,
                               std::optional<std::chrono::microseconds> timeout) = 0;
  // After message_size, or wrong_protocol_type for an RC/UD mismatch, the request still stands.
  virtual void accept(ConnectionId request, QueuePair& queue_pair, PrivateData private_data) = 0;
  virtual void reject(ConnectionId request, PrivateData private_data) = 0;

  // Ends a connection in any state and tells the peer: an unanswered request gets a provider
  // reject. The sink hears no more of it, and its queue pair is not touched again.
  virtual void close(ConnectionId connection) noexcept = 0;

  // Calls the sink on the caller's thread: it reports the accepted connections
  // whose ready message has arrived. The sink calls it before it passes on a disconnect,
  // so that events keep the order in which the peer acted.
  virtual void catch_up() noexcept = 0;
};

struct Options {
  Address local_address;
  DeviceKind kind = DeviceKind::verbs;
  // How long an established peer may be silent. It is set on the socket, so it survives adoption.
  std::chrono::milliseconds peer_timeout{30'000};
  // If set, only peers that hold it can complete a handshake.
  std::shared_ptr<const JobKey> job_key{};
  // Listeners take connections to any of the host's addresses of that IP version.
  bool listen_on_all = false;
};

// The Boost.Asio manager: the default on every device. cm/rdma has the other.
std::unique_ptr<Manager> make_socket_manager(const Options& options, Sink& sink);

}  // namespace dapple::cm
