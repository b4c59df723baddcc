// The acceptor's part of the driver: listening sockets, admission of requests, and answers.
#include <algorithm>
#include <array>
#include <cerrno>

#include "cm/socket/socket_manager.hpp"

namespace dapple::cm {
namespace {

constexpr int kAcceptBatch = 16;  // consumers get the lock between batches
constexpr std::chrono::milliseconds kPortPause{50};

Address listening_address(const Options& options) {
  return options.listen_on_all ? wildcard_like(options.local_address) : options.local_address;
}

}  // namespace

ListenerId SocketManager::listen(Service service) {
  const ListenerId id{++last_id_};
  Listener& listener = listeners_[id];
  listener.id = id;
  listener.service = service;
  try {
    Port& port = open_port(service);
    listener.port = port.number;
    port.listeners.push_back(&listener);
    reactor_.wait(port.watch, port.socket.descriptor(), Interest::read,
                  {Token::Kind::port, port.number});
  } catch (...) {
    stop_listening(id);
    throw;
  }
  return id;
}

SocketManager::Port& SocketManager::open_port(Service service) {
  const Ports ports = ports_of(service);
  std::uint16_t number = ports.first;
  int error = try_port(number, service);
  if (error == EACCES && ports.fallback) {
    number = *ports.fallback;
    error = try_port(number, service);
  }
  if (error == 0) return ports_.at(number);
  std::string action =
      "listen on " + to_string(listening_address(options_)) + " port " + std::to_string(number);
  if (!service.is_port) action += " for " + to_string(service);
  throw socket_failure(error, action);
}

// Opens the port, or checks that the service may share it. Gives 0 or an errno value.
int SocketManager::try_port(std::uint16_t number, Service service) {
  if (const auto open = ports_.find(number); open != ports_.end()) {
    const auto clashes = [service](const Listener* other) {
      return service.is_port || other->service.is_port ||
             service.qualifier == other->service.qualifier;
    };
    const auto& listeners = open->second.listeners;
    return std::any_of(listeners.begin(), listeners.end(), clashes) ? EADDRINUSE : 0;
  }
  Socket socket = Socket::open(options_.local_address.family());
  const int error =
      socket.listen(listening_address(options_).with_port(number), options_.peer_timeout);
  if (error != 0) return error;
  Port& port = ports_[number];
  port.number = number;
  port.socket = std::move(socket);
  return 0;
}

void SocketManager::stop_listening(ListenerId listener) noexcept {
  const auto found = listeners_.find(listener);
  if (found == listeners_.end()) return;
  Listener& closing = found->second;
  while (!closing.queued.empty()) discard(*find(closing.queued.front().id));
  if (const auto port = ports_.find(closing.port); port != ports_.end()) {
    std::erase(port->second.listeners, &closing);
    if (port->second.listeners.empty()) ports_.erase(port);
  }
  listeners_.erase(found);
}

void SocketManager::resume(ListenerId listener) noexcept {
  const auto found = listeners_.find(listener);
  if (found == listeners_.end()) return;
  Listener& waiting = found->second;
  if (waiting.queued.empty() || waiting.timer.is_linked()) return;
  reactor_.set(waiting.timer, Clock::now(),
               {Token::Kind::listener, static_cast<std::uint64_t>(listener)});
}

void SocketManager::watch_port(Port& port) noexcept {
  if (!has_room(port)) return pause_port(port);
  try {
    reactor_.wait(port.watch, port.socket.descriptor(), Interest::read,
                  {Token::Kind::port, port.number});
    port.timer.cancel();
  } catch (const std::exception&) {
    pause_port(port);
  }
}

// New connections wait in the kernel's backlog meanwhile.
void SocketManager::pause_port(Port& port) noexcept {
  reactor_.set(port.timer, Clock::now() + kPortPause, {Token::Kind::port, port.number});
}

bool SocketManager::has_room(const Port& port) const noexcept {
  std::size_t queued = 0;
  for (const Listener* listener : port.listeners) queued += listener->queued.size();
  return queued < limits_.max_queued && challenged_.size() < limits_.max_challenged;
}

void SocketManager::accept_sockets(std::uint16_t number) noexcept {
  bool more = true;
  for (int count = 0;; ++count) {
    if (challenged_.size() >= limits_.max_challenged && has_overdue_proof()) make_room(challenged_);
    const auto found = ports_.find(number);
    if (found == ports_.end()) return;
    Port& port = found->second;
    if (!more || count == kAcceptBatch || !has_room(port)) return watch_port(port);
    try {
      more = accept_socket(port);
    } catch (const std::exception& error) {
      if (!std::exchange(port.accept_failing, true)) log(Topic::error, error.what());
      return pause_port(port);
    }
  }
}

// Takes one socket from the backlog, and says whether there may be more. It throws only before
// the sink has been called.
bool SocketManager::accept_socket(Port& port) {
  Socket socket;
  Address peer;
  const int error = port.socket.accept(socket, peer);
  if (error == EAGAIN) return false;
  if (error == ECONNABORTED || error == EINTR) return true;
  if (is_shortage(error) && (!unread_.empty() || has_overdue_proof())) {
    make_room(unread_.empty() ? challenged_ : unread_);
    return true;
  }
  if (error != 0) {
    throw socket_failure(error, "accept a connection on port " + std::to_string(port.number));
  }
  port.accept_failing = false;

  CmId& connection = add_connection(Role::acceptor, peer);
  const ConnectionId id = connection.id;
  connection.socket = std::move(socket);
  connection.local_port = port.number;
  connection.service = {port.number, true};
  guarded(id, [this](CmId& fresh) {
    fresh.setup =
        std::make_unique<Setup>(fresh.id, options_.kind, fresh.peer, options_.job_key.get());
    unread_.push_back(*fresh.setup);
    advance(fresh);
  });

  // Most requests are whole by now, and need no deadline for this.
  CmId* slow = find(id);
  if (slow == nullptr || !slow->setup) return true;
  if (slow->setup->handshake.stage() != Stage::awaiting_request) return true;
  reactor_.set(slow->setup->timer, Clock::now() + limits_.message_time, slow->token());
  if (unread_.size() > limits_.max_unread) make_room(unread_);
  return true;
}

bool SocketManager::has_overdue_proof() const noexcept {
  return !challenged_.empty() &&
         Clock::now() - (challenged_.front().timer.when - limits_.message_time) >=
             limits_.proof_grace;
}

// Drops the socket that has been silent longest, unless its request has just come.
void SocketManager::make_room(SetupList& waiting) noexcept {
  const ConnectionId id = waiting.front().id;
  const Stage stage = waiting.front().handshake.stage();
  serve(id);
  CmId* oldest = find(id);
  if (oldest == nullptr || !oldest->setup) return;
  if (oldest->setup->handshake.stage() != stage) return;
  finish(*oldest, {.topic = Topic::cm,
                   .cause = "dropped with no whole request, to make room for newer connections"});
}

SocketManager::Listener* SocketManager::route(const CmId& connection) noexcept {
  const auto port = ports_.find(connection.local_port);
  if (port == ports_.end()) return nullptr;
  const wire::Header& request = connection.setup->handshake.peer_header();
  const bool names_qualifier = request.is_extended() && !request.service.is_port;
  for (Listener* listener : port->second.listeners) {
    if (!names_qualifier || listener->service.is_port ||
        listener->service.qualifier == request.service.qualifier) {
      return listener;
    }
  }
  return nullptr;
}

void SocketManager::admit(CmId& connection) {
  Listener* listener = route(connection);
  if (listener == nullptr) return refuse(connection, wire::Reason::no_listener);
  connection.service = listener->service;
  const ListenerId id = listener->id;
  if (listener->queued.empty() && offer(id, connection)) return;
  // offer() returns false only if the listener and the connection still stand.
  listeners_.at(id).queued.push_back(*connection.setup);
  reactor_.set(connection.setup->timer, Clock::now() + limits_.queue_time, connection.token());
}

// Gives the request to the sink. False means that it has to wait for room.
bool SocketManager::offer(ListenerId listener, CmId& connection) noexcept {
  const ConnectionId id = connection.id;
  const Handshake& handshake = connection.setup->handshake;
  // A copy, because an answer from inside on_request may free the handshake.
  std::array<std::byte, kMaxPrivateData> data{};
  const PrivateData sent = handshake.peer_data();
  std::copy(sent.begin(), sent.end(), data.begin());

  connection.known_to_sink = true;
  connection.setup->timer.cancel();
  const Admission admission =
      sink_.on_request({listener, id, handshake.peer_header().qp.type, connection.peer,
                        PrivateData(data).first(sent.size()),
                        wire::max_private_data(handshake.peer_header().version)});
  CmId* waiting = find(id);
  if (admission == Admission::taken || waiting == nullptr) return true;
  waiting->known_to_sink = false;
  if (admission == Admission::later && listeners_.contains(listener)) return false;
  refuse(*waiting, admission == Admission::no_xrc ? wire::Reason::no_xrc : wire::Reason::declined);
  return true;
}

void SocketManager::offer_queued(ListenerId id) noexcept {
  for (auto found = listeners_.find(id); found != listeners_.end(); found = listeners_.find(id)) {
    Listener& listener = found->second;
    if (!listener.queued.empty()) {
      Setup& setup = listener.queued.front();
      CmId& connection = *find(setup.id);
      const Clock::time_point deadline = setup.timer.when;
      setup.unlink();
      if (offer(id, connection)) continue;
      listener.queued.push_front(setup);
      reactor_.set(setup.timer, deadline, connection.token());
    }
    return watch_port(ports_.find(listener.port)->second);
  }
}

void SocketManager::refuse(CmId& connection, wire::Reason reason) noexcept {
  connection.setup->handshake.refuse(reason);
  finish(connection, connection.setup->handshake.failure());
}

SocketManager::CmId& SocketManager::unanswered(ConnectionId request) {
  CmId* connection = find(request);
  if (connection == nullptr || !connection->known_to_sink || !connection->setup ||
      connection->setup->handshake.stage() != Stage::awaiting_answer) {
    throw socket_failure(ENOTCONN, "the requester has left, or already has its answer");
  }
  return *connection;
}

void SocketManager::accept(ConnectionId request, QueuePair& queue_pair, PrivateData private_data) {
  CmId& connection = unanswered(request);
  Setup& setup = *connection.setup;
  setup.handshake.check_accept(queue_pair, private_data);
  try {
    setup.handshake.accept(queue_pair, private_data,
                           options_.local_address.with_port(connection.local_port),
                           static_cast<std::uint32_t>(random_()));
  } catch (...) {
    setup.handshake.refuse(wire::Reason::local_failure);
    discard(connection);
    throw;
  }
  if (const int error = connection.socket.send(setup.handshake.take_output()); error != 0) {
    return finish_later(connection, {.ending = Ending::accept_failed,
                                     .cause = "the accept could not be sent",
                                     .error_number = error,
                                     .peer_done = true});
  }
  awaiting_ready_.push_back(setup);
  reactor_.set(setup.timer, Clock::now() + limits_.ready_time, connection.token());
}

void SocketManager::reject(ConnectionId request, PrivateData private_data) {
  CmId& connection = unanswered(request);
  connection.setup->handshake.check_reject(private_data);
  connection.setup->handshake.reject(private_data);
  discard(connection);
}

}  // namespace dapple::cm
