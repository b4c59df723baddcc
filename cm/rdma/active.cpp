// The requester's part of the manager: finding a route, attempts, and the consumer's timeout.
#include <algorithm>

#include "cm/rdma/rdma_manager.hpp"
#include "cm/socket/limits.hpp"
#include "cm/socket/socket.hpp"

namespace dapple::cm {
namespace {

constexpr int kResolveMilliseconds = 4000;
constexpr std::chrono::milliseconds kFirstPause{2};
constexpr std::chrono::milliseconds kLongestPause{100};
constexpr Limits kSocketLimits;  // programs wait as long with either manager
constexpr const char* kNoListener = "nobody listens there";

}  // namespace

ConnectionId RdmaManager::connect(QueuePair& queue_pair, const Address& peer, Service service,
                                  PrivateData private_data,
                                  std::optional<std::chrono::microseconds> timeout) {
  const Address target =
      connect_address(peer, options_.local_address).with_port(ofa::port_of(service));
  if (target.family() != options_.local_address.family()) {
    throw socket_failure(EAFNOSUPPORT, "connect from " + to_string(options_.local_address) +
                                           " to " + to_string(target) + " with cm=rdma");
  }
  const ConnectionId number{++last_number_};
  Connection& connection = connections_[number];
  connection.number = number;
  connection.service = service;
  connection.path.remote_address = target;
  connection.queue_pair = &queue_pair;
  connection.began = Clock::now();
  connection.expiry = timeout ? connection.began + *timeout : Clock::time_point::max();
  connection.pause = kFirstPause;
  try {
    connection.request_data.assign(private_data.begin(), private_data.end());
    resolve(connection);
  } catch (...) {
    discard(connection);
    throw;
  }
  return number;
}

// Begins an attempt. It does not call the sink, so it runs on either thread.
void RdmaManager::resolve(Connection& connection) {
  connection.state = State::resolving;
  connection.id = make_id(static_cast<std::uint64_t>(connection.number));
  Address local = options_.local_address;
  Address& peer = connection.path.remote_address;
  if (rdma_resolve_addr(connection.id.get(), &local.any, &peer.any, kResolveMilliseconds) != 0) {
    const int error = errno;
    throw socket_failure(error,
                         "find an RDMA route from " + to_string(local) + " to " + to_string(peer));
  }
  set_alarm(connection, connection.expiry);
}

void RdmaManager::on_requester_event(Connection& connection, const Event& event) {
  const int error = std::max(-event.status, 0);
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      if (rdma_resolve_route(connection.id.get(), kResolveMilliseconds) == 0) return;
      throw system_failure("finding an RDMA route", errno);
    case RDMA_CM_EVENT_ROUTE_RESOLVED: return send_request(connection);
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
      // A large job's start can swamp ARP and the subnet manager.
      return retry(connection, error == ETIMEDOUT ? kSocketLimits.connect_time : Clock::duration{},
                   {.ending = Ending::unreachable,
                    .cause = "this RDMA port has no route to the peer",
                    .error_number = error});
    default: break;
  }

  // The kernel has answered, so nothing is left to wait for or to abandon.
  if (event.type != RDMA_CM_EVENT_DEVICE_REMOVAL) {
    connection.leave_list();
    connection.call.reset();
    connection.state = State::pausing;
  }
  switch (event.type) {
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED: return on_accepted(connection, event);
    case RDMA_CM_EVENT_REJECTED: return on_rejected(connection, event);
    case RDMA_CM_EVENT_UNREACHABLE:
      return finish(connection, {.ending = Ending::unreachable,
                                 .cause = "no answer came in the time that rdma_cm allows"});
    default:
      finish(connection,
             {.cause = rdma_event_str(event.type), .error_number = error, .answered = true});
  }
}

void RdmaManager::send_request(Connection& connection) {
  rdma_conn_param request = offer_of(*connection.queue_pair, connection.data());
  if (options_.iwarp) {
    connection.call = std::make_unique<ConnectCall>(*connection.id, request, bell_);
    in_call_.push_back(connection);
  } else if (rdma_connect(connection.id.get(), &request) != 0) {
    return on_connect_failed(connection, errno);
  }
  connection.state = State::connecting;
}

void RdmaManager::collect_calls() noexcept {
  ConnectionList returned;
  for (auto next = in_call_.begin(); next != in_call_.end();) {
    Connection& connection = *next++;
    if (!connection.call->result()) continue;
    connection.leave_list();
    returned.push_back(connection);
  }
  while (!returned.empty()) {
    Connection& connection = returned.front();
    returned.pop_front();
    const int error = connection.call->result().value_or(0);
    connection.call.reset();
    if (error != 0) guarded(connection.number, [&] { on_connect_failed(connection, error); });
  }
}

// No request has left, so another attempt cannot duplicate it.
void RdmaManager::on_connect_failed(Connection& connection, int error) {
  connection.state = State::pausing;
  if (error == ECONNREFUSED || error == ECONNRESET || error == EPIPE) {
    connection.was_refused = true;
    return retry(connection, kSocketLimits.retry_time, {.cause = kNoListener});
  }
  // rdma_cm picks ports without asking TCP, which may turn out to be using them.
  if (error == EADDRINUSE || error == EADDRNOTAVAIL) {
    return retry(
        connection, kSocketLimits.retry_time,
        {.ending = Ending::local_error, .cause = "no local port is free", .error_number = error});
  }
  if (is_shortage(error) || error == EINVAL) throw socket_failure(error, "send the request");
  finish(connection, {.ending = Ending::unreachable,
                      .cause = "the peer's host cannot be reached",
                      .error_number = error});
}

void RdmaManager::on_accepted(Connection& connection, const Event& event) {
  // On iWARP the kernel puts the agreed ORD in the other field.
  const std::uint8_t served =
      options_.iwarp ? event.terms.responder_resources : event.terms.initiator_depth;
  connection.path.read_depth_out = std::min(served, connection.queue_pair->read_depth_limit());
  // Once it has our confirmation the peer may send, and the consumer may then answer.
  const Held until_reported(*connection.queue_pair);
  if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
    bring_up(connection);
    if (rdma_establish(connection.id.get()) != 0) throw answer_failure("confirming the accept");
  }
  establish(connection, event.data());
}

void RdmaManager::on_rejected(Connection& connection, const Event& event) {
  if (const auto reason = ofa::consumer_reject(event.data())) {
    return finish(connection, {.ending = Ending::peer_rejected,
                               .cause = "rejected by the peer's program",
                               .topic = Topic::cm,
                               .answered = true,
                               .private_data = *reason});
  }
  if (event.status == ofa::kInvalidService || event.status == -ECONNREFUSED) {
    connection.was_refused = true;
    return retry(connection, kSocketLimits.retry_time, {.cause = kNoListener});
  }
  // A peer that still has a connection with our queue pair's number ends that one as it says so.
  retry(connection,
        event.status == ofa::kStaleConnection ? kSocketLimits.retry_time : Clock::duration{},
        {.cause = "refused by the peer's provider", .answered = true});
}

// Schedules another attempt, unless the connect has lasted for `limit` or would time out first.
void RdmaManager::retry(Connection& connection, Clock::duration limit, const Outcome& otherwise) {
  const Clock::time_point now = Clock::now();
  const Clock::time_point next = now + connection.pause;
  if (now - connection.began >= limit || next >= connection.expiry) {
    return finish(connection, otherwise);
  }
  connection.state = State::pausing;
  connection.id.reset();
  // The next identifier has the same number, and must not get this one's events.
  for (Event& event : events_) {
    if (event.connection == connection.number) event.connection = ConnectionId::none;
  }
  connection.pause = std::min<Clock::duration>(2 * connection.pause, kLongestPause);
  set_alarm(connection, next);
}

void RdmaManager::on_requester_alarm(Connection& connection) {
  if (Clock::now() < connection.expiry) return resolve(connection);
  if (connection.state == State::connecting && !connection.call) {
    return finish(connection, {.ending = Ending::timed_out,
                               .cause = "the peer neither accepted nor rejected in time"});
  }
  if (connection.was_refused) return finish(connection, {.cause = kNoListener});
  finish(connection,
         {.ending = Ending::unreachable, .cause = "the peer's host did not answer in time"});
}

}  // namespace dapple::cm
