// The driver that runs handshakes over TCP. socket_manager.cpp has what both roles share,
// active.cpp the requester's part and passive.cpp the acceptor's, as DAT names the two sides.
//
// The sink may call back into the manager, so nothing found before a call to the sink is used
// after it: it is looked up again by its id.
#pragma once

#include <boost/intrusive/list.hpp>
#include <map>
#include <random>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/rate_limit.hpp"
#include "cm/socket/handshake.hpp"
#include "cm/socket/limits.hpp"
#include "cm/socket/ports.hpp"
#include "cm/socket/reactor.hpp"
#include "cm/socket/socket.hpp"

namespace dapple::cm {

class SocketManager final : public Manager, private Reactor::Client {
 public:
  SocketManager(const Options& options, Sink& sink, const Limits& limits);
  ~SocketManager() override;

  [[nodiscard]] std::size_t max_private_data() const override { return kMaxPrivateData; }
  ListenerId listen(Service service) override;
  void stop_listening(ListenerId listener) noexcept override;
  void resume(ListenerId listener) noexcept override;
  [[nodiscard]] std::uint16_t tcp_port(ListenerId listener) const override {
    return listeners_.at(listener).port;
  }
  ConnectionId connect(QueuePair& queue_pair, const Address& peer, Service service,
                       PrivateData private_data,
                       std::optional<std::chrono::microseconds> timeout) override;
  void accept(ConnectionId request, QueuePair& queue_pair, PrivateData private_data) override;
  void reject(ConnectionId request, PrivateData private_data) override;
  void close(ConnectionId connection) noexcept override;
  void catch_up() noexcept override;

 private:
  // A requester's progress through its attempts.
  struct Attempts {
    Ports ports;
    bool on_fallback = false;
    bool was_refused = false;  // some attempt found nobody listening
    Clock::duration pause{};
    Clock::time_point retry_until;
    Clock::time_point expiry;  // of the consumer's timeout
  };

  // What a connection needs only until it is established.
  struct Setup : boost::intrusive::list_base_hook<AutoUnlink> {
    template <typename... Arguments>
    explicit Setup(ConnectionId owner, Arguments&&... arguments)
        : id(owner), handshake(std::forward<Arguments>(arguments)...) {}

    ConnectionId id;
    Handshake handshake;
    Timer timer;
    Attempts attempts;
  };
  using SetupList = boost::intrusive::list<Setup, boost::intrusive::constant_time_size<false>>;

  // One connection, from its first attempt until it ends or a queue pair adopts its socket. It is
  // what rdma_cm calls an identifier.
  struct CmId {
    ConnectionId id = ConnectionId::none;
    Role role = Role::requester;
    bool known_to_sink = false;
    std::uint16_t local_port = 0;
    Service service;
    Address peer;
    std::unique_ptr<Setup> setup;
    Socket socket;
    Watch watch;

    [[nodiscard]] Token token() const {
      return {Token::Kind::connection, static_cast<std::uint64_t>(id)};
    }
  };

  struct Listener {
    ListenerId id = ListenerId::none;
    Service service;
    std::uint16_t port = 0;
    SetupList queued;
    Timer timer;
  };

  // One listening socket, shared by the qualifiers that map to it.
  struct Port {
    std::uint16_t number = 0;
    bool accept_failing = false;       // accept is failing, and the log has said so
    std::vector<Listener*> listeners;  // oldest first
    Socket socket;
    Watch watch;
    Timer timer;
  };

  void on_readiness(Token token, int error) noexcept override;
  void on_timer(Token token) noexcept override;

  // socket_manager.cpp
  CmId* find(ConnectionId id) noexcept;
  CmId& add_connection(Role role, const Address& peer);
  template <typename Step>
  void guarded(ConnectionId id, Step step) noexcept;
  void serve(ConnectionId id) noexcept;
  void advance(CmId& connection);
  void follow_stage(CmId& connection, Stage before);
  void answer_greeting(CmId& connection);
  void expire(CmId& connection);
  void await(CmId& connection, Interest interest);
  void establish(CmId& connection);
  void check_established(CmId& connection);
  void finish(CmId& connection, Failure failure) noexcept;
  void finish_later(CmId& connection, const Failure& failure) noexcept;
  static void hang_up(CmId& connection, bool peer_done) noexcept;
  void discard(CmId& connection) noexcept;
  void log_outcome(const CmId& connection, const Failure& failure) noexcept;

  // active.cpp
  void attempt_connect(CmId& connection);
  void send_request(CmId& connection);
  void await_reply(CmId& connection);
  void attempt_failed(CmId& connection, int error);
  void retry(CmId& connection, const Failure& failure) noexcept;
  void expire_requester(CmId& connection);

  // passive.cpp
  Port& open_port(Service service);
  int try_port(std::uint16_t number, Service service);
  void watch_port(Port& port) noexcept;
  void pause_port(Port& port) noexcept;
  [[nodiscard]] bool has_room(const Port& port) const noexcept;
  void accept_sockets(std::uint16_t number) noexcept;
  bool accept_socket(Port& port);
  [[nodiscard]] bool has_overdue_proof() const noexcept;
  void make_room(SetupList& waiting) noexcept;
  Listener* route(const CmId& connection) noexcept;
  void admit(CmId& connection);
  bool offer(ListenerId listener, CmId& connection) noexcept;
  void offer_queued(ListenerId id) noexcept;
  void refuse(CmId& connection, wire::Reason reason) noexcept;
  CmId& unanswered(ConnectionId request);

  Options options_;
  Limits limits_;
  Sink& sink_;
  std::mt19937 random_;
  std::uint64_t last_id_ = 0;
  Reactor reactor_;
  SetupList unread_;  // the longest silent first
  SetupList challenged_;
  SetupList awaiting_ready_;
  RateLimit strangers_;
  std::map<std::uint16_t, Port> ports_;
  std::map<ListenerId, Listener> listeners_;
  std::unordered_map<ConnectionId, CmId> connections_;
};

// Runs a step on the manager's thread. Whatever it throws ends that one connection.
template <typename Step>
void SocketManager::guarded(ConnectionId id, Step step) noexcept {
  const auto fail = [this, id](std::string_view cause) {
    CmId* connection = find(id);
    if (connection == nullptr) return;
    finish(*connection, {.ending = connection->setup ? Ending::local_error : Ending::broken,
                         .topic = Topic::error,
                         .cause = cause});
  };
  try {
    if (CmId* connection = find(id)) step(*connection);
  } catch (const std::bad_alloc&) {
    fail("out of memory; free some, or raise the limit (ulimit -v, or the cgroup's memory.max)");
  } catch (const std::exception& error) {
    fail(error.what());
  } catch (...) {
    fail("the device threw an unknown exception");
  }
}

}  // namespace dapple::cm
