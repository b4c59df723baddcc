// The driver that runs handshakes over TCP. socket_manager.cpp has what both roles share,
// dialing.cpp the requester's part and listening.cpp the acceptor's.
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
  ConnectionId connect(QueuePair& queue_pair, const Address& peer, Service service,
                       PrivateData private_data,
                       std::optional<std::chrono::microseconds> timeout) override;
  void accept(ConnectionId request, QueuePair& queue_pair, PrivateData private_data) override;
  void reject(ConnectionId request, PrivateData private_data) override;
  void close(ConnectionId connection) noexcept override;
  void catch_up() noexcept override;

 private:
  // A requester's progress through its attempts.
  struct Dial {
    Ports ports;
    bool on_fallback = false;
    bool turned_away = false;  // some attempt found nobody listening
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
    Alarm alarm;
    Dial dial;
  };
  using SetupList = boost::intrusive::list<Setup, boost::intrusive::constant_time_size<false>>;

  struct Connection {
    ConnectionId id = ConnectionId::none;
    Role role = Role::requester;
    bool sink_knows = false;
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
    Alarm alarm;
  };

  // One listening socket, shared by the qualifiers that map to it.
  struct Port {
    std::uint16_t number = 0;
    bool starved = false;              // accept is failing, and the log has said so
    std::vector<Listener*> listeners;  // oldest first
    Socket socket;
    Watch watch;
    Alarm alarm;
  };

  void on_readiness(Token token, int error) noexcept override;
  void on_alarm(Token token) noexcept override;

  // socket_manager.cpp
  Connection* find(ConnectionId id) noexcept;
  Connection& add_connection(Role role, const Address& peer);
  template <typename Step>
  void guarded(ConnectionId id, Step step) noexcept;
  void serve(ConnectionId id) noexcept;
  void advance(Connection& connection);
  void follow_stage(Connection& connection, Stage before);
  void expire(Connection& connection);
  void await(Connection& connection, Interest interest);
  void establish(Connection& connection);
  void check_established(Connection& connection);
  void finish(Connection& connection, Failure failure) noexcept;
  void finish_later(Connection& connection, const Failure& failure) noexcept;
  static void hang_up(Connection& connection, bool peer_done) noexcept;
  void discard(Connection& connection) noexcept;
  static void log_outcome(const Connection& connection, const Failure& failure) noexcept;

  // dialing.cpp
  void dial(Connection& connection);
  void send_request(Connection& connection);
  void dial_failed(Connection& connection, int error);
  void retry(Connection& connection, const Failure& failure) noexcept;
  void expire_requester(Connection& connection);

  // listening.cpp
  Port& open_port(Service service);
  int try_port(std::uint16_t number, Service service);
  void watch_port(Port& port) noexcept;
  void pause_port(Port& port) noexcept;
  [[nodiscard]] bool has_room(const Port& port) const noexcept;
  void accept_sockets(std::uint16_t number) noexcept;
  bool accept_socket(Port& port);
  void make_room() noexcept;
  Listener* route(const Connection& connection) noexcept;
  void admit(Connection& connection);
  bool offer(ListenerId listener, Connection& connection) noexcept;
  void offer_queued(ListenerId id) noexcept;
  void refuse(Connection& connection, wire::Reason reason) noexcept;
  Connection& unanswered(ConnectionId request);

  Options options_;
  Limits limits_;
  Sink& sink_;
  std::mt19937 random_;
  std::uint64_t last_id_ = 0;
  Reactor reactor_;
  SetupList unread_;  // the longest silent first
  SetupList awaiting_ready_;
  std::map<std::uint16_t, Port> ports_;
  std::map<ListenerId, Listener> listeners_;
  std::unordered_map<ConnectionId, Connection> connections_;
};

// Runs a step on the manager's thread. Whatever it throws ends that one connection.
template <typename Step>
void SocketManager::guarded(ConnectionId id, Step step) noexcept {
  const auto fail = [this, id](std::string_view cause) {
    Connection* connection = find(id);
    if (connection == nullptr) return;
    finish(*connection, {.ending = connection->setup ? Ending::local_error : Ending::broken,
                         .topic = Topic::error,
                         .cause = cause});
  };
  try {
    if (Connection* connection = find(id)) step(*connection);
  } catch (const std::bad_alloc&) {
    fail("out of memory");
  } catch (const std::exception& error) {
    fail(error.what());
  } catch (...) {
    fail("the device threw an unknown exception");
  }
}

}  // namespace dapple::cm
