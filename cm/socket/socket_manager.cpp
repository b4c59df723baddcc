#include "cm/socket/socket_manager.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace dapple::cm {
namespace {

Failure ending_of_established(int error) {
  if (is_hang_up(error)) {
    return {.ending = Ending::disconnected,
            .topic = Topic::cm,
            .cause = "the peer disconnected",
            .peer_done = true};
  }
  return {.ending = Ending::broken,
          .cause = "broken, because the peer's host fell silent",
          .error_number = error,
          .peer_done = true};
}

}  // namespace

SocketManager::SocketManager(const Options& options, Sink& sink, const Limits& limits)
    : options_(options),
      limits_(limits),
      sink_(sink),
      random_(std::random_device()()),
      reactor_(sink, *this) {
  reactor_.start();
}

SocketManager::~SocketManager() {
  reactor_.stop();
  ports_.clear();
  while (!connections_.empty()) discard(connections_.begin()->second);
}

void SocketManager::close(ConnectionId connection) noexcept {
  if (CmId* found = find(connection)) discard(*found);
}

void SocketManager::catch_up() noexcept {
  if (awaiting_ready_.empty()) return;
  try {
    std::vector<ConnectionId> ids;
    std::vector<pollfd> sockets;
    for (const Setup& setup : awaiting_ready_) {
      ids.push_back(setup.id);
      sockets.push_back({connections_.at(setup.id).socket.descriptor(), POLLIN, 0});
    }
    if (::poll(sockets.data(), sockets.size(), 0) <= 0) return;
    for (std::size_t index = 0; index < ids.size(); ++index) {
      if (sockets[index].revents == 0) continue;
      guarded(ids[index], [this](CmId& connection) {
        if (connection.setup) advance(connection);
      });
    }
  } catch (const std::exception&) {
    log(Topic::warning, "out of memory: connection events may come out of order");
  }
}

void SocketManager::on_readiness(Token token, int error) noexcept {
  if (token.kind == Token::Kind::port) {
    const auto number = static_cast<std::uint16_t>(token.id);
    if (error == 0) return accept_sockets(number);
    return pause_port(ports_.find(number)->second);
  }
  guarded(ConnectionId{token.id}, [this, error](CmId& connection) {
    if (error != 0) throw socket_failure(error, "watch a socket");
    if (!connection.setup) return check_established(connection);
    advance(connection);
  });
}

void SocketManager::on_timer(Token token) noexcept {
  if (token.kind == Token::Kind::port) return accept_sockets(static_cast<std::uint16_t>(token.id));
  if (token.kind == Token::Kind::listener) return offer_queued(ListenerId{token.id});
  guarded(ConnectionId{token.id}, [this](CmId& connection) { expire(connection); });
}

SocketManager::CmId* SocketManager::find(ConnectionId id) noexcept {
  const auto found = connections_.find(id);
  return found == connections_.end() ? nullptr : &found->second;
}

SocketManager::CmId& SocketManager::add_connection(Role role, const Address& peer) {
  const ConnectionId id{++last_id_};
  CmId& connection = connections_[id];
  connection.id = id;
  connection.role = role;
  connection.peer = peer;
  return connection;
}

void SocketManager::serve(ConnectionId id) noexcept {
  guarded(id, [this](CmId& connection) { advance(connection); });
}

// Gives the handshake what its socket has, and acts on the result.
void SocketManager::advance(CmId& connection) {
  Handshake& handshake = connection.setup->handshake;
  const Stage before = handshake.stage();
  if (before == Stage::ended) return;  // its timer is about to report it
  const bool was_mid_message = handshake.is_mid_message();
  const Socket::Received input = connection.socket.receive(handshake.input_space());
  if (before == Stage::unsent) {
    if (input.error == EAGAIN) return send_request(connection);
    return attempt_failed(connection, input.error);
  }
  if (input.error == EAGAIN) return await(connection, Interest::read);
  if (input.count == 0) {
    handshake.stream_ended(input.error);
  } else {
    handshake.received(input.count);
  }
  if (connection.role == Role::requester && handshake.stage() == before && !was_mid_message) {
    const Clock::time_point limit = Clock::now() + limits_.message_time;
    reactor_.set(connection.setup->timer, std::min(limit, connection.setup->attempts.expiry),
                 connection.token());
  }
  follow_stage(connection, before);
}

void SocketManager::follow_stage(CmId& connection, Stage before) {
  Setup& setup = *connection.setup;
  const Stage stage = setup.handshake.stage();
  if (stage == Stage::established) return establish(connection);
  if (stage == Stage::ended) {
    const Failure failure = setup.handshake.failure();
    // Another program's port is tried again only when the service may yet appear on the other one.
    const bool may_appear =
        failure.wrong_place && (failure.answered || setup.attempts.ports.fallback);
    return may_appear ? retry(connection, failure) : finish(connection, failure);
  }
  if (stage != before && stage != Stage::awaiting_answer) return answer_greeting(connection);
  await(connection, Interest::read);
  if (stage != before) {
    setup.unlink();
    return admit(connection);
  }
  if (stage != Stage::awaiting_request) return;
  setup.unlink();
  unread_.push_back(setup);
}

// With a job key: sends the challenge that a hello asks for, or the request that follows that.
void SocketManager::answer_greeting(CmId& connection) {
  Setup& setup = *connection.setup;
  const int error = connection.socket.send(setup.handshake.take_output());
  if (is_shortage(error)) throw socket_failure(error, "prove the job key");
  if (error != 0) {
    setup.handshake.stream_ended(error);
    return finish(connection, setup.handshake.failure());
  }
  if (connection.role == Role::requester) return await_reply(connection);
  await(connection, Interest::read);
  // Strangers who connect and say nothing cannot crowd it out now.
  setup.unlink();
  challenged_.push_back(setup);
  reactor_.set(setup.timer, Clock::now() + limits_.message_time, connection.token());
}

void SocketManager::expire(CmId& connection) {
  const Stage stage = connection.setup->handshake.stage();
  if (stage == Stage::ended) return finish(connection, connection.setup->handshake.failure());
  if (stage == Stage::unsent && connection.socket.descriptor() < 0) {
    return expire_requester(connection);
  }

  // If this process was the slow one, what it waited for is already in the socket.
  const ConnectionId id = connection.id;
  advance(connection);
  CmId* late = find(id);
  if (late == nullptr || !late->setup || late->setup->timer.is_linked()) return;
  if (late->setup->handshake.stage() != stage) return;

  if (late->role == Role::requester) return expire_requester(*late);
  if (stage == Stage::awaiting_answer) return refuse(*late, wire::Reason::queue_full);
  if (stage == Stage::awaiting_request || stage == Stage::awaiting_proof) {
    return finish(*late, {.topic = Topic::cm, .cause = "no whole request came in time"});
  }
  finish(*late, {.ending = Ending::accept_failed,
                 .cause = "the requester did not confirm the accept in time"});
}

void SocketManager::await(CmId& connection, Interest interest) {
  reactor_.wait(connection.watch, connection.socket.descriptor(), interest, connection.token());
}

void SocketManager::establish(CmId& connection) {
  Handshake& handshake = connection.setup->handshake;
  QueuePair& queue_pair = *handshake.queue_pair();
  queue_pair.hold_data_path();
  const auto release = [](QueuePair* held) { held->release_data_path(); };
  const std::unique_ptr<QueuePair, decltype(release)> until_reported(&queue_pair);
  const ConnectionId id = connection.id;
  const bool datagram = handshake.path().remote.type == QpType::ud;
  const bool peer_has_left = handshake.peer_has_left();
  const int error = connection.socket.send(handshake.take_output(), datagram);
  if (is_shortage(error)) throw socket_failure(error, "send the ready message");
  const bool adopted = error == 0 && !datagram && queue_pair.wants_socket();
  if (error != 0 || (adopted && peer_has_left)) {
    return finish(connection, {.cause = "the peer left right after its accept",
                               .error_number = error,
                               .answered = true,
                               .peer_done = true});
  }

  if (adopted) {
    connection.watch.cancel();
    queue_pair.adopt_socket(connection.socket.release());
  } else if (datagram) {
    hang_up(connection, connection.role == Role::acceptor && !handshake.path().stock_peer);
  } else {
    await(connection, Interest::read);
  }
  log_outcome(connection, {.topic = Topic::cm, .cause = "established"});

  const std::unique_ptr<Setup> setup = std::move(connection.setup);
  setup->unlink();
  setup->timer.cancel();
  const std::uint16_t local_port = connection.local_port;
  if (adopted || datagram) connections_.erase(id);
  sink_.on_established(
      {id, handshake.path(), local_port, handshake.peer_data(), handshake.take_address_handle()});

  CmId* left = peer_has_left ? find(id) : nullptr;
  if (left != nullptr) finish(*left, ending_of_established(0));
}

void SocketManager::check_established(CmId& connection) {
  std::array<std::byte, wire::kDisconnect.size()> ignored{};
  const Socket::Received input = connection.socket.receive(ignored);
  if (input.error == EAGAIN) return await(connection, Interest::read);
  Failure ending = ending_of_established(input.error);
  if (input.count == 0 && ending.ending == Ending::disconnected) {
    ending.topic = Topic::warning;
    ending.cause = "the peer went away without disconnecting";
  }
  finish(connection, ending);
}

// The one way out for a connection that ends on the manager's thread.
void SocketManager::finish(CmId& connection, Failure failure) noexcept {
  log_outcome(connection, failure);
  if (connection.setup) connection.setup->handshake.abandon(failure);
  hang_up(connection, failure.peer_done);

  Ended ended{connection.id, failure.ending, failure.answered, {}};
  const bool known_to_sink = connection.known_to_sink;
  const std::unique_ptr<Setup> setup = std::move(connection.setup);
  connections_.erase(ended.connection);
  if (setup) {
    setup->unlink();
    setup->timer.cancel();
    if (ended.reason == Ending::peer_rejected) ended.private_data = setup->handshake.peer_data();
  }
  if (known_to_sink) sink_.on_ended(ended);
}

// For a failure found inside a method, which may not call the sink.
void SocketManager::finish_later(CmId& connection, const Failure& failure) noexcept {
  connection.setup->handshake.abandon(failure);
  connection.setup->unlink();
  hang_up(connection, failure.peer_done);
  reactor_.set(connection.setup->timer, Clock::now(), connection.token());
}

// The side that closes second resets, so that no port is left in TIME_WAIT on either side.
void SocketManager::hang_up(CmId& connection, bool peer_done) noexcept {
  connection.watch.cancel();
  if (peer_done) return connection.socket.reset();
  if (connection.socket.descriptor() < 0) return;
  const wire::Bytes final_bytes =
      connection.setup ? connection.setup->handshake.take_output() : wire::Bytes(wire::kDisconnect);
  // If this fails, the end of the stream still tells the peer.
  static_cast<void>(connection.socket.send(final_bytes, true));
  connection.socket = Socket();
}

// Ends a connection with no word to the sink.
void SocketManager::discard(CmId& connection) noexcept {
  if (connection.setup) connection.setup->handshake.abandon({}, wire::Reason::declined);
  hang_up(connection, false);
  const ConnectionId id = connection.id;
  connections_.erase(id);
}

void SocketManager::log_outcome(const CmId& connection, const Failure& failure) noexcept {
  if (!log_enabled(failure.topic)) return;
  const std::optional<std::uint64_t> left_out = failure.by_stranger ? strangers_.admit() : 0;
  if (!left_out) return;
  try {
    const bool outgoing = connection.role == Role::requester;
    std::string text = outgoing ? "connection to " : "connection from ";
    text += to_string(connection.peer) + " port " + std::to_string(connection.peer.port());
    if (!outgoing || !connection.service.is_port) text += " for " + to_string(connection.service);
    text.append(": ").append(failure.cause);
    if (failure.error_number != 0) {
      text += " (" + std::generic_category().message(failure.error_number) + ")";
    }
    log(failure.topic, text, RateLimit::suffix(*left_out));
  } catch (const std::exception&) {
    log(failure.topic, failure.cause);
  }
}

std::unique_ptr<Manager> make_socket_manager(const Options& options, Sink& sink,
                                             const Limits& limits) {
  return std::make_unique<SocketManager>(options, sink, limits);
}

std::unique_ptr<Manager> make_socket_manager(const Options& options, Sink& sink) {
  return make_socket_manager(options, sink, Limits{});
}

}  // namespace dapple::cm
