// The acceptor's part of the manager: listeners, admission of requests, and answers.
#include <algorithm>

#include "cm/rdma/rdma_manager.hpp"
#include "cm/socket/limits.hpp"
#include "cm/socket/ports.hpp"
#include "cm/socket/socket.hpp"

namespace dapple::cm {

ListenerId RdmaManager::listen(Service service) {
  constexpr int kLargestBacklog = 0;
  Address local = options_.local_address.with_port(ofa::port_of(service));
  const ListenerId number{++last_number_};
  auto id = make_id(last_number_);
  if (rdma_bind_addr(id.get(), &local.any) != 0 || rdma_listen(id.get(), kLargestBacklog) != 0) {
    // These are what a clash with a listener on every address gives, and one inside the device.
    const int error = errno == EADDRNOTAVAIL || errno == EBUSY ? EADDRINUSE : errno;
    throw socket_failure(error, "listen on " + to_string(local) + " rdma_cm port " +
                                    std::to_string(local.port()) + " for " + to_string(service));
  }
  Listener& listener = listeners_[number];
  listener.service = service;
  listener.id = std::move(id);
  return number;
}

void RdmaManager::stop_listening(ListenerId listener) noexcept {
  const auto found = listeners_.find(listener);
  if (found == listeners_.end()) return;
  ConnectionList& queued = found->second.queued;
  while (!queued.empty()) discard(queued.front());
  listeners_.erase(found);
}

void RdmaManager::resume(ListenerId listener) noexcept {
  const auto found = listeners_.find(listener);
  if (found == listeners_.end() || found->second.queued.empty()) return;
  any_resumed_ = true;
  bell_.ring();
}

// Returning early destroys the request's identifier, which refuses it.
void RdmaManager::on_request(Event& event) {
  constexpr std::size_t kMostQueued = 1 << 14;
  const auto found = listeners_.find(event.listener);
  if (found == listeners_.end()) return;
  Listener& listener = found->second;
  const Address peer = copy_ip_address(rdma_get_peer_addr(event.id.get()));
  if (!options_.iwarp && ofa::is_probe(event.terms)) {
    return log(Topic::warning, "the peer at ", to_string(peer), " tried to reach ",
               to_string(listener.service),
               " with the socket protocol; add cm=rdma to its adapter's device string");
  }
  // The queue is slow to count.
  if (connections_.size() >= kMostQueued && listener.queued.size() >= kMostQueued) {
    return log(Topic::warning, "refused a request for ", to_string(listener.service),
               ": too many are waiting for room in the EVD");
  }

  Connection& connection = connections_[event.connection];
  connection.number = event.connection;
  connection.state = State::queued;
  connection.service = listener.service;
  connection.path.role = Role::acceptor;
  connection.path.remote_address = peer;
  connection.request = event.terms;
  connection.request_data = event.private_data;
  connection.id = std::move(event.id);
  listener.queued.push_back(connection);
  offer_queued(event.listener);
  // iWARP does not say when a requester gives up.
  Connection* waiting = find(event.connection);
  if (waiting != nullptr && waiting->state == State::queued) {
    set_alarm(*waiting, Clock::now() + Limits{}.queue_time);
  }
}

void RdmaManager::offer_queued(ListenerId id) noexcept {
  for (;;) {
    const auto listener = listeners_.find(id);
    if (listener == listeners_.end() || listener->second.queued.empty()) return;
    Connection& connection = listener->second.queued.front();
    const ConnectionId number = connection.number;
    Request request;
    request.listener = id;
    request.connection = number;
    request.remote_address = connection.path.remote_address;
    request.private_data = connection.data();
    request.max_reply_data = ofa::kMaxPrivateData;
    connection.state = State::offered;
    const Admission admission = sink_.on_request(request);

    Connection* offered = find(number);
    if (offered == nullptr) continue;
    if (admission == Admission::later) {
      offered->state = State::queued;
      return;
    }
    offered->leave_list();
    offered->cancel_alarm();
    if (admission == Admission::refused) discard(*offered);
  }
}

void RdmaManager::offer_to_resumed() noexcept {
  if (!std::exchange(any_resumed_, false)) return;
  for (auto next = listeners_.begin(); next != listeners_.end();) {
    const ListenerId id = next->first;
    offer_queued(id);
    next = listeners_.upper_bound(id);
  }
}

RdmaManager::Connection& RdmaManager::unanswered(ConnectionId request) {
  Connection* connection = find(request);
  if (connection != nullptr && connection->state == State::offered) return *connection;
  throw std::system_error(std::make_error_code(std::errc::not_connected), "the request is gone");
}

void RdmaManager::accept(ConnectionId request, QueuePair& queue_pair, PrivateData private_data) {
  Connection& connection = unanswered(request);
  // The event gives the depths as this side sees them.
  rdma_conn_param answer = offer_of(queue_pair, private_data);
  answer.responder_resources =
      std::min(answer.responder_resources, connection.request.responder_resources);
  answer.initiator_depth = std::min(answer.initiator_depth, connection.request.initiator_depth);
  connection.path.read_depth_out = answer.initiator_depth;
  connection.queue_pair = &queue_pair;
  if (!options_.iwarp) bring_up(connection);
  if (rdma_accept(connection.id.get(), &answer) != 0) throw answer_failure("accept");
  connection.state = State::accepted;
}

void RdmaManager::reject(ConnectionId request, PrivateData private_data) {
  Connection& connection = unanswered(request);
  Bytes message(ofa::kRejectHeader.begin(), ofa::kRejectHeader.end());
  message.insert(message.end(), private_data.begin(), private_data.end());
  // If this fails, destroying the identifier still refuses the request.
  rdma_reject(connection.id.get(), message.data(), static_cast<std::uint8_t>(message.size()));
  discard(connection);
}

void RdmaManager::on_acceptor_event(Connection& connection, const Event& event) {
  const bool accepted = connection.state == State::accepted;
  // A requester can disconnect only after it has confirmed, so that message was lost or overtaken.
  if (accepted &&
      (event.type == RDMA_CM_EVENT_ESTABLISHED || event.type == RDMA_CM_EVENT_DISCONNECTED)) {
    establish(connection, connection.data());
    Connection* established = find(event.connection);
    if (established == nullptr || event.type == RDMA_CM_EVENT_ESTABLISHED) return;
    if (established->state == State::established) return on_established_event(*established, event);
    return discard(*established);
  }
  finish(connection,
         {.ending = Ending::accept_failed,
          .cause = accepted ? "the requester did not confirm the accept" : "the requester has left",
          .topic = accepted ? Topic::warning : Topic::cm});
}

}  // namespace dapple::cm
