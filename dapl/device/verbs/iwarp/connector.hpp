// Has rdma_cm connect iWARP queue pairs whose owners have already agreed to, over the socket.
//
// Each accept has a listener of its own, on a port that the kernel picks, and knows its requester
// by a random token. Listeners are not shared because Soft-iWARP closes one, without a word, when a
// TCP connection to it ends before the driver has taken it from the backlog: the new socket still
// points at the listener's state (siw_cm_llp_state_change in Linux 6.12).
#pragma once

#include <atomic>
#include <boost/intrusive/list.hpp>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/doorbell.hpp"
#include "base/thread.hpp"
#include "device/verbs/cm_handles.hpp"
#include "device/verbs/port.hpp"

namespace dapple::device::verbs {

class IwarpConnector;

// One side of one rdma_cm connection.
//
//   acceptor:   idle --expect--> listening -------------request--------------> attached
//   requester:  idle --connect--> resolving --> connecting --------reply-----> attached
//                                     ^             | refused
//                                     +--retry_at-- awaiting_port
//
// Any state can lead to `over`.
class IwarpConnection : public boost::intrusive::list_base_hook<
                            boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  // It may be called from inside any device call, so it must not shut anything down.
  class Observer {
   public:
    virtual void on_attached() noexcept = 0;
    virtual void on_connection_lost() noexcept = 0;
    // The acceptor's listener is gone. True if it has been asked for another.
    virtual bool ask_for_listener() noexcept = 0;

   protected:
    ~Observer() = default;
  };

  struct Terms {
    std::uint32_t queue_pair = 0;
    std::uint8_t reads_served = 0;
    std::uint8_t reads_issued = 0;
    bool shared_receives = false;
  };

  IwarpConnection(IwarpConnector& connector, Observer& observer)
      : connector_(connector), observer_(observer) {}
  IwarpConnection(const IwarpConnection&) = delete;
  IwarpConnection& operator=(const IwarpConnection&) = delete;
  ~IwarpConnection() { release(); }

  // Waits for the requester, who needs token() and port().
  void expect(const Terms& terms);
  // Replaces the listener, and so the port. False if there is none now.
  bool listen_again() noexcept;
  // For when the requester is dead, so that no request can be on its way.
  void stop_listening() noexcept;
  [[nodiscard]] std::uint64_t token() const { return token_; }
  [[nodiscard]] std::uint16_t port() const { return port_; }

  void connect(const Terms& terms, const Address& peer, std::uint64_t token);
  // The answer to ask_for_listener.
  void retry_at(std::uint16_t port) noexcept;

  // While this is true the kernel is at work on the queue pair, which must be left alone.
  [[nodiscard]] bool awaits_reply() const { return state_ == State::connecting; }
  // Why the connection could not be made; empty if it was.
  [[nodiscard]] const std::string& problem() const { return problem_; }

  // Goes no further, and calls the observer no more.
  void cancel() noexcept;
  // The same, and true once the kernel has left the queue pair alone.
  bool try_cancel() noexcept;
  // Lets go of the queue pair, so that it can be destroyed.
  void release() noexcept;

 private:
  friend class IwarpConnector;
  enum class State : std::uint8_t {
    idle,
    listening,
    resolving,
    connecting,
    awaiting_port,
    attached,
    over
  };
  static constexpr int kNoResult = -1;

  void listen();
  void accept(CmOwned<rdma_cm_id> id) noexcept;
  void resolve();
  void on_event(rdma_cm_event_type event, int status) noexcept;
  void start_connect_call();
  void finish_connect_call() noexcept;
  void fail(std::string_view cause) noexcept;
  [[nodiscard]] rdma_conn_param parameters() const;

  IwarpConnector& connector_;
  Observer& observer_;
  rdma_cm_id* listener_ = nullptr;  // the connector owns it
  CmOwned<rdma_cm_id> id_;
  // Soft-iWARP's rdma_connect waits for TCP to connect, so it runs here, without any lock.
  std::optional<Thread> connect_call_;
  std::atomic<int> connect_result_{kNoResult};                           // zero or an errno
  std::optional<std::chrono::steady_clock::time_point> reply_deadline_;  // once cancelled
  Terms terms_;
  Address peer_;
  std::uint64_t token_ = 0;
  std::uint16_t port_ = 0;
  State state_ = State::idle;
  bool cancelled_ = false;
  int port_clashes_ = 0;
  int refusals_ = 0;
  std::string problem_;
};

// The event channel that connections share, and their listeners.
class IwarpConnector final : private Readable, private Task {
 public:
  IwarpConnector(Port& port, Reactor& reactor) : port_(port), reactor_(reactor) {}
  IwarpConnector(const IwarpConnector&) = delete;
  IwarpConnector& operator=(const IwarpConnector&) = delete;
  ~IwarpConnector();

  [[nodiscard]] const LocalAddress& local() const { return local_; }

 private:
  friend class IwarpConnection;
  using Clock = std::chrono::steady_clock;

  struct Listener {
    CmOwned<rdma_cm_id> id;
    std::uint64_t token = 0;
    IwarpConnection* connection = nullptr;  // null once abandoned
    Clock::time_point abandoned_at;
  };

  void on_readable() noexcept override;
  void attend() noexcept override;
  void on_request(rdma_cm_id* listener, CmOwned<rdma_cm_id> id, std::uint64_t token) noexcept;
  CmOwned<rdma_cm_id> create_id(void* context);
  rdma_cm_id* listen(IwarpConnection& connection);
  // Keeps the listener a little longer, to reject a request that is on its way.
  void abandon(rdma_cm_id* listener) noexcept;
  // Closes those abandoned at least `age` ago. True if any others remain.
  bool close_abandoned(Clock::duration age) noexcept;

  Port& port_;
  Reactor& reactor_;
  LocalAddress local_ = port_.location().traffic.value_or(port_.location().adapter);
  CmOwned<rdma_event_channel> channel_;
  std::unique_ptr<Doorbell> call_returned_;  // made with the channel
  boost::intrusive::list<IwarpConnection, boost::intrusive::constant_time_size<false>> in_call_;
  std::unordered_map<rdma_cm_id*, Listener> listeners_;
};

}  // namespace dapple::device::verbs
