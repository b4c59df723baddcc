// The requester's part of the driver: attempts, back-off and the consumer's timeout.
#include <algorithm>
#include <cerrno>

#include "cm/socket/socket_manager.hpp"

namespace dapple::cm {
namespace {

constexpr std::chrono::milliseconds kFirstRetryPause{2};
constexpr std::chrono::milliseconds kLongestRetryPause{100};

constexpr Failure kNobodyListens{.cause = "nobody listens there", .peer_done = true};

Clock::time_point expiry_of(std::optional<std::chrono::microseconds> timeout,
                            Clock::time_point now) {
  constexpr std::chrono::years kForEver{100};  // longer would overflow the clock
  if (!timeout || *timeout >= kForEver) return Clock::time_point::max();
  return now + std::max(*timeout, std::chrono::microseconds::zero());
}

}  // namespace

ConnectionId SocketManager::connect(QueuePair& queue_pair, const Address& peer, Service service,
                                    PrivateData private_data,
                                    std::optional<std::chrono::microseconds> timeout) {
  const Ports ports = ports_of(service);
  CmId& connection = add_connection(Role::requester, connect_address(peer, options_.local_address));
  connection.service = service;
  connection.known_to_sink = true;
  try {
    connection.setup =
        std::make_unique<Setup>(connection.id, options_.kind, queue_pair, service, private_data,
                                static_cast<std::uint32_t>(random_()), options_.job_key.get());
    const Clock::time_point now = Clock::now();
    // The fallback goes first: a privileged port is the likelier to belong to some other daemon.
    connection.setup->attempts = {.ports = ports,
                                  .on_fallback = ports.fallback.has_value(),
                                  .pause = kFirstRetryPause,
                                  .retry_until = now + limits_.retry_time,
                                  .expiry = expiry_of(timeout, now)};
    attempt_connect(connection);
  } catch (...) {
    discard(connection);
    throw;
  }
  return connection.id;
}

// Makes one attempt. Nothing from here to retry() calls the sink, so it runs on either thread.
void SocketManager::attempt_connect(CmId& connection) {
  Setup& setup = *connection.setup;
  const Ports& ports = setup.attempts.ports;
  connection.peer = connection.peer.with_port(
      setup.attempts.on_fallback ? ports.fallback.value_or(ports.first) : ports.first);
  connection.socket = Socket::open(connection.peer.family());
  const int error = connection.socket.start_connect(options_.local_address, connection.peer);
  if (error != 0) return attempt_failed(connection, error);
  send_request(connection);
  if (setup.handshake.stage() == Stage::unsent && connection.socket.descriptor() >= 0) {
    reactor_.set(setup.timer, std::min(setup.attempts.expiry, Clock::now() + limits_.connect_time),
                 connection.token());
  }
}

// Sending at once saves a wake-up whenever the connect has already completed, as on one host.
void SocketManager::send_request(CmId& connection) {
  Setup& setup = *connection.setup;
  const Address local = connection.socket.local_address();
  connection.local_port = local.port();
  // If the kernel picks the very port that nobody listens on, TCP connects the socket to itself.
  if (local.port() == connection.peer.port() && same_host(local, connection.peer)) {
    return retry(connection, kNobodyListens);
  }

  setup.handshake.start(local, connection.peer);
  const int error = connection.socket.send(setup.handshake.take_output());
  if (error != 0) {
    setup.handshake.restart();
    return error == EAGAIN ? await(connection, Interest::write) : attempt_failed(connection, error);
  }
  connection.socket.tune(options_.peer_timeout);
  await_reply(connection);
}

void SocketManager::await_reply(CmId& connection) {
  Setup& setup = *connection.setup;
  await(connection, Interest::read);
  setup.timer.cancel();
  if (setup.attempts.expiry != Clock::time_point::max()) {
    reactor_.set(setup.timer, setup.attempts.expiry, connection.token());
  }
}

// The request has not been sent, so another attempt cannot duplicate it.
void SocketManager::attempt_failed(CmId& connection, int error) {
  if (error == ECONNREFUSED || is_hang_up(error)) return retry(connection, kNobodyListens);
  if (is_shortage(error)) throw socket_failure(error, "connect to " + to_string(connection.peer));
  const bool out_of_ports = error == EADDRNOTAVAIL || error == EADDRINUSE;
  if (out_of_ports) {
    return retry(connection, {.ending = Ending::local_error,
                              .topic = Topic::error,
                              .cause = "no local port or address is free; widen sysctl "
                                       "net.ipv4.ip_local_port_range",
                              .error_number = error,
                              .peer_done = true});
  }
  finish_later(connection, {.ending = Ending::unreachable,
                            .cause = "the peer's host cannot be reached",
                            .error_number = error,
                            .peer_done = true});
}

// Schedules the next attempt, or ends with `failure` if it is too late for one.
void SocketManager::retry(CmId& connection, const Failure& failure) noexcept {
  Setup& setup = *connection.setup;
  Attempts& attempts = setup.attempts;
  const Clock::time_point now = Clock::now();
  const bool other_port_is_next = attempts.on_fallback;
  const Clock::time_point next = other_port_is_next ? now : now + attempts.pause;
  if (next >= attempts.expiry || (now >= attempts.retry_until && !other_port_is_next)) {
    return finish_later(connection, failure);
  }
  hang_up(connection, true);
  setup.handshake.restart();
  attempts.was_refused = true;
  attempts.on_fallback = attempts.ports.fallback.has_value() && !attempts.on_fallback;
  if (!other_port_is_next)
    attempts.pause = std::min<Clock::duration>(attempts.pause * 2, kLongestRetryPause);
  reactor_.set(setup.timer, next, connection.token());
}

void SocketManager::expire_requester(CmId& connection) {
  const Setup& setup = *connection.setup;
  if (setup.handshake.stage() != Stage::unsent) {
    return finish(connection, {.ending = Ending::timed_out,
                               .cause = setup.handshake.is_mid_message()
                                            ? "the peer stopped in the middle of its reply"
                                            : "the peer neither accepted nor rejected in time"});
  }
  const bool pausing = connection.socket.descriptor() < 0;
  if (pausing && Clock::now() < setup.attempts.expiry) return attempt_connect(connection);
  if (setup.attempts.was_refused) return finish(connection, kNobodyListens);
  finish(connection,
         {.ending = Ending::unreachable,
          .cause = "the peer's host did not answer in time; a firewall may block the port",
          .peer_done = true});
}

}  // namespace dapple::cm
